"""A repository's files, joined into stacks."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from pgweir.readers import pgbouncer_ini_stack, postgresql_conf
from pgweir.stack import Note, Stack


def read_repository(folders: Sequence[Path], texts: Mapping[str, str]) -> tuple[list[Stack], list[Note]]:
    inis = [pgbouncer_ini_stack.to_stack(pgbouncer_ini_stack.read_ini(Path(n))) for n in texts if n.endswith(".ini")]
    confs = [postgresql_conf.to_stack(postgresql_conf.read_conf(Path(n))) for n in texts if n.endswith(".conf")]
    if not (inis and confs):
        return inis or confs, []
    ini, conf = inis[0], confs[0]
    stack = ini.replacing(structs.replace(conf.servers[0], name=ini.servers[0].name))
    return [structs.replace(stack, findings=ini.findings + conf.findings, notes=ini.notes + conf.notes)], []
