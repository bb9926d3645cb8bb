"""Pool sizes at which a claim fits its limit."""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec import Struct

from pgweir.analysis.claims import total
from pgweir.analysis.demand import Station
from pgweir.analysis.records import Term
from pgweir.analysis.words import listed, number, plural
from pgweir.stack import Origin

_DEEPEST_LONE_CUT: Final = 2 / 3
_CUTS_SHOWN: Final = 3


class _Cut(Struct, frozen=True):
    """A new size for the setting behind `term`, of which `copies` count."""

    term: Term
    copies: int
    size: int


def way_to_fit(terms: Sequence[Term], limit: int, stations: Iterable[Station]) -> tuple[Origin, str]:
    """The line that is worth most, and the advice: to cut that alone if it can bear it, or else all in proportion."""
    settings: dict[tuple[str, str, Origin], list[Term]] = {}
    for term in terms:
        if term.setting and term.connections and term.copies:
            settings.setdefault((term.subject, term.setting, term.origin), []).append(term)
    groups, excess = sorted(settings.values(), key=total, reverse=True), total(terms) - limit
    origin = (groups[0] if groups else terms)[0].origin
    chosen = groups[:1] if groups and excess <= total(groups[0]) * _DEEPEST_LONE_CUT else groups
    held = sum(map(total, chosen))
    cuts = [_cut(group, held - excess, held) for group in chosen]
    rest = total(terms) - held
    if (claim := rest + sum(cut.copies * cut.size for cut in cuts)) > limit:
        return origin, f"no pool size is small enough: run fewer pools, to take {plural(excess, 'connection')} off"
    edits = [f"{cut.term.setting}{f' of {cut.term.subject}' * (len(groups) > 1)} to {number(cut.size)}" for cut in cuts]
    if len(cuts) > _CUTS_SHOWN:
        return origin, f"cut every pool to {100 * (held - excess) // held}% of its size, such as {listed(edits[:2])}"
    parts = [f"{number(cut.copies)} x " * (cut.copies > 1) + number(cut.size) for cut in cuts]
    proof = " + ".join([*parts, number(rest)] if rest else parts)
    proof = "" if proof == number(claim) else f" ({proof} = {number(claim)})"
    return origin, f"set {listed(edits)}{proof}{_starves(cuts, stations)}"


def _cut(group: Sequence[Term], allowed: int, held: int) -> _Cut:
    copies = sum(term.copies for term in group)
    return _Cut(group[0], copies, max(1, total(group) * allowed // (held * copies)))


def _starves(cuts: Sequence[_Cut], stations: Iterable[Station]) -> str:
    sizes = {(cut.term.subject, cut.term.origin): cut.size for cut in cuts}
    for station in stations:
        if (size := sizes.get((station.node, station.origin))) and size <= station.queue.load:
            return f", though the load needs {number(station.queue.load)} in a pool of {station.node}"
    return ""
