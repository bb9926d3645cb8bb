from pathlib import Path

import click

from pgweir.analysis.layers import LAYERS
from pgweir.cli.options import format_option, show, show_json
from pgweir.examples import catalog, copy_out
from pgweir.report.text import blocks, heading, wrap


@click.command(epilog="Example: pgweir examples fare-service && pgweir check fare-service.toml")
@click.argument("name", required=False)
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@format_option()
def examples(name: str | None, folder: Path, output: str) -> None:
    """List the example scenarios, or copy one out.

    NAME is copied into FOLDER, by default the current one, with any files that go with it.
    """
    if name is not None:
        written = [str(path) for path in copy_out(name, folder)]
        if output == "json":
            show_json({"files": written})
        else:
            show("\n".join([*(f"wrote {path}" for path in written), f"Next: pgweir check {written[0]}"]))
    elif output == "json":
        fields = ("name", "title", "description", "layer")
        show_json({"examples": [{field: getattr(example, field) for field in fields} for example in catalog()]})
    else:
        show(
            blocks(*(_listing(title, layer) for layer, (title, _) in LAYERS.items()), "Copy one: pgweir examples NAME")
        )


def _listing(title: str, layer: str) -> str:
    column = max(len(example.name) for example in catalog()) + 2
    lines = (wrap(example.title, f"  {example.name:{column}}") for example in catalog() if example.layer == layer)
    return "\n".join([heading(title), *lines])
