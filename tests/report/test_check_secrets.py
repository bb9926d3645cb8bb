"""No format repeats a password, even where it stands on the very line that a finding quotes."""

import base64

import pytest

from pgweir.report.check_formats import FORMATS
from tests.report.projects import check, write

SECRET = "hunter2hunter2"
ENCODED = base64.b64encode(f"postgresql://app:{SECRET}@db/shop?pool_max_conns=200".encode()).decode()
DATABASE = "services:\n  db:\n    image: postgres:17\n"
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 9
  template: {spec: {containers: [{name: api, image: shop/api, envFrom: [{secretRef: {name: db}}]}]}}
---
apiVersion: v1
kind: Secret
metadata: {name: db}
"""

FILES = {
    "entry": {"pgbouncer.ini": f"[databases]\na = host=db user=u password={SECRET} pool_size=500\n[pgbouncer]\n"},
    "refused entry": {"pgbouncer.ini": f"[databases]\na = host=db password={SECRET} sslmode=require\n[pgbouncer]\n"},
    "open quote": {"pgbouncer.ini": f"[databases]\na = host=db password='{SECRET} pool_size=5\n[pgbouncer]\n"},
    "space": {"pgbouncer.ini": f"[databases]\na = host=db password=my {SECRET} pool_size=5\n[pgbouncer]\n"},
    "url entry": {"pgbouncer.ini": f"[databases]\na = postgres://app:{SECRET}@db/shop\n[pgbouncer]\n"},
    "tab": {"pgbouncer.ini": f"[databases]\na = host=db user=u\tpassword={SECRET}\n[pgbouncer]\n"},
    "unknown key": {"pgbouncer.ini": f'[pgbouncer]\nauth_password = {SECRET}\n"app" "{SECRET}"\n{SECRET}\n'},
    "user line": {"pgbouncer.ini": f"[pgbouncer]\n[users]\napp = {SECRET}\nother = password={SECRET}\n"},
    "comment": {"pgbouncer.ini": f"[pgbouncer]\npool_mode = transaction # {SECRET}\nserver_reset_query = ; {SECRET}\n"},
    "conninfo": {"postgresql.conf": f"max_connections = 9\nprimary_conninfo = host=a password={SECRET}\n"},
    "url": {
        "compose.yaml": f"{DATABASE}  api:\n    image: a\n    environment:\n"
        f"      DATABASE_URL: postgresql://app:{SECRET}@db/shop?pool_max_conns=200\n"
    },
    "url with a bare slash": {
        "compose.yaml": f"{DATABASE}  api:\n    image: a\n    environment:\n"
        f"      DATABASE_URL: postgresql://app:a/{SECRET}@b#{SECRET}@db/shop?pool_max_conns=200\n"
    },
    "flow mapping": {
        "compose.yaml": f"{DATABASE}  pool:\n    image: edoburu/pgbouncer\n"
        f"    environment: {{DB_HOST: db, DB_PASSWORD: {SECRET}, DEFAULT_POOL_SIZE: 500}}\n"
    },
    "broken yaml": {"compose.yaml": DATABASE, "k8s.yaml": f"apiVersion: v1\nkind: Secret\ndata: [a: {SECRET}: {{\n"},
    "secret": {"k8s.yaml": f"{DEPLOYMENT}data: {{DATABASE_URL: {ENCODED}}}\n"},
    "jdbc": {
        "application.properties": f"spring.datasource.url=jdbc:postgresql://db/shop?password={SECRET}"
        "&options=-c%20statement_timeout=5\nspring.datasource.hikari.maximum-pool-size=200\n"
    },
    "placeholder": {
        "application.yml": f"spring.datasource.url: ${{URL:jdbc:postgresql://db/shop?user=a&password={SECRET}}}\n"
    },
    "python": {
        "db.py": "from sqlalchemy import create_engine\n"
        f'engine = create_engine("postgresql://app:{SECRET}@db/shop", pool_size=200)\n'
    },
    "rails": {"config/database.yml": f"production:\n  url: postgres://app:{SECRET}@db/shop?pool=200\n"},
}


@pytest.mark.parametrize("files", FILES.values(), ids=list(FILES))
def test_no_password_appears_in_any_format(files, commit):
    commit()
    write(files)
    for format in FORMATS:
        result = check("--verbose", "--base", "main", "--format", format)
        assert result.exit_code in (0, 1)
        assert [line for line in result.output.splitlines() if SECRET in line or ENCODED[20:40] in line] == []


@pytest.mark.parametrize(
    "line", [f'password = "{SECRET}"', f'via = "postgres://app:{SECRET}@db"', f'replicas = "postgres://a:{SECRET}@db"']
)
def test_a_password_in_a_scenario_is_refused_without_being_repeated(line, here):
    write({"s.toml": f"[[service]]\n{line}\n"})
    result = check("s.toml")
    assert (result.exit_code, SECRET in result.output) == (2, False)
