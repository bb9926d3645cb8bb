"""A real `pgweir explore` and a real Chromium."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

FILES = Path(__file__).with_name("files")

expect.set_options(timeout=20_000)


@contextmanager
def _explorer(*arguments, folder=FILES):
    command = [sys.executable, "-m", "pgweir", "explore", "--port", "0", "--no-browser", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = re.search(r"http://\S+", process.stdout.readline())[0]
            yield process
        finally:
            process.send_signal(signal.SIGINT)


@pytest.fixture(scope="session")
def explorer():
    """Starts `pgweir explore` with the given arguments, as a context manager. The process has a `url`."""
    return _explorer


@pytest.fixture(scope="session")
def url(explorer):
    """The explorer on files/shop.toml."""
    with explorer("shop.toml") as process:
        yield process.url


@pytest.fixture
def api(url):
    with httpx.Client(base_url=f"{url}api/", trust_env=False, timeout=90) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running in this thread, which would stop later tests from starting theirs."""
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A fresh page. The test fails if a script throws, or if the page's own security policy blocks something."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        yield page
    assert not faults
