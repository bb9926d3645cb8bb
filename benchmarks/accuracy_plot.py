"""Predicted against measured, as an SVG: one logarithmic panel per figure, on whose diagonal the two are equal."""

import math
from html import escape

type Point = tuple[str, float, float, float]
"""A scenario, its prediction, and its lowest and highest measurement."""

SIDE, MARGIN, TOP = 240, 62, 36


def plot(panels: dict[str, list[Point]]) -> str:
    width, height = len(panels) * (SIDE + MARGIN) + 24, TOP + SIDE + 48
    drawn = (_panel(MARGIN + index * (SIDE + MARGIN), *panel) for index, panel in enumerate(panels.items()))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif"'
        f' font-size="11" text-anchor="middle">\n<rect width="100%" height="100%" fill="white"/>\n'
        f"{''.join(drawn)}</svg>\n"
    )


def _panel(left: int, title: str, points: list[Point]) -> str:
    points = [point for point in points if min(point[1:]) > 0]
    exponents = [math.log10(value) for point in points for value in point[1:]]
    first, last = math.floor(min(exponents)), math.ceil(max(exponents))

    def place(value: float) -> float:
        return round(SIDE * (math.log10(value) - first) / (last - first), 1)

    parts = [
        f'<g transform="translate({left} {TOP})">',
        f'<text x="{SIDE / 2}" y="-14" font-size="13" font-weight="bold">{title}</text>',
        f'<text x="{SIDE / 2}" y="{SIDE + 36}">measured</text>',
        f'<text transform="translate(-46 {SIDE / 2}) rotate(-90)">predicted</text>',
        f'<path d="M0 {SIDE}L{SIDE} 0" stroke="#888"/>',
    ]
    for tick in (10**exponent for exponent in range(first, last + 1)):
        at = place(tick)
        parts.append(f'<path d="M{at} 0V{SIDE}M0 {SIDE - at}H{SIDE}" stroke="#ddd"/>')
        parts.append(f'<text x="{at}" y="{SIDE + 16}">{tick:,}</text>')
        parts.append(f'<text x="-5" y="{SIDE - at + 4}" text-anchor="end">{tick:,}</text>')
    for name, predicted, low, high in points:
        parts.append(
            f'<path d="M{place(low)} {SIDE - place(predicted):.1f}H{place(high)}" stroke="#1668b4" stroke-width="6"'
            f' stroke-linecap="round" opacity="0.65"><title>{escape(name)}</title></path>'
        )
    return "\n".join([*parts, "</g>\n"])
