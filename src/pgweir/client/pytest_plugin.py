"""The pytest entry point. Every pytest run loads this, so all the rest waits until it is asked for."""

import pytest

_HELP = "fail each test that does not return a pooled database connection"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pgweir").addoption("--pgweir-leaks", action="store_true", help=_HELP)
    parser.addini("pgweir_leaks", _HELP, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pgweir_allow_leaks: this test may leave pooled connections out")
    if config.getoption("pgweir_leaks") or config.getini("pgweir_leaks"):
        from pgweir.client.pytest_leaks import LeakGuard

        config.pluginmanager.register(LeakGuard(config), "pgweir-leak-guard")
