"""Compile the hot modules with mypyc. Where that cannot be done, the same source runs uncompiled."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

HOT = ["core/*.py", "*/engine/*.py"]


class AllOrNothing(build_ext):
    """Compiled modules share one library, so a build that fails part-way must ship none of them."""

    def run(self) -> None:
        try:
            super().run()
        except CCompilerError, ExecError, PlatformError:
            self.warn("no working C compiler: pgweir will run uncompiled")
            for output in self.get_outputs():
                Path(output).unlink(missing_ok=True)
            self.extensions = []


def extensions() -> list[Extension]:
    if os.environ.get("PGWEIR_UNCOMPILED"):
        return []
    from mypyc.build import mypycify

    files = sorted(str(path) for hot in HOT for path in Path("src/pgweir").glob(hot) if path.stem != "__init__")
    # The build environment lacks most run-time dependencies, so only the compiled files are held to their types here.
    checks = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    compiled = mypycify([*checks, *files], group_name="pgweir._hot", debug_level="0")
    for extension in compiled:
        # Without this, the C compiler may not inline one function of a shared library into another.
        extension.extra_compile_args = [*extension.extra_compile_args, "-fno-semantic-interposition"]
    return compiled


setup(ext_modules=extensions(), cmdclass={"build_ext": AllOrNothing})
