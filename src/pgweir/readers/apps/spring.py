"""The data sources of a Spring Boot application: HikariCP's, further ones under any prefix, and R2DBC's."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Final

from msgspec import structs

from pgweir.readers.apps import hikari, jvm, urls
from pgweir.readers.apps.model import Client, Start, in_options, names
from pgweir.readers.apps.spring_properties import Properties
from pgweir.readers.syntax import address
from pgweir.readers.syntax.address import Address
from pgweir.readers.syntax.text import Text, ignored
from pgweir.stack import KINDS, AppPool, Origin, Value, assumed, rejected, unknown

_MAIN: Final = "spring.datasource"
_URL: Final = re.compile(r"(.*?)(?:\.hikari)?\.(?:jdbc)?url")
_LOGIN: Final = re.compile(r"\.(?:url|username|password|driverclassname)$")
_UNPOOLED: Final = re.compile(r"flyway|liquibase|r2dbc|test|debezium")
_OTHER_POOLS: Final = ("druid.maxactive", "tomcat.maxactive", "dbcp2.maxtotal", "maxactive", "maxsize", "poolsize")
_NO_SIZE: Final = unknown(1, "")
_PLUMBING: Final = ("spring", "datasource", "datasources", "app", "jdbc", "hikari", "dynamic")


def clients(start: Start, files: Sequence[Text]) -> list[Client]:
    properties = Properties(start, files)
    prefixes = [match[1] for key in properties.keys if (match := _URL.fullmatch(key)) and not _UNPOOLED.search(key)]
    others = [prefix for prefix in dict.fromkeys(prefixes) if prefix != _MAIN and _is_jdbc(properties, prefix)]
    # An application that declares data sources of its own gets none from Spring Boot, whatever a variable says.
    has_main = bool(_mention(properties, _MAIN)) and (_MAIN in prefixes or not others)
    pools = (_jdbc(start, properties, prefix, has_main) for prefix in [_MAIN] * has_main + others)
    found = _with_code(start, properties, list(filter(None, pools))) + _r2dbc(start, properties)
    if why := "" if files and not properties.is_partial else "its own configuration is not all in these files":
        found = [structs.replace(client, pool=_doubted(client.pool, why)) for client in found]
    for file in properties.in_force if found else ():
        start.tree.note("read", file, "Spring Boot")
    return found or jvm.clients(start)


def _with_code(start: Start, properties: Properties, found: list[Client]) -> list[Client]:
    """Code that sizes a pool is about the only data source, or else about those that no property sizes."""
    sites = jvm.sites(start.project)
    if len(found) == len(sites) == 1 and not sites[0].yields_to_properties:
        meant = found
    else:
        meant = [client for client in found if not client.pool.given.get("max_size", _NO_SIZE).known]
    for client in meant if sites else ():
        if len(meant) == len(sites) == 1:
            pool = sites[0].pool(start, properties.filled)
            pool = pool.with_(prepared_statements=client.pool.given.get("prepared_statements"))
        else:
            pool = client.pool.with_(max_size=sites[0].code.unknown(1, "its code sizes several pools"))
        found[found.index(client)] = structs.replace(client, pool=pool)
    return found


def _doubted(pool: AppPool, why: str) -> AppPool:
    if "max_size" in pool.given:
        return pool
    return pool.with_(max_size=assumed(pool.max_size.value, f"{pool.program}'s default; {why}"))


def _url(properties: Properties, prefix: str) -> Text | None:
    keys = (f"{prefix}.hikari.jdbc-url", f"{prefix}.jdbc-url", f"{prefix}.url")
    return next((url for url in map(properties.get, keys) if url and url.value), None)


def _is_jdbc(properties: Properties, prefix: str) -> bool:
    url = _url(properties, prefix)
    is_pooled = (
        "datasource" in prefix or properties.get(f"{prefix}.maximum-pool-size") or _pool_keys(properties, prefix)
    )
    return bool(url and is_pooled and (url.value.startswith("jdbc:") or not url.known))


def _pool_keys(properties: Properties, prefix: str) -> list[Text]:
    return [text for name in hikari.SPELLINGS.values() if (text := properties.get(f"{prefix}.hikari.{name}"))]


def _mention(properties: Properties, prefix: str) -> Text | None:
    """A data source's URL or, where that comes from elsewhere, an empty one at the place of another of its keys."""
    others = (*_pool_keys(properties, prefix), properties.get(f"{prefix}.driver-class-name"))
    return _url(properties, prefix) or next((text.saying("") for text in others if text), None)


def _jdbc(start: Start, properties: Properties, prefix: str, has_main: bool) -> Client | None:
    url = _mention(properties, prefix) or Text("")
    binds_directly = prefix != _MAIN or properties.get(f"{prefix}.jdbc-url")
    places = [f"{prefix}.hikari", f"{prefix}.configuration", *([prefix] if binds_directly else [])]
    places += [] if has_main else [f"{_MAIN}.hikari", f"{_MAIN}.dynamic.hikari"]

    def get(name: str) -> Text | None:
        return next(filter(None, (properties.get(f"{place}.{name}") for place in places)), None)

    def login(name: str) -> Text | None:
        return get(name) or properties.get(f"{prefix}.{name}")

    where = Address(user=login("username")).over(address.of(url) if url.value else Address())
    if where.foreign or (not where.scheme and _is_another_database(start, login("driver-class-name"))):
        return None
    written = [
        text
        for name in hikari.SPELLINGS.values()
        if (text := properties.keys.get(f"{places[0]}.{name}".replace("-", "")))
    ]
    origin = (written[0] if written else properties.keys.get(f"{prefix}.url", url)).place
    is_hikari = "hikari" in (properties.word(f"{prefix}.type") or "hikari").lower()
    is_plain = all(_LOGIN.search(key) for key in properties.keys if key.startswith(f"{prefix}."))
    is_bound = prefix.startswith(("spring.", "datasources.")) or get("maximum-pool-size") or get("jdbc-url")
    if is_hikari and (is_bound or is_plain):
        pool = hikari.pool(get, origin, start.findings)
        if not binds_directly:
            _report_unbound(start, properties, pool)
    else:
        size = next(filter(None, (properties.get(f"{prefix}.{key}") for key in _OTHER_POOLS)), None)
        pool = AppPool.of("", origin, max_size=size.count(1) if size else url.unknown(1, "its size is set in code"))

    def driver(name: str) -> Text | None:
        return where.parameters.get(name) or get(f"data-source-properties.{name}") or get(f"data-source.{name}")

    for name, off in (("prepareThreshold", "0"), ("preferQueryMode", "simple")):
        if (text := driver(name)) and text.value.strip() == off:
            pool = pool.with_(prepared_statements=Value(False, text.origin()))
    startup = in_options(driver("options"))
    startup += [("search_path", schema.place)] if (schema := driver("currentSchema")) else []
    label = "-".join(part for part in prefix.split(".") if part not in _PLUMBING)
    features = names(_session_features(properties, get("connection-init-sql"), get("schema"), prefix))
    return Client(where, pool, label, {"startup_parameters": names(startup), "session_features": features})


def _is_another_database(start: Start, driver: Text | None) -> bool:
    if driver and driver.known:
        return "postgres" not in driver.value
    builds = "".join(text.value for text in start.project.texts(jvm.BUILD_FILES))
    return "postgres" not in builds and bool(re.search(r"mysql|mariadb|ojdbc|mssql|h2database", builds))


def _report_unbound(start: Start, properties: Properties, pool: AppPool) -> None:
    misplaced = ("maximum-pool-size", "max-active", "hikari.max-pool-size", "hikari.maximum-pool", "hikari.pool-size")
    for name in () if "max_size" in pool.given else misplaced:
        if (text := properties.get(f"{_MAIN}.{name}")) and (size := text.count()).known:
            message = f"{_MAIN}.{name} binds to nothing, so the pool has {pool.max_size.value} connections"
            start.findings.append(ignored(message, size.origin, f"write {_MAIN}.hikari.maximum-pool-size"))


def _session_features(
    properties: Properties, first_statement: Text | None, schema: Text | None, prefix: str
) -> Iterator[tuple[str, Origin]]:
    if first_statement and re.match(r"\s*SET\s+(?!LOCAL|TIME ?ZONE)", first_statement.value, re.IGNORECASE):
        yield "set", first_statement.place
    elif schema and schema.value != "public":
        yield "set", schema.place
    lock = properties.get("spring.flyway.postgresql.transactional-lock")
    if prefix == _MAIN and lock and lock.value == "false" and not properties.get("spring.flyway.url"):
        yield "advisory-locks", lock.origin()


def _r2dbc(start: Start, properties: Properties) -> list[Client]:
    size = properties.get("spring.r2dbc.pool.max-size")
    if not (url := properties.get("spring.r2dbc.url") or (size and size.saying(""))):
        return []
    where = Address(user=properties.get("spring.r2dbc.username")).over(address.of(url) if url.value else Address())
    if where.foreign:
        return []
    origin = properties.keys.get("spring.r2dbc.url", url).place
    if properties.word("spring.r2dbc.pool.enabled") == "false" and ":pool:" not in where.scheme:
        return [Client(where, AppPool.of("", origin, kind=Value("none", origin)), "r2dbc")]
    given: dict[str, Value[Any]] = {}
    for setting, spelling in KINDS["r2dbc"].spellings.items():
        if text := properties.get(f"spring.r2dbc.pool.{spelling}"):
            given[setting] = text.count(setting == "max_size") if "size" in setting else urls.duration(text, 0.001)
    if given and ":pool:" in where.scheme:
        message = "the application does not start: spring.r2dbc.pool is set, and the URL has :pool: too"
        start.findings.append(rejected(message, next(iter(given.values())).origin, "keep one of the two"))
    cache = properties.get("spring.r2dbc.properties.preparedStatementCacheQueries")
    where = structs.replace(where, parameters={**where.parameters, **({cache.key: cache} if cache else {})})
    pool = urls.pool(where, "r2dbc", origin).with_(**given)
    if pool.max_size.known and pool.min_size.value > pool.max_size.value:
        pool = pool.with_(min_size=None)
    return [Client(where, pool, "r2dbc")]
