"""The figures of one or more runs, as Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

from .checker import FEWEST_SAMPLES, Verdict
from .records import Records

Judged = list[tuple[Records, Verdict]]


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def _runs(runs: Judged) -> str:
    head = [
        "Redis",
        "Seed",
        "Minutes",
        "Rounds",
        "Faults",
        "Turns",
        "Writes",
        "Steps after a thaw",
        "Refused",
        "Violations",
    ]
    rows = [
        [
            records.setting.topology,
            records.setting.seed,
            f"{(records.setting.ended - records.setting.began) / 60:.1f}",
            len({fault.round for fault in records.faults}),
            len(records.faults),
            sum(map(len, verdict.turns.values())),
            len(records.writes),
            verdict.thawed_steps,
            sum(not write.accepted for write in records.writes),
            len(verdict.violations),
        ]
        for records, verdict in runs
    ]
    return _table(head, rows)


def _locks(runs: Judged) -> str:
    rows = []
    for lock in dict.fromkeys(lock for records, _ in runs for lock in records.setting.locks):
        modes = Counter(turn.first.mode for _, verdict in runs for turn in verdict.turns.get(lock.name, []))
        turns = ", ".join(f"{count} {mode}" for mode, count in sorted(modes.items()))
        pauses = sorted(pause for _, verdict in runs for pause in verdict.pauses.get(lock.name, []))
        figures = [f"{s:.1f} s" for s in (median(pauses), pauses[len(pauses) * 9 // 10], pauses[-1])] if pauses else []
        rows.append([lock.name, f"{lock.lease:g} s", turns, *(figures or ["-"] * 3)])
    return _table(["Lock", "Lease", "Turns", "Median pause", "90th percentile", "Longest"], rows)


def _gauges(runs: Judged) -> str:
    rows = [
        [records.setting.topology, trend.gauge, f"{trend.seconds / 60:.1f}", f"{trend.early:g}", f"{trend.late:g}"]
        for records, verdict in runs
        for trend in verdict.trends
    ]
    if not rows:
        return f"Growth is not judged: that takes {FEWEST_SAMPLES} rounds."
    return _table(["Redis", "Gauge", "Minutes", "First third", "Last third"], rows)


def report(runs: Judged) -> str:
    kinds = Counter(fault.kind for records, _ in runs for fault in records.faults)
    faults = f"{kinds.total()} faults: " + ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
    violations = [f"VIOLATION {records.setting.topology}: {text}" for records, v in runs for text in v.violations]
    ending = "\n".join(violations) or "No overlap, no token went back, and work resumed after every round."
    return "\n\n".join([_runs(runs), _locks(runs), _gauges(runs), faults, ending])
