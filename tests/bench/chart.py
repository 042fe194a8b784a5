"""A bar for each measure that has a peer: Holdfast's lead over the best one, on a log scale."""

import math
from html import escape

from .figures import Table, show

LABELS, PLOT, MARGIN, ROW, TOP = 400, 400, 170, 24, 56
WINS, LOSES, INK, GRID = "#2a78b5", "#d1702c", "#24292f", "#d8dee4"


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def draw(tables: list[Table]) -> str:
    bars = [
        (table.title.replace("`", ""), peer.who, lead)
        for table in tables
        if (peer := table.best_peer()) and (lead := table.lead_over(peer))
    ]
    powers = [0.0, *(math.log10(lead) for _, _, lead in bars)]
    low, high = math.floor(min(powers)), max(1, math.ceil(max(powers)))
    width, bottom = LABELS + PLOT + MARGIN, TOP + ROW * len(bars)

    def x(power: float) -> float:
        return LABELS + PLOT * (power - low) / (high - low)

    parts = [
        text(12, 24, "Holdfast's lead over the best peer in each measure (below 1x, the peer wins)", weight="bold")
    ]
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(power):.0f} {TOP - 4}V{bottom}" stroke="{GRID if power else INK}"/>')
        parts.append(text(x(power), TOP - 10, f"{show(10**power)}x", "middle"))
    for at, (title, who, lead) in enumerate(bars):
        y, (left, right) = TOP + at * ROW, sorted([x(0), x(math.log10(lead))])
        colour = WINS if lead >= 1 else LOSES
        parts.append(f'<rect x="{left:.0f}" y="{y + 4}" width="{right - left:.0f}" height="16" fill="{colour}"/>')
        parts += [text(LABELS - 10, y + 16, title, "end"), text(right + 6, y + 16, f"{show(lead)}x {who}")]
    size = f'width="{width}" height="{bottom + 12}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{INK}">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
