"""What the words of a path or a name say about where it is used."""

import re
from typing import Final

_ENVIRONMENTS: Final = {
    "prod": ("prod", "production", "prd", "live"),
    "": (),
    "staging": ("staging", "stage", "stg", "preprod", "uat", "qa"),
    "dev": ("dev", "development", "develop", "debug", "sandbox", "demo"),
    "local": ("local", "minikube", "kind", "k3d"),
    "test": ("test", "testing", "tests", "ci", "e2e"),
}
"""Likeliest to be production first."""
_ENVIRONMENT_OF: Final = {word: name for name, words in _ENVIRONMENTS.items() for word in words}


def environment_in(name: str) -> str:
    """The environment that a path or a name speaks of, if it does."""
    return next((_ENVIRONMENT_OF[word] for word in reversed(tokens(name)) if word in _ENVIRONMENT_OF), "")


def is_sample(path: str) -> bool:
    return not {"example", "sample", "template", "dist"}.isdisjoint(tokens(path.rpartition("/")[2]))


def rank_of(environment: str) -> int:
    return list(_ENVIRONMENTS).index(environment)


def tokens(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())
