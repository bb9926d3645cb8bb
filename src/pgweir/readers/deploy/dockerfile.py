"""What a Dockerfile adds to a container: its base image, variables, command and copied files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from msgspec import structs

from pgweir.readers.deploy.model import Build, Container, Mount
from pgweir.readers.syntax import shell
from pgweir.readers.syntax.text import Env, Text
from pgweir.readers.tree import Tree, join, name_of

_INSTRUCTION: Final = re.compile(
    r"^[ \t]*+(FROM|ARG|ENV|WORKDIR|COPY|ADD|CMD|ENTRYPOINT|HEALTHCHECK|RUN)[ \t]++"
    r"((?:[^\n\\]++|\\[ \t]*+\n(?:[ \t]*+#.*+\n)*+|\\)*+)",
    re.MULTILINE | re.IGNORECASE,
)
_JSON_STRING: Final = re.compile(r'"((?:\\.|[^"\\])*+)"')


def built(tree: Tree, container: Container) -> Container:
    """The container, over what its image was built with."""
    text = tree.script(tree.read(container.build.dockerfile)) if container.build else None
    image = _image(text, container.build, container) if text and container.build else None
    if image is None:
        return container
    own_entrypoint = container.entrypoint is not None
    return structs.replace(
        container,
        image=image.image,
        env={**image.env, **container.env},
        entrypoint=container.entrypoint if own_entrypoint else image.entrypoint,
        arguments=container.arguments if own_entrypoint or container.arguments is not None else image.arguments,
        workdir=image.workdir if container.workdir == "/" else container.workdir,
        mounts=(*image.mounts, *container.mounts),
    )


def _image(text: Text, build: Build, like: Container) -> Container | None:
    stages: dict[str, Container] = {}
    arguments = dict(build.arguments)
    name = ""
    for match in _INSTRUCTION.finditer(text.value):
        instruction, rest = match[1].upper(), text.group(match, 2)
        if instruction == "ARG":
            arguments = dict(_pairs(rest, arguments)) | arguments
        elif instruction == "FROM" and (words := _operands(rest, arguments)):
            if name and name == build.stage.lower():
                break
            name = words[2].value.lower() if len(words) > 2 else f"#{len(stages)}"
            stages[name] = stages.get(words[0].value.lower()) or Container(name="", origin=like.origin, image=words[0])
        elif name:
            stages[name] = _apply(stages[name], instruction, rest, {**arguments, **stages[name].env}, build)
    return stages.get(name)


def _apply(stage: Container, instruction: str, rest: Text, env: Env, build: Build) -> Container:
    match instruction:
        case "ENV":
            return structs.replace(stage, env={**stage.env, **dict(_pairs(rest, env))})
        case "WORKDIR":
            return structs.replace(stage, workdir=join(stage.workdir, shell.expand(rest, env).value.strip("\"' ")))
        case "CMD":
            return structs.replace(stage, arguments=_command(rest))
        case "ENTRYPOINT":
            return structs.replace(stage, entrypoint=_command(rest))
        case "COPY" | "ADD" if "--from=" not in rest.value:
            return structs.replace(stage, mounts=(*stage.mounts, *_copied(_operands(rest, env), stage, build)))
    return stage


def _copied(words: list[Text], stage: Container, build: Build) -> Iterator[Mount]:
    for word in words[:-1]:
        source, target = join(build.context, word.value.lstrip("/")), words[-1].value
        into_folder = (target.endswith(("/", ".")) or len(words) > 2) and not Path(source).is_dir()
        yield Mount(join(stage.workdir, target, name_of(source) if into_folder else ""), source)


def _operands(rest: Text, env: Env) -> list[Text]:
    words = _json(rest) or shell.words(rest)
    return [shell.expand(word, env) for word in words if not word.value.startswith("--")]


def _pairs(rest: Text, env: Env) -> Iterator[tuple[str, Text]]:
    words = [shell.expand(word, env) for word in shell.words(rest)]
    if len(words) > 1 and "=" not in words[0].value:  # The older form, `ENV NAME value`.
        value = shell.spaced(words[1:])[:-1]
        yield words[0].value, value.named(words[0].value, "{} {}")
    else:
        yield from filter(None, map(shell.assignment, words))


def _json(rest: Text) -> list[Text]:
    if not rest.value.startswith("["):
        return []
    strings = (rest.group(match, 1) for match in _JSON_STRING.finditer(rest.value))
    return [text.substituted(re.compile(r'\\(["\\])'), lambda match, t=text: t.group(match, 1)) for text in strings]  # type: ignore[misc]


def _command(rest: Text) -> list[Text]:
    return _json(rest) if rest.value.startswith("[") else [Text("sh"), Text("-c"), rest]
