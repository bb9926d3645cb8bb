"""HikariCP set up in Java or Kotlin. Its setters are searched for, and only the plainest arguments understood."""

import re
from collections.abc import Callable
from typing import Final

from msgspec import Struct, structs

from pgweir.readers.apps import hikari, variables
from pgweir.readers.apps.model import Client, Project, Start
from pgweir.readers.syntax import address
from pgweir.readers.syntax.text import Text, hole
from pgweir.stack import AppPool

BUILD_FILES: Final = r"pom\.xml|build\.gradle(?:\.kts)?"

_SOURCES: Final = r".*\.(?:java|kt)"
_CONSTRUCTOR: Final = re.compile(r"\bHikari(?:Config|DataSource)\(\)|\.type\(HikariDataSource")
_NUMBER: Final = re.compile(r"([0-9][0-9_]*+)L?")

type Placeholders = Callable[[Text], Text]


class Site(Struct, frozen=True):
    """The code from one construction of a pool up to the next."""

    file: Text
    code: Text

    @property
    def yields_to_properties(self) -> bool:
        return bool(re.search(r"@(?:ConfigurationProperties|Profile|Conditional)", self.file.value))

    def argument(self, spelling: str, fill: Placeholders) -> Text | None:
        """What a property such as `maximum-pool-size` is set to, by its setter or by assignment."""
        name = spelling.replace("-", "")
        setter = rf"(?im)^(?![ \t]*+(?://|\*)).*?\b(?:(set{name})\((.+?)\) *(?:;|$|//)|({name}) *= *([^\n;/]+))"
        if not (match := re.search(setter, self.code.value)):
            return None
        written = self.code.group(match, 2 if match[1] else 4)
        written = structs.replace(written, key=match[1] or match[3], form="{}({})" if match[1] else "{} = {}")
        word = written.value.strip().removeprefix("this.")
        if number := _NUMBER.fullmatch(word):
            return written.saying(number[1].replace("_", ""))
        if re.fullmatch(r"\w+", word):
            injected = rf"""@Value\("\\?([^"\n]*+)"\)[\w\s]{{0,80}}?\b{word}\b"""
            if match := re.search(injected, self.file.value):
                return fill(self.file.group(match, 1))
            if match := re.search(rf"\b(?:final \w+|val) {word}(?:: \w+)? = ([0-9]+)L?;?\s", self.file.value):
                return self.file.group(match, 1).named(word, "{} = {}")
        return hole(f"{written.key} is given a value that is computed when the program runs", written)

    def pool(self, start: Start, fill: Placeholders = lambda text: text) -> AppPool:
        start.tree.note("read", self.file.file, "HikariCP")
        return hikari.pool(lambda spelling: self.argument(spelling, fill), self.code.place, start.findings)


def sites(project: Project) -> list[Site]:
    """Those that set a size."""
    found = []
    for text in project.holding(_SOURCES, "Hikari"):
        starts = [match.start() for match in _CONSTRUCTOR.finditer(text.value)]
        found += [Site(text, text[begin:end]) for begin, end in zip(starts, [*starts[1:], None], strict=False)]
    return [site for site in found if "aximumPoolSize" in site.code.value]


def clients(start: Start) -> list[Client]:
    """The pools of an application that does without Spring Boot's configuration."""
    found = []
    for site in sites(start.project):
        url = re.search(r'"(jdbc:[^"\n]*+)"', site.file.value)
        where = variables.address_in(start.env) or (address.parse(site.file.group(url, 1)) if url else None)
        if not where.foreign if where else start.project.holding(BUILD_FILES, "postgres"):
            found.append(Client(where or address.POSTGRES, site.pool(start)))
    return found
