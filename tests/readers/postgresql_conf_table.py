"""Prints readers/postgresql_conf_keys.tsv, from a real server of each version, oldest first.

python tests/readers/postgresql_conf_table.py /usr/lib/postgresql/{14,15,16,17,18}/bin
"""

import sys
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from pgweir.lab.programs import find_postgres
from pgweir.lab.servers import Postgres

# Their choices depend on the platform, or on how the server was built.
BY_BUILD = """default_toast_compression dynamic_shared_memory_type file_copy_method file_extend_method io_method
recovery_init_sync_method shared_memory_type syslog_facility wal_compression wal_sync_method"""
UNLISTED_WORDS = "on off true false yes no 1 0 debug info log fatal panic archive hot_standby"
UNLISTED_NAMES = "default_with_oids role seed sort_mem ssl_ecdh_curve ssl_renegotiation_limit vacuum_mem"


def describe(server):
    """By name: type, unit, and the range or the choices."""
    with psycopg.connect(server.admin_dsn, autocommit=True) as connection:

        def accepted(name, word):
            with suppress(psycopg.errors.InvalidParameterValue, psycopg.errors.CantChangeRuntimeParam):
                connection.execute(SQL("ALTER SYSTEM SET {} = {}").format(Identifier(name), word))
                return True

        table = {}
        query = "SELECT lower(name), context, vartype, coalesce(unit, '-'), min_val, max_val, enumvals FROM pg_settings"
        for name, context, kind, unit, least, most, words in connection.execute(query).fetchall():
            if context == "internal":
                table[name] = ("internal", "-")
            elif name in BY_BUILD.split():
                table[name] = ("string", "-")
            elif kind == "enum":
                unlisted = [word for word in UNLISTED_WORDS.split() if word not in words and accepted(name, word)]
                table[name] = (kind, unit, *(word.lower() for word in words), *unlisted)
            else:
                table[name] = (kind, unit, *filter(None, (least, most)))
        for name in UNLISTED_NAMES.split():
            table.setdefault(name, ("string", "-"))
        return table


if __name__ == "__main__":
    tables = {}
    for program in (find_postgres(Path(folder)) for folder in sys.argv[1:]):
        with Postgres(program=program) as server:
            tables[program.version[0]] = describe(server)
    for name in sorted({name for table in tables.values() for name in table}):
        for row, run in groupby(tables, key=lambda version: tables[version].get(name)):
            first, *rest = run
            if row:
                print(name, first, [first, *rest][-1], *row, sep="\t")
