"""Which files run together, and which are alternatives to each other.

Two pieces are alternatives if their paths name different environments, or if both define the same thing. In the
second case so is everything else in their two folders, from where their paths part: `k8s/` and `deploy/old/`.
"""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Final

from msgspec import Struct

from pgweir.readers.environments import environment_in, is_sample, rank_of, tokens
from pgweir.readers.tree import Tree

MAX_ALTERNATIVES: Final = 64

type Place = tuple[str, ...]


class Piece[T](Struct, frozen=True, eq=False):
    content: T
    path: str
    """From the folder that the user gave."""
    environment: str
    defines: frozenset[Hashable] = frozenset()

    @property
    def place(self) -> Place:
        return tuple(self.path.split("/"))


class Choice[T](Struct, frozen=True):
    name: str
    environment: str
    contents: list[T]
    """Of two that give the same name to something lesser, such as a ConfigMap, the earlier counts."""


def choices[T](tree: Tree, pieces: Sequence[Piece[T]]) -> Iterator[Choice[T]]:
    """As few sets of pieces as cover them all, the likeliest to be production first."""
    rivals = _rivals(pieces)
    uncovered = dict.fromkeys(sorted(pieces, key=_likelihood))
    for _ in range(MAX_ALTERNATIVES):
        if not (seed := next(iter(uncovered), None)):
            return
        chosen: list[Piece[T]] = []
        defined: set[Hashable] = set()
        barred: set[Place] = set()
        candidates = [piece for piece in pieces if piece is not seed and _shares(seed, piece)]
        candidates.sort(
            key=lambda piece: (not piece.environment, -_common(seed, piece), piece not in uncovered, _likelihood(piece))
        )
        for piece in (seed, *candidates):
            uncovered_before = piece in uncovered
            if not piece.defines & defined and not barred.intersection(_ancestors(piece.place)):
                chosen.append(piece)
                defined |= piece.defines
                barred.update(*(rivals.get(place, ()) for place in _ancestors(piece.place)))
                uncovered.pop(piece, None)
            elif uncovered_before and seed.environment and not piece.environment and _is_base(piece, seed):
                del uncovered[piece]  # A base that an environment overrides is not an alternative to it.
        yield Choice(_name(seed, chosen, rivals), seed.environment, [piece.content for piece in chosen])
    for piece in uncovered:
        tree.note("skipped", piece.path, f"is past the limit of {MAX_ALTERNATIVES} alternatives; check it alone")


def _likelihood(piece: Piece[object]) -> tuple[bool, int, bool, int, int, str]:
    path = piece.path
    return not piece.defines, rank_of(piece.environment), is_sample(path), len(piece.place), len(path), path


def _ancestors(place: Place) -> Iterator[Place]:
    return (place[:length] for length in range(1, len(place) + 1))


def _common(one: Piece[object], other: Piece[object]) -> int:
    return len(posixpath.commonprefix([one.place, other.place]))


def _is_base(piece: Piece[object], seed: Piece[object]) -> bool:
    return bool({"base", "common"}.intersection(piece.place[_common(seed, piece) :]))


def _shares(seed: Piece[object], piece: Piece[object]) -> bool:
    """Whether the piece belongs to the seed's environment, or to every environment around it."""
    if piece.environment == seed.environment:
        return True
    if piece.environment or not seed.environment:
        return False
    named = [index for index, part in enumerate(seed.place) if environment_in(part)]
    if not named:
        return seed.place[0] == piece.place[0] or len(seed.place) == 1
    index = named[0]
    if index < len(seed.place) - 1 and len(tokens(seed.place[index])) > 1:  # `k8s-local/` stands on its own.
        return piece.place[: index + 1] == seed.place[: index + 1]
    return True


def _rivals(pieces: Sequence[Piece[object]]) -> dict[Place, set[Place]]:
    definers: dict[Hashable, list[Piece[object]]] = defaultdict(list)
    for piece in pieces:
        for thing in piece.defines:
            definers[thing, piece.environment].append(piece)
    rivals: dict[Place, set[Place]] = defaultdict(set)
    for several in definers.values():
        for one in several[:MAX_ALTERNATIVES]:
            for other in several[:MAX_ALTERNATIVES]:
                if one is not other and (parted := _common(one, other) + 1) <= min(len(one.place), len(other.place)):
                    rivals[one.place[:parted]].add(other.place[:parted])
    return rivals


def _name(seed: Piece[object], chosen: Sequence[Piece[object]], rivals: dict[Place, set[Place]]) -> str:
    """The path that sets this choice apart, or else the folder that holds it all."""
    for length, part in enumerate(seed.place, 1):
        if environment_in(part):
            return "/".join(seed.place[:length]).removesuffix("/kustomization.yaml")
    contested = (place for piece in chosen for place in reversed([*_ancestors(piece.place)]) if place in rivals)
    shared = posixpath.commonprefix([piece.place for piece in chosen])
    name = "/".join(next(contested, shared)).removesuffix("/kustomization.yaml")
    return f"{name} ({seed.environment})" if name and seed.environment else name or seed.environment
