"""Draws who held each lock, and the faults, as SVG. Pointing at a bar names it."""

from html import escape

from .checker import Turn, Verdict
from .records import Records

LEFT, ROW, PER_SECOND = 170, 18, 5
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#7a5195", "#8c6d31"]
FAULT = "#c0392b"


def _lanes(turns: list[Turn]) -> list[list[Turn]]:
    """Turns that overlap go on separate rows, so that none is hidden."""
    lanes: list[list[Turn]] = [[]]
    for turn in turns:
        free = next((lane for lane in lanes if not lane or lane[-1].ended < turn.first.at), None)
        if free is None:
            lanes.append([turn])
        else:
            free.append(turn)
    return lanes


def draw(records: Records, verdict: Verdict) -> str:
    origin, seconds = records.setting.began, records.setting.ended - records.setting.began
    rows: list[tuple[str, list[tuple[float, float, str, str]]]] = []
    for lock, turns in verdict.turns.items():
        pods = list(dict.fromkeys(turn.first.pod for turn in turns))
        colour = {pod: COLOURS[index % len(COLOURS)] for index, pod in enumerate(pods)}
        for lane in _lanes(turns):
            rows.append(
                (lock, [(t.first.at, t.ended, colour[t.first.pod], f"{t.first.pod} {t.first.token}") for t in lane])
            )
    rows.append(("", []))
    for kind in sorted({fault.kind for fault in records.faults}):
        faults = [fault for fault in records.faults if fault.kind == kind]
        rows.append((kind, [(f.began, f.ended, FAULT, f"round {f.round}: {kind} {f.target}") for f in faults]))

    def x(at: float) -> float:
        return round(LEFT + max(0, at - origin) * PER_SECOND, 1)

    width, height = x(origin + seconds) + 40, (len(rows) + 2) * ROW
    size = f'width="{width}" height="{height}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts.append(f'<rect {size} fill="white"/>')
    for second in range(0, int(seconds) + 1, 30):
        parts.append(f'<path d="M{x(origin + second)} {ROW}V{height}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(origin + second)}" y="13" text-anchor="middle">{second} s</text>')
    for index, (name, bars) in enumerate(rows):
        top = (index + 1.5) * ROW
        parts.append(f'<text x="{LEFT - 8}" y="{top + 11}" text-anchor="end">{escape(name)}</text>')
        for began, ended, fill, title in bars:
            if ended >= origin:
                box = f'x="{x(began)}" y="{top}" width="{max(1.5, x(ended) - x(began)):.1f}" height="{ROW - 4}"'
                parts.append(f'<rect {box} fill="{fill}"><title>{escape(title)}</title></rect>')
    return "\n".join([*parts, "</svg>\n"])
