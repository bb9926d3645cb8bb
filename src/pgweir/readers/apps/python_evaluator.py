"""Works out the values in Python source by reading its syntax tree. None of it is run.

It follows assignments, imports, conditions, small functions, environment variables and settings classes. Whatever
else it meets, or meets once its allowance of steps is spent, is unknown.
"""

import ast
import re
from collections.abc import Sequence
from typing import Final

from msgspec import Struct, structs

from pgweir.readers.apps import python_values as values
from pgweir.readers.apps.python_modules import Modules
from pgweir.readers.apps.python_settings import Variables
from pgweir.readers.apps.python_values import (
    External,
    Function,
    Import,
    Literal,
    Scope,
    Val,
    gap,
    keyed,
    literal,
    truth,
)
from pgweir.readers.syntax.text import Env, Text, joined
from pgweir.readers.tree import join

MAX_STEPS: Final = 200_000
MAX_STEPS_IN_CALLS: Final = MAX_STEPS // 2
"""A function that never ends must leave steps for the statements after it."""
MAX_DEPTH: Final = 120

_TOO_LONG: Final = "it takes too many steps to work out"
_FOR_OTHER_USES: Final = re.compile(r"sqlite|pytest|\btest|_test|testing|__main__|TYPE_CHECKING|mysql", re.IGNORECASE)


class Call(Struct, frozen=True):
    """A call to one of the functions that the evaluator was asked to watch."""

    name: str
    arguments: list[Val]
    named: dict[str, Val]
    at: Text


class _Return(Exception):
    def __init__(self, value: Val) -> None:
        self.value = value


class Evaluator:
    def __init__(self, modules: Modules, env: Env, watched: Sequence[str] = ()) -> None:
        self.calls: list[Call] = []
        self.stored: dict[str, Val] = {}
        """The last value put under each string key of something unknown, as in `app.config["KEY"] = value`."""
        self._modules, self._watched = modules, watched
        self._variables = Variables(env)
        self._loaded: dict[str, Scope] = {}
        self._steps = self._depth = 0
        self._doubt = ""

    def module(self, file: str) -> Scope:
        if file not in self._loaded:
            scope = self._loaded[file] = Scope(file, {"__name__": literal(file, Text(""))})
            parsed = self._modules.parse(file) if file.endswith(".py") else None
            doubt, self._doubt = self._doubt, ""
            self._finish(parsed.body if parsed else [], scope)
            self._doubt = doubt
        return self._loaded[file]

    def attribute(self, owner: Val, name: str) -> Val | None:
        """None if a scope has no such attribute."""
        if isinstance(owner, External):
            return External(f"{owner.name}.{name}", owner.arguments)
        if not isinstance(owner, Scope):
            return values.method(owner, name, [], {}, Text(""))
        found = self._inherited(owner, name, 0)
        if owner.is_instance and name not in owner.names and not isinstance(found, Function):
            is_field = isinstance(found, External) and "default_factory" in found.arguments
            found = self._variables.field(owner, name, found)
            if is_field and isinstance(found, Function | Scope):
                found = owner.names[name] = self.call(found, [], {}, Text(""))
        if isinstance(found, Function) and owner.node and not found.decorated("staticmethod"):
            found = structs.replace(found, receiver=owner)
            return self.call(found, [], {}, Text("")) if found.decorated("property", "computed_field") else found
        if found is None and not owner.node:
            submodule = self._modules.find(name, 1, owner.file if owner.file.endswith(".py") else join(owner.file, "_"))
            return self.module(submodule) if submodule else None
        return found

    def call(self, callee: Val, arguments: list[Val], named: dict[str, Val], at: Text) -> Val:
        match callee:
            case Function():
                return self._run(callee, arguments, named, at)
            case Scope(node=ast.ClassDef(), is_instance=False):
                instance = Scope(callee.file, bases=[callee], node=callee.node, is_instance=True)
                if isinstance(initialise := self.attribute(instance, "__init__"), Function):
                    self._run(initialise, arguments, named, at)
                else:
                    instance.names |= named
                return instance
            case External() if callee.last in self._watched:
                self.calls.append(Call(callee.name, arguments, named, at))
            case External():
                result = self._variables.call(callee, arguments, named, at)
                result = values.function(callee.last, arguments, named, at) if result is None else result
                if result is not None:
                    return result
                if callee.last == "getattr" and len(arguments) > 1 and isinstance(name := arguments[1], Literal):
                    found = self.attribute(arguments[0], str(name.value))
                    return found if found is not None else arguments[-1] if len(arguments) > 2 else callee
                if callee.last == "update":
                    self.stored |= named | (arguments[0] if arguments and isinstance(arguments[0], dict) else {})
                return External(f"{callee.name}()", {**{str(at): one for at, one in enumerate(arguments)}, **named})
        return gap("it is computed when the program runs", at)

    def value(self, node: ast.expr, scope: Scope) -> Val:
        at = Text("", scope.file, node.lineno)
        self._steps += 1
        if self._steps > MAX_STEPS or self._depth > MAX_DEPTH:
            return gap(_TOO_LONG, at)
        self._depth += 1
        try:
            return self._expression(node, scope, at)
        finally:
            self._depth -= 1

    def _expression(self, node: ast.expr, scope: Scope, at: Text) -> Val:
        match node:
            case ast.Constant(str() | None as constant):
                return literal(constant, at)
            case ast.Constant(int() | float() as number) if number < 1e15:
                return literal(number, at)
            case ast.Name(name):
                return self._lookup(scope, name)
            case ast.Attribute(owner, name):
                found = self.attribute(self.value(owner, scope), name)
                return gap(f"{name} is set when the program runs", at) if found is None else found
            case ast.Await(inner) | ast.FormattedValue(inner):
                return self.value(inner, scope)
            case ast.NamedExpr(ast.Name(name), inner):
                scope.names[name] = self.value(inner, scope)
                return scope.names[name]
            case ast.JoinedStr(parts):
                return values.string(joined([values.text_of(self.value(part, scope), at) for part in parts], at))
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [self.value(item, scope) for item in items]
            case ast.Dict(keys, items):
                return self._mapping(
                    [self.value(key, scope) if key else None for key in keys], items, scope, '"{}": {}'
                )
            case ast.Lambda():
                return Function(node, scope)
            case ast.Subscript(owner, index):
                return self._item(self.value(owner, scope), self.value(index, scope), at)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)) if number < 1e12:
                return literal(-number, at)
            case ast.BinOp(left, kind, right):
                return values.arithmetic(type(kind), self.value(left, scope), self.value(right, scope), at)
            case ast.BoolOp(kind, operands):
                for operand in operands[:-1]:
                    result = self.value(operand, scope)
                    if truth(result) is None or truth(result) == isinstance(kind, ast.Or):
                        return result
                return self.value(operands[-1], scope)
            case ast.Compare() | ast.UnaryOp(ast.Not()) if (holds := self._holds(node, scope)) is not None:
                return values.computed(holds, at)
            case ast.IfExp(test, body, otherwise):
                if (holds := self._holds(test, scope)) is not None:
                    return self.value(body if holds else otherwise, scope)
                chosen = self.value(body, scope)
                return values.doubted(chosen, _undecided(at)) if isinstance(chosen, Literal) else chosen
            case ast.Call():
                return self._call(node, scope, at)
        return gap("it is computed when the program runs", at)

    def _call(self, node: ast.Call, scope: Scope, at: Text) -> Val:
        keys: list[Val | None] = [literal(each.arg, at) if each.arg else None for each in node.keywords]
        named = self._mapping(keys, [each.value for each in node.keywords], scope, "{}={}")
        arguments = [self.value(argument, scope) for argument in node.args]
        if not isinstance(node.func, ast.Attribute):
            return self.call(self.value(node.func, scope), arguments, named, at)
        owner = self.value(node.func.value, scope)
        if not isinstance(owner, Scope | External):
            return values.method(owner, node.func.attr, arguments, named, at)
        return self.call(self.attribute(owner, node.func.attr) or External("?"), arguments, named, at)

    def _mapping(
        self, keys: Sequence[Val | None], items: Sequence[ast.expr], scope: Scope, form: str
    ) -> dict[str, Val]:
        mapping: dict[str, Val] = {}
        for key, item in zip(keys, items, strict=True):
            found = self.value(item, scope)
            if isinstance(key, Literal):
                mapping[str(key.value)] = self._bound(found, str(key.value), form)
            elif key is None:
                mapping |= found if isinstance(found, dict) else {"**": found}
        return mapping

    def _bound(self, value: Val, key: str, form: str) -> Val:
        value = keyed(value, key, form)
        return values.doubted(value, self._doubt) if self._doubt and isinstance(value, Literal) else value

    def _item(self, owner: Val, index: Val, at: Text) -> Val:
        match owner, index:
            case External(), Literal(str() as key) if owner.last == "environ":
                return self._variables.get(key, None, at)
            case External(), Literal(str() as key) if key in self.stored:
                return self.stored[key]
            case dict(), Literal(key) if str(key) in owner:
                return owner[str(key)]
            case list() as items, Literal() if isinstance(index.value, int) and 0 <= index.value < len(items):
                return items[index.value]
        return gap("it is looked up when the program runs", at)

    def _holds(self, test: ast.expr, scope: Scope) -> bool | None:
        """Whether a condition is true. One that cannot be decided, and asks about tests or SQLite, is taken as not."""
        result: bool | None
        match test:
            case ast.UnaryOp(ast.Not(), operand) if self._depth < MAX_DEPTH:
                self._depth += 1
                result = self._holds(operand, scope)
                self._depth -= 1
                return None if result is None else not result
            case ast.BoolOp(kind, operands) if self._depth < MAX_DEPTH:
                self._depth += 1
                results = [self._holds(operand, scope) for operand in operands]
                self._depth -= 1
                decisive = isinstance(kind, ast.Or)
                return decisive if decisive in results else None if None in results else not decisive
            case ast.Compare(left, [kind], [right]):
                result = values.compare(type(kind), self.value(left, scope), self.value(right, scope))
                negated = isinstance(kind, ast.NotIn | ast.NotEq)
            case ast.Compare() | ast.UnaryOp():
                return None
            case _:
                result, negated = truth(self.value(test, scope)), False
        if result is None:
            fields = (getattr(part, field, None) for part in ast.walk(test) for field in ("id", "attr", "value"))
            words = " ".join(field for field in fields if isinstance(field, str))
            return negated if _FOR_OTHER_USES.search(words) else None
        return result

    def _lookup(self, scope: Scope, name: str) -> Val:
        here: Scope | None = scope
        while here:
            if (found := self._inherited(here, name, 0)) is not None:
                return found
            here = here.outer
        return External(name)

    def _inherited(self, scope: Scope, name: str, depth: int) -> Val | None:
        found = scope.names.get(name)
        if isinstance(found, Import):
            scope.names[name] = External(name)  # Until it is resolved, so that a cycle ends.
            found = scope.names[name] = self._imported(found)
        for base in scope.bases if found is None and depth < 8 else ():
            self._steps += 1
            if found is None and isinstance(base, Scope) and self._steps < MAX_STEPS:
                found = self._inherited(base, name, depth + 1)
        return found

    def _imported(self, wanted: Import) -> Val:
        file = self._modules.find(wanted.module, wanted.level, wanted.file) if self._depth < MAX_DEPTH else None
        if file is None or (file == wanted.file and not wanted.level):
            return External(f"{wanted.module}.{wanted.name}".strip("."))
        self._depth += 2
        module = self.module(file)
        if file == wanted.file:  # `from . import name` in a package's own `__init__.py`.
            module = Scope(file)
        found = self.attribute(module, wanted.name) if wanted.name else module
        self._depth -= 2
        return External(f"{wanted.module}.{wanted.name}") if found is None else found

    def _run(self, function: Function, arguments: list[Val], named: dict[str, Val], at: Text) -> Val:
        if self._steps > MAX_STEPS_IN_CALLS or self._depth > MAX_DEPTH * 0.8:
            return gap(_TOO_LONG, at)
        node, outer = function.node, function.outer
        scope = Scope(outer.file, outer=outer)
        given = [function.receiver, *arguments] if function.receiver else arguments
        positional = [*node.args.posonlyargs, *node.args.args]
        defaults = dict(zip(reversed(positional), reversed(node.args.defaults), strict=False))
        defaults |= {key: one for key, one in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True) if one}
        passed = {parameter.arg: value for parameter, value in zip(positional, given, strict=False)} | named
        for parameter in (*positional, *node.args.kwonlyargs):
            name = parameter.arg
            found = passed.pop(name, None)
            if found is None and parameter in defaults:
                found = keyed(self.value(defaults[parameter], outer), name, "{}={}")
            if found is None or (isinstance(found, Literal) and not found.known):
                kind = self.value(parameter.annotation, outer) if parameter.annotation else None
                if isinstance(kind, Scope) and self._variables.is_settings(kind):
                    found = self.call(kind, [], {}, at)
            scope.names[name] = gap(f"{name} is passed in when the program runs", at) if found is None else found
        if node.args.kwarg:
            scope.names[node.args.kwarg.arg] = passed
        if isinstance(node, ast.Lambda):
            return self.value(node.body, scope)
        return self._finish(node.body, scope)

    def _finish(self, body: list[ast.stmt], scope: Scope) -> Val:
        try:
            self._block(body, scope)
        except _Return as returned:
            return returned.value
        return literal(None, Text("", scope.file))

    def _block(self, body: list[ast.stmt], scope: Scope) -> None:
        self._depth += 1
        try:
            for statement in body if self._depth < MAX_DEPTH else ():
                self._statement(statement, scope)
        finally:
            self._depth -= 1

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Assign(targets, expression):
                result = self.value(expression, scope)
                for target in targets:
                    self._assign(target, result, scope)
            case ast.AnnAssign(target, _, ast.expr() as expression):
                self._assign(target, self.value(expression, scope), scope)
            case ast.AugAssign(target, kind, expression):
                self._assign(
                    target, self.value(ast.copy_location(ast.BinOp(target, kind, expression), node), scope), scope
                )
            case ast.Expr(expression):
                self.value(expression, scope)
            case ast.Import(aliases):
                for alias in aliases:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    scope.names[alias.asname or module] = Import(module, file=scope.file)
            case ast.ImportFrom(source, [ast.alias("*")], level):
                if isinstance(star := self._imported(Import(source or "", level, "", scope.file)), Scope):
                    scope.names |= {name: value for name, value in star.names.items() if not name.startswith("_")}
            case ast.ImportFrom(source, aliases, level):
                scope.names |= {
                    one.asname or one.name: Import(source or "", level, one.name, scope.file) for one in aliases
                }
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                scope.names[name] = Function(node, scope.outer if scope.node and scope.outer else scope)
            case ast.ClassDef(name, bases):
                made = Scope(scope.file, outer=scope, bases=[self.value(base, scope) for base in bases], node=node)
                self._finish(node.body, made)
                scope.names[name] = made
            case ast.If():
                self._branch(node, scope)
            case ast.Try(body, _, otherwise, last):
                self._block([*body, *otherwise, *last], scope)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    self._assign(item.optional_vars, self.value(item.context_expr, scope), scope)
                self._block(body, scope)
            case ast.For(body=body) | ast.While(body=body):
                self._block(body, scope)
            case ast.Return(expression):
                raise _Return(self.value(expression, scope) if expression else literal(None, Text("")))

    def _branch(self, node: ast.If, scope: Scope) -> None:
        holds = self._holds(node.test, scope)
        if holds is not None:
            return self._block(node.body if holds else node.orelse, scope)
        if isinstance(node.body[-1], ast.Raise) or (isinstance(node.body[-1], ast.Return) and len(node.body) == 1):
            return self._block(node.orelse, scope)  # A guard.
        doubt = self._doubt
        if node.orelse and not isinstance(node.orelse[-1], ast.Raise):
            self._doubt = _undecided(Text("", scope.file, node.lineno))
        try:
            return self._block(node.body, scope)
        finally:
            self._doubt = doubt

    def _assign(self, target: ast.expr | None, value: Val, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope.names[name] = self._bound(value, name, "{} = {}")
            case ast.Attribute(expression, name):
                if isinstance(owner := self.value(expression, scope), Scope):
                    owner.names[name] = self._bound(value, name, "{} = {}")
            case ast.Subscript(expression, index):
                owner, key = self.value(expression, scope), self.value(index, scope)
                if isinstance(key, Literal):
                    store = owner if isinstance(owner, dict) else self.stored
                    store[str(key.value)] = self._bound(value, str(key.value), '["{}"] = {}')
            case ast.Tuple(targets):
                items = value if isinstance(value, list) and len(value) == len(targets) else None
                for position, each in enumerate(targets):
                    self._assign(each, items[position] if items else External("?"), scope)


def _undecided(at: Text) -> str:
    return f"it depends on the condition at {at.file}:{at.line}"
