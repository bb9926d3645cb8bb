import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def folder():
    """One that any user may enter and write in, which pytest's own is not."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o1777)
        yield Path(name)
