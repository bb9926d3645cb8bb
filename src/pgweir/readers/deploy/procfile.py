"""A Procfile: each line is a workload, whose number of copies is set on the platform."""

import re

from pgweir.readers.deploy.model import Build, Container, Deployment, Workload
from pgweir.readers.syntax.text import Text
from pgweir.readers.tree import Tree, folder_of, join
from pgweir.stack import unknown


def deployment(tree: Tree, file: str) -> Deployment:
    text, folder = tree.script(tree.read(file)) or Text(""), folder_of(file)
    made = Deployment(name=tree.relative(file), weight=-1)
    for match in re.finditer(r"^(?!release)([\w-]+): *(.+)", text.value, re.MULTILINE):
        command = text.group(match, 2)
        container = Container(
            name=match[1],
            origin=command.place,
            build=Build(folder, join(folder, "Procfile")),
            missing=("the platform's configuration",),
            arguments=[Text("sh"), Text("-c"), command],
        )
        scale = {"replicas": unknown(1, "a Procfile does not say how many copies run")}
        made.workloads.append(Workload(name=match[1], origin=command.place, containers=(container,), scale=scale))
    return made
