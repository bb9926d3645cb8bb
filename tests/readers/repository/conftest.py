import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from pgweir.cli import main
from pgweir.readers.load import read_stacks


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files, given by path, into a fresh current folder called `repo`."""
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())

    return write


@pytest.fixture
def stacks(write):
    def stacks(files, *paths):
        write(files)
        return read_stacks([Path(path) for path in paths or ["."]])

    return stacks


@pytest.fixture
def stack(stacks):
    """The one stack of files that describe no alternatives."""

    def stack(files, *paths):
        (only,) = stacks(files, *paths)
        return only

    return stack


@pytest.fixture
def service(stack):
    def service(files, *paths):
        (only,) = stack(files, *paths).services
        return only

    return service


@pytest.fixture
def pgweir():
    return lambda *words, input=None: CliRunner().invoke(main, words, input=input, catch_exceptions=False)
