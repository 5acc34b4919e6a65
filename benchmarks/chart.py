"""The charts of the docs, as SVG."""

from collections.abc import Iterable, Iterator
from math import ceil, floor

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")
WIDTH, LEFT, TOP, LINE, TICK = 640, 100, 50, 28, 0.02


def margins_chart(margins: dict[str, dict[str, float]]) -> str:
    """Margins over the best peer: a line for each table, and a mark for each metric."""
    every = [margin for own in margins.values() for margin in own.values()]
    low, high = floor(min(*every, 0) / TICK), ceil(max(*every, TICK) / TICK)
    bottom = TOP + LINE * len(margins)

    def x(margin: float) -> float:
        return round(LEFT + (WIDTH - LEFT - 25) * (margin / TICK - low) / (high - low), 1)

    parts = []
    for tick in range(low, high + 1):
        left, colour = x(tick * TICK), "#ddd" if tick else "#333"
        parts.append(f'<path d="M{left} {TOP - 10}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(left, bottom + 16, f"{tick * TICK:+.2f}" if tick else "0"))
    for line, (name, own) in enumerate(margins.items()):
        top = TOP + LINE * line + 8
        parts.append(_text(LEFT - 12, top + 4, name, "end"))
        for place, margin in enumerate(own.values()):
            centre = f'cx="{x(margin)}" cy="{top - 6 + 4 * place}"'
            parts.append(f'<circle {centre} r="4.5" fill="{COLOURS[place]}"/>')
    parts += _legend(next(iter(margins.values())), LEFT, 120)
    parts.append(_text((LEFT + WIDTH) / 2, bottom + 36, "Our score less the best peer's"))
    return _picture(parts, bottom + 48)


def curves_chart(sets: dict[str, dict[str, dict[int, float]]]) -> str:
    """A panel for each set, with a line for each model: micro F1 by the number of labelled rows."""
    panel, bottom = (WIDTH - 40) // len(sets), TOP + 250
    models = next(iter(sets.values()))
    steps = sorted({rows for curve in models.values() for rows in curve})

    def y(score: float) -> float:
        return round(bottom - (bottom - TOP) * score / 0.9, 1)

    parts = []
    for tick in range(10):
        parts.append(f'<path d="M40 {y(tick / 10)}H{WIDTH - 10}" stroke="#eee"/>')
        parts.append(_text(34, y(tick / 10) + 4, f"{tick / 10:.1f}", "end"))
    for number, (name, curves) in enumerate(sets.items()):
        left, step = 60 + panel * number, (panel - 50) // (len(steps) - 1)
        x = {rows: left + step * place for place, rows in enumerate(steps)}
        parts.append(_text(left + (panel - 50) / 2, TOP - 6, name))
        parts += [_text(x[rows], bottom + 16, str(rows)) for rows in steps]
        for colour, curve in reversed(list(zip(COLOURS, curves.values(), strict=False))):
            points = " ".join(f"{x[rows]},{y(score)}" for rows, score in curve.items())
            parts.append(
                f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>'
            )
    parts.append(_text(WIDTH / 2, bottom + 36, "Micro F1, by the number of labelled rows"))
    return _picture([*parts, *_legend(models, 40, 145)], bottom + 48)


def _text(left: float, top: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{words}</text>'


def _legend(names: Iterable[str], start: int, step: int) -> Iterator[str]:
    for place, name in enumerate(names):
        left = start + step * place
        yield f'<circle cx="{left}" cy="20" r="4.5" fill="{COLOURS[place]}"/>'
        yield _text(left + 10, 24, name, "start")


def _picture(parts: list[str], height: int) -> str:
    size = f'width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    return "\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
