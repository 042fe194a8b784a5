"""The figures as text for the terminal, and as the generated parts of docs/performance.md."""

import re

from . import chart
from .figures import Figure, Table, show
from .programs import ROOT

PAGE = ROOT / "docs/performance.md"
HEAD = ["", "Median", "p99", "Samples", "Holdfast's lead", ""]


def amount(number: float, unit: str) -> str:
    if unit == "ms" and number >= 1000:
        number, unit = number / 1000, "s"
    return f"{show(number)} {unit}".replace(" /", "/").strip()


def cells(table: Table, figure: Figure) -> list[str]:
    lead = table.lead_over(figure)
    return [
        figure.who + (" (floor)" if figure.role == "floor" else ""),
        amount(figure.value, figure.unit),
        "" if figure.p99 is None else amount(figure.p99, figure.unit),
        "" if figure.samples is None else f"{figure.samples:,}",
        "" if lead is None else f"{show(lead)}x",
        figure.note,
    ]


def grid(table: Table) -> list[list[str]]:
    """Without the columns that no figure fills."""
    rows = [cells(table, figure) for figure in table.figures]
    head = HEAD if table.figures[0].samples and table.figures[0].p99 else ["", "Figure", *HEAD[2:]]
    return [[row[at] for at in range(len(head)) if any(other[at] for other in rows)] for row in [head, *rows]]


def verdicts(table: Table) -> list[str]:
    return [f"{target}: {'met' if met else 'missed'}" for target, met in table.targets.items()]


def as_text(table: Table) -> str:
    rows = grid(table)
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n  ".join([table.title, *lines, *(f"target {verdict}" for verdict in verdicts(table))]) + "\n"


def markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def as_markdown(table: Table) -> str:
    targets = "; ".join(verdicts(table)).replace(": missed", ": **missed**")
    return "\n\n".join(filter(None, [f"### {table.title}", markdown(grid(table)), targets and f"Target: {targets}."]))


def publish(tables: list[Table], machine: dict[str, str]) -> None:
    parts = {
        "figures": "\n\n".join(map(as_markdown, tables)),
        "machine": markdown([["", "Version"], *map(list, machine.items())]),
    }
    page = PAGE.read_text()
    for name, text in parts.items():
        start, end = f"<!-- generated: {name} -->\n", "<!-- end -->"
        part = re.search(f"{start}(.*?){end}", page, re.DOTALL)
        if not part:
            raise SystemExit(f"{PAGE} has lost its marker {start.strip()}")
        page = f"{page[: part.start(1)]}\n{text}\n\n{page[part.end(1) :]}"
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text(chart.draw(tables))
