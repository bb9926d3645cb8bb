"""The immutable node that a stack is made of.

A component stores only what was given. Its class declares each setting once, with its form, default and meaning;
reading `pooler.default_pool_size` gives the `Value` that was given, or else the default of that pooler's version.
The scenario reader and writer, the JSON Schema and the reference page are all drawn from these declarations.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, Self, overload

from msgspec import Struct, structs

from pgweir.stack.forms import Form
from pgweir.stack.values import GIVEN, Basis, Origin, Value

type Version = tuple[int, ...]


class Declaration:
    """An attribute of a component that is also a key of the scenario file."""

    def __init__(self, doc: str, key: str = "") -> None:
        self.doc = doc
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.key = self.key or name


class Scalar[T](Declaration):
    def __init__(self, form: Form[T], doc: str, *, since: Version = ()) -> None:
        super().__init__(doc)
        self.form = form
        self.since = since
        """The first version of the program that has this setting."""


class Setting[T](Scalar[T]):
    """A setting that always has a value. A bare `default` is the program's own; `changes` are its later defaults."""

    def __init__(
        self,
        form: Form[T],
        default: T | Value[T],
        doc: str,
        *,
        since: Version = (),
        changes: Mapping[Version, T] | None = None,
    ) -> None:
        super().__init__(form, doc, since=since)
        self.default = default
        self.changes = changes or {}

    @overload
    def __get__(self, component: None, owner: type) -> Self: ...
    @overload
    def __get__(self, component: Component, owner: type) -> Value[T]: ...
    def __get__(self, component: Component | None, owner: type) -> Self | Value[T]:
        if component is None:
            return self
        value: Value[T] = component.given.get(self.name) or component.default_of(self)
        component.__dict__[self.name] = value  # Found there from now on, without this call.
        return value


class Option[T](Scalar[T]):
    """A setting that is None unless it was given."""

    @overload
    def __get__(self, component: None, owner: type) -> Self: ...
    @overload
    def __get__(self, component: Component, owner: type) -> Value[T] | None: ...
    def __get__(self, component: Component | None, owner: type) -> Self | Value[T] | None:
        return self if component is None else component.given.get(self.name)


class Table[C: Component](Declaration):
    """A component inside another. One that was not given is all defaults."""

    def __init__(self, kind: type[C], doc: str) -> None:
        super().__init__(doc)
        self.kind = kind
        self.empty = kind()

    @overload
    def __get__(self, component: None, owner: type) -> Self: ...
    @overload
    def __get__(self, component: Component, owner: type) -> C: ...
    def __get__(self, component: Component | None, owner: type) -> Self | C:
        return self if component is None else component.parts.get(self.name, self.empty)


class Tables[C: Component](Declaration):
    """Any number of components inside another: a list in a scenario or, if `keyed`, a table keyed by their names."""

    def __init__(self, kind: type[C], doc: str, *, key: str = "", keyed: bool = False) -> None:
        super().__init__(doc, key)
        self.kind = kind
        self.keyed = keyed

    @overload
    def __get__(self, component: None, owner: type) -> Self: ...
    @overload
    def __get__(self, component: Component, owner: type) -> tuple[C, ...]: ...
    def __get__(self, component: Component | None, owner: type) -> Self | tuple[C, ...]:
        return self if component is None else component.parts.get(self.name, ())


class Component(Struct, frozen=True, dict=True):
    name: str = ""
    origin: Origin = GIVEN
    """Where it is declared: the place to add a setting that is not given."""
    given: Mapping[str, Value[Any]] = {}
    parts: Mapping[str, Any] = {}

    default_name: ClassVar[str] = ""
    """The name of one that a scenario leaves unnamed. Kinds without one have no `name` key."""

    @classmethod
    @cache
    def declarations(cls) -> Mapping[str, Declaration]:
        """By attribute name, in the order declared."""
        members = (member for base in reversed(cls.__mro__) for member in vars(base).values())
        return {member.name: member for member in members if isinstance(member, Declaration)}

    @classmethod
    def of(cls, name: str = "", origin: Origin = GIVEN, /, **settings: object) -> Self:
        """A new component; `settings` are as for `with_`."""
        return cls(name or cls.default_name, origin).with_(**settings)

    def with_(self, **settings: object) -> Self:
        """A copy with these settings (a `Value`, or a bare value) and parts replaced. None removes one."""
        given, parts = dict(self.given), dict(self.parts)
        for name, value in settings.items():
            scalar = isinstance(self.declarations()[name], Scalar)
            if value is None:
                (given if scalar else parts).pop(name, None)
            elif scalar:
                given[name] = value if isinstance(value, Value) else Value(value)
            else:
                parts[name] = tuple(value) if isinstance(value, list) else value
        return structs.replace(self, given=given, parts=parts)

    def overlaid(self, other: Self) -> Self:
        """This component with everything that `other` gives laid over it. Named parts are matched by name."""
        parts = dict(self.parts)
        for name, over in other.parts.items():
            under = parts.get(name)
            if isinstance(under, Component):
                parts[name] = under.overlaid(over)
            elif under and all(part.name for part in under):
                merged = {part.name: part for part in under}
                for part in over:
                    merged[part.name] = merged[part.name].overlaid(part) if part.name in merged else part
                parts[name] = tuple(merged.values())
            else:
                parts[name] = over
        return structs.replace(self, given={**self.given, **other.given}, parts=parts)

    @property
    def program(self) -> str:
        """Whose defaults apply, such as "PgBouncer 1.26"."""
        return ""

    @property
    def release(self) -> Version:
        return ()

    def has(self, setting: str) -> bool:
        """Whether this version of the program has the setting."""
        declared = self.declarations()[setting]
        return isinstance(declared, Scalar) and declared.since <= self.release

    def default_of[T](self, setting: Setting[T]) -> Value[T]:
        """What the setting is when it is not given."""
        if isinstance(setting.default, Value):
            return setting.default
        value = setting.default
        for version, changed in setting.changes.items():
            if version <= self.release:
                value = changed
        return Value(value, Origin(Basis.DEFAULT, note=self.program))

    def contradictions(self) -> Iterator[tuple[str, str]]:
        """Each setting that cannot hold together with the others, and why."""
        yield from ()
