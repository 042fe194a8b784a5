"""Judges a run from its records alone. It knows nothing of Redis, Kubernetes or how Holdfast works."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from .records import Fault, Lock, Records, Sample, Step

# Seconds for work to resume once a round's faults are over. A kubelet alone can take 30 s to reconnect.
PATIENCE = 90
# Seconds in which a thawed worker may run before its keeper does. Only the token protects against that.
THAW = 1
# By how much a gauge may rise and still be flat: a share of its early value, plus an amount.
ALLOWANCE = {"operator MiB": (0.15, 1.0), "operator sockets": (0.0, 6.0), "Redis keys": (0.0, 8.0)}
FEWEST_SAMPLES = 9


@dataclass
class Turn:
    """The work of one process under one token."""

    first: Step
    ended: float


@dataclass(frozen=True)
class Trend:
    gauge: str
    seconds: float
    early: float
    late: float


@dataclass
class Verdict:
    violations: list[str] = field(default_factory=list)
    turns: dict[str, list[Turn]] = field(default_factory=dict)
    # By lock and round: the longest time without work between the end of the faults and a fresh grant.
    pauses: dict[str, list[float]] = field(default_factory=dict)
    thawed_steps: int = 0
    trends: list[Trend] = field(default_factory=list)


def is_fresh(lock: Lock, token_first_used: float, at: float, since: float) -> bool:
    """Whether a step at `at` shows a grant or a renewal after `since`, and not just the rest of an old lease."""
    return token_first_used > since or at > since + lock.lease


def check(records: Records) -> Verdict:
    verdict = Verdict()
    origin = records.setting.began
    for lock in records.setting.locks:
        recorded = sorted((step for step in records.steps if step.lock == lock.name), key=lambda step: step.at)
        steps = list(_without_thawed(recorded, records.faults))
        verdict.thawed_steps += len(recorded) - len(steps)
        turns = verdict.turns[lock.name] = _turns(steps)
        verdict.pauses[lock.name], stalls = _resumptions(lock, steps, records)
        found = [*_overlaps(lock, turns, origin), *_tokens(lock, turns, origin), *_store(lock, records), *stalls]
        if not steps:
            found.append("no work: nobody ever held it")
        verdict.violations += [f"{lock.name}: {text}" for text in found]
    verdict.trends = list(_trends(records.samples))
    for trend in verdict.trends:
        share, amount = ALLOWANCE[trend.gauge]
        if trend.late > trend.early * (1 + share) + amount:
            verdict.violations.append(f"growth: {trend.gauge} rose from {trend.early:g} to {trend.late:g}")
    if not records.faults:
        verdict.violations.append("no faults: the run shows nothing")
    verdict.violations += [f"panic: {line}" for line in records.panics]
    return verdict


def _without_thawed(steps: list[Step], faults: list[Fault]) -> Iterator[Step]:
    """Leaves out what a superseded worker did just after a thaw. One that reads the clock itself has no excuse."""
    freezes = [fault for fault in faults if fault.frozen]
    highest = 0
    for step in steps:
        highest = max(highest, step.token)
        if (
            step.token == highest
            or step.mode == "annotation"
            or not any(
                fault.frozen in (step.pod, step.node) and fault.thawed <= step.at <= fault.ended + THAW
                for fault in freezes
            )
        ):
            yield step


def _turns(steps: list[Step]) -> list[Turn]:
    turns: dict[tuple[str, str, int], Turn] = {}
    for step in steps:
        turns.setdefault((step.pod, step.process, step.token), Turn(step, step.at)).ended = step.at
    return list(turns.values())


def _show(turn: Turn, origin: float) -> str:
    return f"{turn.first.pod} (token {turn.first.token}, {turn.first.at - origin:.3f} to {turn.ended - origin:.3f} s)"


def _overlaps(lock: Lock, turns: list[Turn], origin: float) -> Iterator[str]:
    working: list[Turn] = []
    for turn in turns:
        working = [other for other in working if other.ended >= turn.first.at] + [turn]
        if len(working) > lock.permits:
            yield "overlap: " + " and ".join(_show(other, origin) for other in working)


def _tokens(lock: Lock, turns: list[Turn], origin: float) -> Iterator[str]:
    # Each permit has its own order of tokens, and a worker does not know which it holds.
    if lock.permits > 1 or not turns:
        return
    highest = turns[0]
    for turn in turns[1:]:
        # An elected pod keeps its grant when its container restarts.
        restarted = turn.first.pod == highest.first.pod and turn.first.mode in ("annotation", "grant-file")
        if turn.first.token > highest.first.token:
            highest = turn
        elif turn.first.token < highest.first.token or not restarted:
            yield f"token did not rise: {_show(turn, origin)} after {_show(highest, origin)}"


def _store(lock: Lock, records: Records) -> Iterator[str]:
    tokens = [write.step.token for write in records.writes if write.accepted and write.step.lock == lock.name]
    if not tokens:
        yield "store: it accepted no write"
    if lock.permits == 1:
        yield from (f"store: it accepted token {b} after {a}" for a, b in pairwise(tokens) if b < a)


def _resumptions(lock: Lock, steps: list[Step], records: Records) -> tuple[list[float], list[str]]:
    rounds: dict[int, list[Fault]] = defaultdict(list)
    for fault in records.faults:
        rounds[fault.round].append(fault)
    first_used = {step.token: step.at for step in reversed(steps)}
    pauses, stalls = [], []
    for number, faults in sorted(rounds.items()):
        healed = max(fault.ended for fault in faults)
        # The next fault might be what gets the work going again.
        limit = min([healed + PATIENCE] + [fault.began for fault in records.faults if fault.round > number])
        pause, last = 0.0, healed
        for step in steps[bisect_right(steps, healed, key=_at) : bisect_right(steps, limit, key=_at)]:
            pause, last = max(pause, step.at - last), step.at
            if is_fresh(lock, first_used[step.token], step.at, healed):
                pauses.append(pause)
                break
        else:
            kinds = ", ".join(fault.kind for fault in faults)
            stalls.append(f"stall: no work under a fresh grant after round {number} ({kinds})")
    return pauses, stalls


def _at(step: Step) -> float:
    return step.at


def _trends(samples: list[Sample]) -> Iterator[Trend]:
    """For each gauge's longest-lived source: the medians of the first and the last third of its samples."""
    for gauge in ALLOWANCE:
        sources: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            if sample.gauge == gauge:
                sources[sample.source].append(sample)
        series = max(sources.values(), key=len, default=[])
        if len(series) >= FEWEST_SAMPLES:
            values, third = [sample.value for sample in series], len(series) // 3
            yield Trend(gauge, series[-1].at - series[0].at, median(values[:third]), median(values[-third:]))
