"""What one replica costs as the cluster grows. Each row is measured at a tenth of its size, then in full."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..figures import Effort, Figure, Table, show
from ..kube import each
from ..outside import HEARTBEAT, NAMESPACE, Operator, Outside, outside
from ..programs import HOLDFAST, Load, cpu_seconds, hold_command, output, peak_mebibytes, running, until
from .commands import timed

NODES = 100
GRANT = "grant.holdfast.dev/"


def steps(effort: Effort, full: int) -> list[range]:
    """What to add to reach a tenth of the size, and then all of it."""
    size = effort.size(full)
    return [range(size // 10), range(size // 10, size)]


@dataclass
class Cost:
    cores: float
    mebibytes: float
    requests: float
    missed: int = 0

    def figures(self, size: str) -> list[Figure]:
        return [
            Figure(f"{size}: peak memory", "holdfast", self.mebibytes, "MiB"),
            Figure(f"{size}: CPU", "holdfast", self.cores, "cores", note=f"{show(self.requests)} API requests/s"),
            Figure(f"{size}: missed renewals", "holdfast", self.missed, ""),
        ]


def cost_of(site: Outside, operator: Operator, wait: Callable[[], object]) -> Cost:
    with site.api.audit() as requests:
        began, before = time.monotonic(), cpu_seconds(operator.pid)
        wait()
        seconds, used = time.monotonic() - began, cpu_seconds(operator.pid) - before
    return Cost(used / seconds, peak_mebibytes(operator.pid), requests.total() / seconds)


def grants(site: Outside) -> dict[str, str]:
    """By lock: the token of the unexpired grant on a pod."""
    asked, pods = time.time(), site.api.items("Pod", NAMESPACE)
    notes = [note for pod in pods for note in pod["metadata"].get("annotations", {}).items()]
    found = [(name, *text.split()) for name, text in notes if name.startswith(GRANT)]
    return {name: token for name, _, token, expiry in found if int(expiry) > asked}


def elected(site: Outside, operator: Operator, locks: int, beats: int) -> Cost:
    # Listing the pods again and again would load the API server more than the operator does.
    until("every lock", lambda: f'reason="Granted"}} {locks}\n' in site.page("metrics"), every=1)
    before = until("every grant", lambda: found if len(found := grants(site)) == locks else None, every=2)
    cost = cost_of(site, operator, lambda: time.sleep(beats * HEARTBEAT))
    # A 15 s lease does not outlast one missed heartbeat, and a grant that lapses never has its token again.
    after = grants(site)
    cost.missed = sum(after.get(lock) != token for lock, token in before.items())
    return cost


def elect(effort: Effort) -> Iterator[Table]:
    figures, commands = [], []
    nodes = [f"node-{index}" for index in range(NODES)]
    with outside() as site, site.heartbeats(nodes):

        def add(index: int) -> None:
            for replica in range(3):
                site.pod(f"app-{index}-{replica}", f"app-{index}", nodes[(index + replica * 7) % NODES])
            site.api.lock(NAMESPACE, f"app-{index}", f"app-{index}", "Elect", "15s")

        for step, beats in zip(steps(effort, 1000), (2, 4)):
            each(add, step)
            with site.operator() as operator:
                cost = elected(site, operator, step.stop, beats)
                figures += cost.figures(f"{step.stop:,} locks")
                commands.append(timed(f"{step.stop:,} locks", [HOLDFAST, "status", "-A"], effort.samples(10)))
    targets = {"no missed renewal": not cost.missed, "64 MiB": cost.mebibytes <= 64, "0.1 cores": cost.cores <= 0.1}
    yield Table("Elect locks, with three pods each", figures, targets)
    yield Table("`status -A`", commands)


def hold(site: Outside, operator: Operator, holders: dict[str, list[str]], seconds: float) -> Cost:
    with running(hold_command(holders, seconds), "driver", stdout=subprocess.PIPE) as driver:
        if not (driver.stdout and driver.stdout.readline()):
            raise RuntimeError("the driver could not take its locks; see driver.log")
        lines: list[str] = []
        cost = cost_of(site, operator, lambda: lines.extend(driver.stdout or []))
    cost.missed = Load(**json.loads(lines[0])).missed
    return cost


def held(effort: Effort, title: str, noun: str, full: int, per_pod: int, items: bool) -> Table:
    figures: list[Figure] = []
    with outside() as site:
        if items:
            site.api.lock(NAMESPACE, "stock", "stock", "Request", "30s")
        pods, names = [], []
        # With a lease of 30 s: one renewal of each lock, then long enough for an unrenewed one to end.
        for step, seconds in zip(steps(effort, full), (11, 31)):
            new = range(step.start // per_pod, step.stop // per_pod)
            pods += each(lambda at: site.pod(f"app-{at}", "stock" if items else f"app-{at}", f"node-{at % NODES}"), new)
            names += [f"stock/sku-{index}" if items else f"lock-{index}" for index in step]
            if not items:
                each(lambda at: site.api.lock(NAMESPACE, f"lock-{at}", f"app-{at // per_pod}", "Request", "30s"), step)
            with site.operator() as operator:
                volumes = enumerate(site.volumes(pods))
                holders = {str(volume): names[at * per_pod : (at + 1) * per_pod] for at, volume in volumes}
                cost = hold(site, operator, holders, seconds)
            # The next step takes the same locks, and its operator takes an empty Redis for a new one.
            output(["redis-cli", "-u", site.redis.url, "flushall"])
            figures += cost.figures(f"{step.stop:,} {noun}")
    return Table(title, figures, {"no missed renewal": not cost.missed, "128 MiB": cost.mebibytes <= 128})


def request(effort: Effort) -> Iterator[Table]:
    yield held(effort, "Held Request locks, ten to a pod", "locks", 10_000, per_pod=10, items=False)


def items(effort: Effort) -> Iterator[Table]:
    yield held(effort, "Held items, 1,000 to a pod", "items", 100_000, per_pod=1000, items=True)


def bystanders(effort: Effort) -> Iterator[Table]:
    figures, spaces = [], [f"team-{index}" for index in range(20)]
    with outside() as site:
        site.api.lock(NAMESPACE, "app", "app", "Elect", "15s")
        each(site.api.namespace, spaces)

        def add(index: int) -> None:
            # The lock's own namespace gets its share of them.
            namespace = [NAMESPACE, *spaces][index % (len(spaces) + 1)]
            site.pod(f"other-{index}-7d9f5c6b84", f"other-{index // 10}", f"node-{index % NODES}", namespace)

        memory = []
        for step in [range(0), *steps(effort, 20_000)]:
            each(add, step)
            with site.operator() as operator:
                time.sleep(1)
                memory.append(peak_mebibytes(operator.pid))
            figures.append(Figure(f"{step.stop:,} pods: peak memory", "holdfast", memory[-1], "MiB"))
            figures.append(Figure(f"{step.stop:,} pods: start-up", "holdfast", operator.start_up * 1e3, "ms"))
    targets = {"20 MiB more": memory[-1] - memory[0] <= 20, "start-up within 10 s": operator.start_up <= 10}
    yield Table("Unrelated pods in the cluster", figures, targets)
