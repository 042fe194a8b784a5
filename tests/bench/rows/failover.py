"""Failover between real pods, and its price in API requests."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from signal import SIGKILL, SIGTERM

from ..client_go import TIMINGS, Election
from ..figures import Figure, Table, show
from ..kube import CLUSTER, path
from ..programs import output, until
from ..stage import Stage

HEARTBEAT = 10


def parent(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def worker_killed(stage: Stage) -> Iterator[Table]:
    lock, times = "worker-killed", []
    stage.deploy(lock, "Request", "30s", pods=3, restart_run=True)
    stage.await_pods(lock)
    for _ in range(stage.effort.samples(200)):
        stage.workers.pause(random.uniform(0.05, 0.1))
        times.append(stage.workers.failover(lock, stage.workers.holder(lock).pid))
    stage.remove(lock)
    ours = Figure.of_times("Holdfast", "holdfast", times)
    targets = {"median 10 ms": ours.value <= 10, "p99 50 ms": (ours.p99 or 0) <= 50}
    yield Table("Worker killed, to successor working (Request)", [ours, *stage.client_go(SIGKILL)], targets)


def container_killed(stage: Stage) -> Iterator[Table]:
    lock, times, samples = "container-killed", [], stage.effort.samples(15)
    # The queue is in order, so each pod is killed once, and none is held back as crash-looping.
    stage.deploy(lock, "Request", "30s", pods=samples + 1)
    stage.await_pods(lock)
    stage.workers.pause(2)
    for _ in range(samples):
        stage.workers.pause(random.uniform(0.2, 1.2))
        keeper = parent(stage.workers.holder(lock).pid)
        times.append(stage.workers.failover(lock, parent(keeper)))
    stage.remove(lock)
    ours = Figure.of_times("Holdfast", "holdfast", times)
    yield Table("Container killed (Request)", [ours, *stage.client_go(SIGKILL)], {"median 1 s": ours.value <= 1000})


def clean_stop(stage: Stage) -> Iterator[Table]:
    lock, from_signal, from_delete = "clean-stop", [], []
    stage.deploy(lock, "Elect", "15s", pods=3)
    for _ in range(stage.effort.samples(15)):
        stage.await_pods(lock)
        stage.workers.pause(random.uniform(1, 2))
        holder, deleted = stage.workers.holder(lock), time.perf_counter()
        stage.api.call("DELETE", path("Pod", lock, holder.pod))
        successor = stage.workers.first_after(lock, deleted)
        from_signal.append((successor.started - (holder.ended or deleted)) * 1e3)
        from_delete.append((successor.started - deleted) * 1e3)
    stage.remove(lock)
    note = f"{show(statistics.median(from_delete))} ms from the request to delete the pod"
    ours = Figure.of_times("Holdfast", "holdfast", from_signal, note)
    yield Table("Clean stop (Elect)", [ours, *stage.client_go(SIGTERM)], {"median 0.8 s": ours.value <= 800})


def heartbeat_age(stage: Stage, node: str) -> float:
    stamp = stage.api.call("GET", path("Lease", "kube-node-lease", node))["spec"]["renewTime"]
    return time.time() - datetime.fromisoformat(stamp).timestamp()


def await_phase(stage: Stage, victim: str, survivor: str, phase: float, healed: float) -> None:
    """Returns `phase` seconds after a heartbeat of the victim, once the survivor is back from its own turn."""

    def reached() -> bool:
        stage.workers.pause(0.05)
        back = heartbeat_age(stage, survivor) < time.perf_counter() - healed - 1
        return back and phase <= heartbeat_age(stage, victim) < phase + 0.3

    until(f"a heartbeat of {victim}", reached, every=0)


def node_lost(stage: Stage) -> Iterator[Table]:
    stage.start_client_go(SIGKILL)
    stage.start_client_go(SIGTERM)
    elect, requests = "lost-elect", [f"lost-request-{index}" for index in range(5)]
    times: dict[str, list[float]] = {lock: [] for lock in [*requests, elect]}
    for lock in times:
        stage.deploy(lock, *(("Elect", "15s") if lock == elect else ("Request", "1s")), pods=2, restart_run=True)
    for lock in times:
        stage.await_pods(lock)
    cuts, healed = stage.effort.samples(6), -float("inf")
    for turn in range(cuts):
        victim = stage.workers.holder(elect).node
        # The wait depends on the age of the last heartbeat, so the cuts cover its range evenly, ends included.
        phase = 0.1 + turn / (cuts - 1) * (HEARTBEAT - 0.4)
        await_phase(stage, victim, "n3" if victim == "n2" else "n2", phase, healed)
        hit = [lock for lock in times if stage.workers.holder(lock).node == victim]
        cut = time.perf_counter()
        output([CLUSTER, "cut", victim[1:]])
        for lock in hit:
            times[lock].append((stage.workers.first_after(lock, cut).started - cut) * 1e3)
        output([CLUSTER, "heal", victim[1:]])
        healed = time.perf_counter()
    for lock in times:
        stage.api.call("DELETE", path("Namespace", name=lock))
    peers = stage.client_go(SIGKILL)
    stage.client_go(SIGTERM)
    ours = Figure.of_times("Holdfast", "holdfast", [each for lock in requests for each in times[lock]])
    yield Table("Node lost (Request, 1 s lease)", [ours, *peers], {"median 1 s": ours.value <= 1000})
    mean = statistics.mean(times[elect])
    ours = Figure.of_times("Holdfast", "holdfast", times[elect], f"mean {show(mean)} ms")
    targets = {"mean 10 s": mean <= 10_000, "never over 16 s": max(times[elect]) <= 16_000}
    yield Table("Node lost (Elect, 15 s lease)", [ours, *peers], targets)


def api_requests(stage: Stage) -> Iterator[Table]:
    many, seconds = stage.effort.size(50), stage.effort.samples(60)
    groups = {"Elect": [("15s", 3), ("15s", many)], "Request": [("30s", 3), ("30s", many), ("1s", 3)]}
    names = {(mode, *shape): f"{mode.lower()}-{shape[0]}-{shape[1]}" for mode in groups for shape in groups[mode]}
    for (mode, lease, pods), name in names.items():
        stage.deploy(name, mode, lease, pods)
    with ExitStack() as stack:
        for timing in TIMINGS:
            stack.enter_context(closing(Election(stage.api, f"idle-{timing.lease}", timing)))
        for name in names.values():
            stage.await_pods(name)
        # The status catches up with the last pod's arrival.
        stage.workers.pause(HEARTBEAT)
        with stage.api.audit() as requests:
            stage.workers.pause(seconds)
    peers = [Figure(f"{it.name}, 3 pods", "peer", requests[f"idle-{it.lease}"] / seconds, "/s") for it in TIMINGS]
    for mode, limit in [("Elect", 0.2), ("Request", 0.1)]:
        ours = [
            Figure(f"Holdfast, {pods} pods, {lease} lease", "holdfast", requests[name] / seconds, "/s")
            for (its_mode, lease, pods), name in names.items()
            if its_mode == mode
        ]
        ours[0].note = f"and {show(requests['holdfast'] / seconds)}/s for the installation's own Lease"
        targets = {f"{limit}/s in each case": all(figure.value <= limit for figure in ours)}
        yield Table(f"API requests per held lock ({mode})", ours + peers, targets)
