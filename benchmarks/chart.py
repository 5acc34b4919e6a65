"""Margins over the best peer, as one SVG chart: a line for each table, a mark for each metric."""

from math import ceil, floor

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")
WIDTH, LEFT, TOP, LINE, TICK = 640, 100, 50, 28, 0.02


def margins_chart(margins: dict[str, dict[str, float]]) -> str:
    every = [margin for own in margins.values() for margin in own.values()]
    low, high = floor(min(*every, 0) / TICK), ceil(max(*every, TICK) / TICK)
    bottom = TOP + LINE * len(margins)

    def x(margin: float) -> float:
        return round(LEFT + (WIDTH - LEFT - 25) * (margin / TICK - low) / (high - low), 1)

    def text(left: float, top: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{words}</text>'

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in range(low, high + 1):
        left, colour = x(tick * TICK), "#ddd" if tick else "#333"
        parts.append(f'<path d="M{left} {TOP - 10}V{bottom}" stroke="{colour}"/>')
        parts.append(text(left, bottom + 16, f"{tick * TICK:+.2f}" if tick else "0"))
    for line, (name, own) in enumerate(margins.items()):
        top = TOP + LINE * line + 8
        parts.append(text(LEFT - 12, top + 4, name, "end"))
        for place, margin in enumerate(own.values()):
            centre = f'cx="{x(margin)}" cy="{top - 6 + 4 * place}"'
            parts.append(f'<circle {centre} r="4.5" fill="{COLOURS[place]}"/>')
    for place, metric in enumerate(next(iter(margins.values()))):
        left = LEFT + 120 * place
        parts.append(f'<circle cx="{left}" cy="20" r="4.5" fill="{COLOURS[place]}"/>')
        parts.append(text(left + 10, 24, metric, "start"))
    parts.append(text((LEFT + WIDTH) / 2, bottom + 36, "Our score less the best peer's"))
    size = f'width="{WIDTH}" height="{bottom + 48}" font-family="sans-serif" font-size="13"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n' + "\n".join(parts) + "\n</svg>\n"
