import os
import subprocess

import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, and a terminal of 80 columns."""
    folder = tmp_path.resolve() / "shop"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COLUMNS", "80")
    return folder


@pytest.fixture
def git(here, monkeypatch):
    """Makes that directory a repository that no configuration of the machine's reaches, and runs git in it."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")

    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    git("init", "--initial-branch=main")
    return git


@pytest.fixture
def commit(git):
    def commit():
        git("add", "--all")
        git("commit", "--allow-empty", "--message=change")

    return commit
