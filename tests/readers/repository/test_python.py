import pytest

from pgweir.stack import UNLIMITED
from tests.readers.repository.samples import URL, compose, messages

ENGINE = "import os\nfrom sqlalchemy import create_engine, NullPool\n"
DJANGO = 'DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "HOST": "db"}}\n'


def started(command, **env):
    return compose(api={"build": ".", "command": command, "environment": {"DATABASE_URL": URL, **env}})


@pytest.mark.parametrize(
    ("code", "kind", "size"),
    [
        (f"{ENGINE}engine = create_engine('{URL}')", "sqlalchemy", 15),
        (f"{ENGINE}engine = create_engine('{URL}', pool_size=20)", "sqlalchemy", 30),
        (f"{ENGINE}engine = create_engine('{URL}', pool_size=2 * 4, max_overflow=0)", "sqlalchemy", 8),
        (f"{ENGINE}engine = create_engine('{URL}', max_overflow=-1)", "sqlalchemy", UNLIMITED),
        (f"{ENGINE}engine = create_engine('{URL}', poolclass=NullPool)", "none", UNLIMITED),
        (f"{ENGINE}more = dict(pool_size=3)\nengine = create_engine('{URL}', **more)", "sqlalchemy", 13),
        (f"{ENGINE}engine = create_engine('{URL}', pool_size=int(os.getenv('N', '4')))", "sqlalchemy", 14),
        (f"{ENGINE}engine = create_engine('{URL}', pool_size=os.cpu_count())", "sqlalchemy", None),
        (f"{ENGINE}engine = create_engine('{URL}', pool_size=int(os.environ['N']))", "sqlalchemy", None),
        (f"{ENGINE}engine = create_engine('{URL}', **load())", "sqlalchemy", None),
        (f"import sqlalchemy as sa\ndef make(n=6):\n  return sa.create_engine('{URL}', pool_size=n)", "sqlalchemy", 16),
        (f"from sqlalchemy import create_engine as make\nengine = make('{URL}', pool_size=1)", "sqlalchemy", 11),
        (f"from psycopg_pool import ConnectionPool\npool = ConnectionPool('{URL}')", "psycopg", 4),
        ("import psycopg_pool\npool = psycopg_pool.AsyncConnectionPool('dbname=x', min_size=7)", "psycopg", 7),
        (f"import asyncpg\nasync def up(app):\n  app.pool = await asyncpg.create_pool('{URL}')", "asyncpg", 10),
        ("import asyncpg\nclass A:\n  def up(self):\n    self.p = asyncpg.create_pool(max_size=25)", "asyncpg", 25),
    ],
)  # fmt: skip
def test_a_call_gives_its_pools_true_ceiling(service, code, kind, size):
    pool = service({"db.py": code}).pool
    assert (pool.kind.value, pool.max_size.value if pool.max_size.known else None) == (kind, size)


def test_a_setting_is_followed_through_imports_and_pydantic_to_the_containers_variable(service):
    found = service(
        {
            "compose.yaml": started("uvicorn app.main:app", APP_POOL=12),
            "app/__init__.py": "",
            "app/main.py": "from . import db",
            "app/db.py": f"{ENGINE}from app.config import it\ne = create_engine(it.url, pool_size=it.pool)",
            "app/config.py": """
            from pydantic import Field
            from pydantic_settings import BaseSettings
            class Settings(BaseSettings):
                model_config = {"env_prefix": "APP_"}
                url: str = Field(alias="DATABASE_URL")
                pool: int = 5
            it = Settings()
        """,
            "scripts/report.py": f"{ENGINE}engine = create_engine('{URL}', pool_size=99)",
        }
    )
    assert (found.via.value, found.pool.max_size.value) == ("postgres", 22)


def test_a_pool_in_a_factory_is_found_where_the_module_is_named_like_its_folder(service):
    found = service(
        {
            "compose.yaml": compose(api={"build": "contacts", "environment": {"URI": URL}}),
            "contacts/Dockerfile": 'FROM python\nCMD gunicorn -b :$PORT "contacts:create_app()"\n',
            "contacts/requirements.txt": "sqlalchemy",
            "contacts/__init__.py": "",
            "contacts/contacts.py": "import os\nfrom db import Db\ndef create_app():\n  return Db(os.getenv('URI'))",
            "contacts/db.py": f"{ENGINE}class Db:\n  def __init__(self, uri):\n    self.engine = create_engine(uri)",
        }
    )
    assert (found.via.value, found.pool.max_size.value) == ("postgres", 15)


def test_a_service_does_not_import_another_package_of_the_same_name(stacks):
    files = {"compose.yaml": compose(inner={"build": "inner", "command": "uvicorn app.main:app"})}
    for folder, size in (("", 40), ("inner/", 2)):
        files |= {f"{folder}requirements.txt": "sqlalchemy", f"{folder}app/__init__.py": ""}
        files[f"{folder}app/main.py"] = f"import app.only\n{ENGINE}e = create_engine('{URL}', pool_size={size})"
    found = stacks(files | {"app/only.py": "import app.main"})
    assert [one.pool.max_size.value for one in found[0].services] == [12]


def test_a_fallback_on_sqlite_does_not_hide_a_pool_whose_url_is_not_seen(service):
    found = service(
        {
            "compose.yaml": compose(api={"build": ".", "env_file": "secret.env"}),
            "requirements.txt": "psycopg",
            "db.py": f"{ENGINE}engine = create_engine(os.getenv('DATABASE_URL', 'sqlite://'), pool_size=2)",
        }
    )
    assert (found.name, found.pool.max_size.value, found.via.known) == ("api", 12, False)


def test_a_command_that_names_a_module_ties_an_image_to_its_project_and_uvicorn_run_is_followed(stacks):
    env = {"DATABASE_URL": URL}
    found = stacks(
        {
            "compose.yaml": compose(one={"image": "engine", "command": "python -m shop.serve", "environment": env}),
            "a/Pipfile": "",
            "a/shop/serve.py": "import uvicorn\nuvicorn.run('shop.web:app', workers=3)",
            "a/shop/web.py": f"{ENGINE}engine = create_engine(os.environ['DATABASE_URL'], pool_size=2)",
            "b/Pipfile": "",
            "b/db.py": f"{ENGINE}engine = create_engine('{URL}')",
        }
    )
    assert (found[0].services[0].pool.max_size.value, found[0].services[0].processes.value) == (12, 3)


def test_a_driver_for_postgresql_is_enough_to_report_a_pool_of_which_nothing_is_known(service):
    assert not service({"db.py": "import asyncpg\nasyncpg.create_pool(url(), max_size=size())"}).pool.max_size.known


def test_flask_sqlalchemy_takes_its_options_from_the_configuration(service):
    code = f"SQLALCHEMY_DATABASE_URI = '{URL}'\nSQLALCHEMY_ENGINE_OPTIONS = {{'pool_size': 4, 'max_overflow': 1}}"
    assert service({"config.py": code}).pool.max_size.value == 5


@pytest.mark.parametrize(
    ("driver", "more", "prepares"),
    [
        ("psycopg2", "", False),
        ("psycopg", "", True),
        ("psycopg", ", connect_args={'prepare_threshold': None}", False),
        ("asyncpg", "", True),
        ("asyncpg", ", connect_args={'statement_cache_size': 0}", False),
    ],
)
def test_the_driver_decides_whether_statements_are_named(service, driver, more, prepares):
    code = f"{ENGINE}engine = create_engine('postgresql+{driver}://db/x'{more})"
    assert service({"db.py": code}).pool.prepared_statements.value == prepares


def test_a_maximum_below_asyncpgs_default_minimum_is_rejected(stack):
    found = stack({"db.py": f"import asyncpg\npool = asyncpg.create_pool('{URL}', max_size=5)"})
    assert "min_size is 10" in messages(found, "config-rejected")[0]


def test_a_later_settings_module_adds_djangos_pool(stacks):
    pool = 'from .base import *\nDATABASES["default"]["OPTIONS"] = {"pool": {"max_size": 6, "timeout": 5}}'
    production, base = stacks({"settings/base.py": DJANGO, "settings/production.py": pool})
    assert (production.name, base.services[0].pool.kind.value) == ("production.py", "django")
    assert (production.services[0].pool.max_size.value, production.services[0].pool.acquire_timeout.value) == (6, 5)


def test_djangos_settings_module_is_the_containers(service):
    found = service(
        {
            "compose.yaml": started("gunicorn shop.wsgi", DJANGO_SETTINGS_MODULE="shop.settings_big"),
            "manage.py": "",
            "shop/settings.py": "import dj_database_url\nDATABASES = {'default': dj_database_url.config()}",
            "shop/settings_big.py": "from shop.settings import *\nDATABASES['default']['OPTIONS']['pool'] = True",
        }
    )
    assert (found.via.value, found.pool.max_size.value) == ("postgres", 4)


def test_settings_for_tests_do_not_stand_in_for_missing_ones(stacks):
    (found,) = stacks({"compose.yaml": started("gunicorn x"), "shop/ci_settings.py": DJANGO})
    assert not found.services[0].pool.kind.known


def test_a_django_pool_with_persistent_connections_is_rejected(stack):
    settings = DJANGO + 'DATABASES["default"].update(CONN_MAX_AGE=60, OPTIONS={"pool": True})'
    assert "persistent" in messages(stack({"settings.py": settings}), "config-rejected")[0]


@pytest.mark.parametrize(
    ("command", "env", "processes", "threads"),
    [
        ("gunicorn shop.wsgi", {}, 1, 1),
        ("gunicorn -w 4 --threads=8 shop.wsgi", {}, 4, 8),
        ("poetry run gunicorn -w3 shop.wsgi", {"WEB_CONCURRENCY": 9}, 3, 1),
        ("gunicorn shop.wsgi", {"WEB_CONCURRENCY": 9}, 9, 1),
        ("gunicorn shop.wsgi", {"GUNICORN_CMD_ARGS": "--workers 5 -k gevent"}, 5, 1000),
        ("gunicorn -c conf/fixed.py shop.wsgi", {}, 6, 2),
        ("gunicorn -c conf/by_cpu.py shop.wsgi", {}, None, 1),
        ("sh -c 'python manage.py migrate && gunicorn -w $${N:-7} shop.wsgi'", {}, 7, 1),
        ("./start.sh web", {"N": 2}, 2, 1),
        ("./start.sh worker", {}, 12, 1),
        ("sh -c 'if [ -z \"$$N\" ]; then N=3; fi; gunicorn -w $$N x'", {}, 3, 1),
        ("sh -c 'if [ -f /big ]; then N=30; fi; gunicorn -w $$N x'", {}, None, 1),
        ("uvicorn shop.asgi:app --workers 4", {}, 4, None),
        ("celery -A shop worker -c 8", {}, 8, 1),
        ("celery -A shop worker --autoscale=10,2", {}, 10, 1),
        ("celery -A shop worker -P threads -c 20", {}, 1, 20),
        ("celery -A shop worker", {}, None, 1),
        ("sh -c 'python manage.py check && exec serve'", {}, None, None),
    ],
)
def test_workers_are_counted_from_the_command(service, command, env, processes, threads):
    found = service(
        {
            "compose.yaml": started(command, **env),
            "manage.py": "",
            "shop/settings.py": DJANGO,
            "conf/fixed.py": "workers = 2 * 3\nthreads = 2",
            "conf/by_cpu.py": "import multiprocessing\nworkers = multiprocessing.cpu_count() * 2 + 1",
            "start.sh": 'case "$1" in\n web) exec gunicorn -w "$N" shop.wsgi;;\n worker) celery worker -c 12;;\nesac',
        }
    )
    assert (found.processes.value if found.processes.known else None) == processes
    assert (found.threads and found.threads.value) == threads


def test_the_programs_of_a_supervisor_are_added_up(service):
    found = service(
        {
            "Dockerfile": "FROM python\nCOPY all.conf /etc/\nCMD supervisord -c /etc/all.conf",
            "all.conf": "[program:a]\ncommand=gunicorn -w 4 x\n[program:b]\ncommand=python -m celery worker -c 3",
            "settings.py": DJANGO,
        }
    )
    assert (found.processes.value, found.threads.value) == (7, 1)


def test_a_procfile_gives_workers_but_not_copies(service):
    found = service({"Procfile": "release: python manage.py migrate\nweb: gunicorn -w 3 x", "settings.py": DJANGO})
    assert (found.name, found.processes.value, found.replicas.known) == ("web", 3, False)
