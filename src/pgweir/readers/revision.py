"""The stacks that some paths described at another git revision. The working tree and the index are not touched."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from pgweir.readers.files import MAX_BYTES
from pgweir.stack import InputError

_SYMLINK: Final = b"120000"


@contextmanager
def checked_out(revision: str, paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Work in a copy of the revision, in which those of `paths` that existed then have the same names."""
    if Path("-") in paths:
        raise InputError("--base cannot compare standard input: give the paths of files in a git repository")
    first = paths[0].resolve()
    top = Path(os.fsdecode(_git(first if first.is_dir() else first.parent, "rev-parse", "--show-toplevel").strip()))
    if outside := [path for path in paths if not path.resolve().is_relative_to(top)]:
        raise InputError(f"is outside the git repository {top}, so --base cannot compare it", str(outside[0]))
    tree = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}").decode().strip()
    here = Path.cwd() if Path.cwd().is_relative_to(top) else top
    names = [path.resolve().relative_to(here, walk_up=True) for path in paths]
    with TemporaryDirectory(prefix="pgweir-") as folder:
        copy = Path(folder).resolve() / top.name  # Projects are named after their folders.
        (copy / ".git").mkdir(parents=True)
        (copy / here.relative_to(top)).mkdir(parents=True, exist_ok=True)
        _write(top, tree, copy)
        with chdir(copy / here.relative_to(top)):
            yield [name for name in names if name.exists()]


def _write(top: Path, tree: str, copy: Path) -> None:
    """Blobs are read raw, since a checkout or an archive would run the repository's filters."""
    links = []
    with subprocess.Popen(
        ["git", "cat-file", "--batch"], cwd=top, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as git:
        assert git.stdin
        assert git.stdout
        for entry in _git(top, "ls-tree", "-r", "-l", "-z", tree).split(b"\0")[:-1]:
            details, _, name = entry.partition(b"\t")
            mode, kind, blob, size = details.split()
            path = Path(os.path.normpath(copy / os.fsdecode(name)))
            if kind != b"blob" or not size.isdigit() or int(size) > MAX_BYTES or not path.is_relative_to(copy):
                continue
            git.stdin.write(blob + b"\n")
            git.stdin.flush()
            git.stdout.readline()
            content = git.stdout.read(int(size) + 1)[:-1]
            path.parent.mkdir(parents=True, exist_ok=True)
            if mode == _SYMLINK:
                links.append((path, os.fsdecode(content)))
            else:
                path.write_bytes(content)
    for path, target in links:  # Last, so that nothing is written through one.
        if not path.exists(follow_symlinks=False):
            path.symlink_to(target)


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"--base needs git, which cannot be run: {error.strerror}") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ").partition("\n")[0]
        if "--verify" in arguments:
            cause = f"git does not know {arguments[-1].removesuffix('^{tree}')}; in a shallow clone, fetch it first"
        raise InputError(f"--base: {cause}")
    return done.stdout
