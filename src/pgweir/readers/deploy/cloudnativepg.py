"""CloudNativePG's Cluster and Pooler, each as listeners by the host names that the operator gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pgweir.readers import pgbouncer_ini_stack
from pgweir.readers.deploy.model import Container, Listener
from pgweir.readers.deploy.mounted import setting
from pgweir.readers.deploy.pgbouncer_images import version_of
from pgweir.readers.deploy.postgres_images import connection_limits, major_version
from pgweir.readers.pgbouncer_ini import Ini
from pgweir.readers.postgresql_conf import Conf
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text
from pgweir.readers.syntax.yaml import Map
from pgweir.stack import Basis, Origin, Value


def cluster(name: str, resource: Map, databases: Sequence[Map]) -> dict[str, Listener]:
    """Standbys add nothing to the primary. They are one more server, since after a failover only one may be left."""
    spec, host = resource.map("spec"), resource.word("metadata", "name")
    parameters = spec.map("postgresql", "parameters")
    conf = Conf(major_version(spec.text("imageCatalogRef", "major") or _tag(spec.text("imageName"))))
    for key, text in parameters.items():
        if isinstance(text, Text):
            conf.set(key, *setting(text))
    limits = {
        "role_limits": _limits(spec.maps("managed", "roles")),
        "database_limits": _limits([database.map("spec") for database in databases]),
    }
    origin = (parameters or spec).at.place
    primary = Listener(conf.server(name, origin).with_(**limits), 5432, {}, tuple(conf.findings))
    standby = Listener(conf.server(f"{name}-ro", origin).with_(**limits), 5432, on_demand=True)
    return {f"{host}-rw": primary, f"{host}-r": primary, f"{host}-ro": standby}


def pooler(name: str, resource: Map, scale: Mapping[str, Value[Any]], cluster: Map) -> dict[str, Listener]:
    spec = resource.map("spec")
    images = (container.text("image") for container in spec.maps("template", "spec", "containers"))
    ini = Ini(version_of(_tag(spec.text("pgbouncer", "image") or next(images, None))))
    parameters = spec.strings("pgbouncer", "parameters")
    if mode := spec.text("pgbouncer", "poolMode"):
        parameters["pool_mode"] = mode
    for key, text in parameters.items():
        ini.set(key, *setting(text))
    made = pgbouncer_ini_stack.to_pooler(ini, name, (spec.map("pgbouncer", "parameters") or spec).at.place)
    own = made.given.get("ignore_startup_parameters", Value((), Origin(Basis.DEFAULT, note="CloudNativePG")))
    made = made.with_(
        **scale, ignore_startup_parameters=Value((*own.value, "extra_float_digits", "options"), own.origin)
    )
    made = made.with_(logins=_logins(cluster))
    target = spec.text("cluster", "name") or spec.at
    upstream = {"*": Address(target.saying(f"{target.value}-{spec.word('type') or 'rw'}"))}
    return {resource.word("metadata", "name"): Listener(made, 5432, upstream, tuple(ini.findings))}


def application_secret(resource: Map) -> Map:
    """The Secret that the operator makes for applications, less its password."""
    name = resource.text("metadata", "name") or resource.at
    initdb = resource.map("spec", "bootstrap", "initdb")
    database = initdb.word("database") or "app"
    user, host = initdb.word("owner") or database, f"{name.value}-rw"
    uri, jdbc = f"postgresql://{user}@{host}:5432/{database}", f"jdbc:postgresql://{host}:5432/{database}?user={user}"
    data = {"host": host, "port": "5432", "dbname": database, "user": user, "username": user}
    data |= {"uri": uri, "fqdn-uri": uri, "jdbc-uri": jdbc, "fqdn-jdbc-uri": jdbc}
    return Map(
        kind=Text("Secret"),
        metadata=resource.map("metadata").with_({"name": name.saying(f"{name.value}-app")}),
        stringData=Map({key: Text(value, name.file, name.line) for key, value in data.items()}),
    )


def _tag(image: Text | None) -> Text:
    return Container(name="", origin=image.place, image=image).tag if image else Text("")


def _logins(cluster: Map) -> Value[tuple[str, ...]] | None:
    roles = cluster.maps("spec", "managed", "roles")
    names = (role.text("name") for role in roles if role.word("login") == "true" and role.word("ensure") != "absent")
    known = tuple(user.value for name in names if name and (user := name.name()).known)
    return Value(known, roles[0].at.place) if known else None


def _limits(owners: Sequence[Map]) -> Value[Mapping[str, int]] | None:
    return connection_limits((owner.word("name"), owner.text("connectionLimit")) for owner in owners)
