"""The `holdfast` command, with no cluster."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from ..figures import Effort, Figure, Role, Table
from ..programs import DRIVER, HOLDFAST, Command, etcd, redis, running
from ..workers import Workers

# For the slowest of the wrappers to start and to wait: a new etcd watch takes up to 100 ms to catch up.
SETTLE = 0.15
DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: mailer}
spec:
  selector: {matchLabels: {app: mailer}}
  template:
    metadata: {labels: {app: mailer}}
    spec:
      containers: [{name: mailer, image: mailer, command: [mailer]}]
"""


def run_killed(effort: Effort) -> Iterator[Table]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server, member = stack.enter_context(redis()), stack.enter_context(etcd())
        workers = stack.enter_context(closing(Workers(folder / "socket")))
        wrappers: dict[str, tuple[Role, Command]] = {
            "Holdfast": ("holdfast", [HOLDFAST, "run", "job", "--redis", server.url, "--trust-new-redis", "--"]),
            "etcdctl lock": ("peer", ["etcdctl", "--endpoints", member.url, "lock", "job", "--"]),
            "flock": ("floor", ["flock", folder / "job"]),
        }

        def start(name: str) -> None:
            stack.enter_context(running([*wrappers[name][1], DRIVER, "work", workers.path, f"{name}//"], "wrappers"))

        times: dict[str, list[float]] = {name: [] for name in wrappers}
        for name in wrappers:
            start(name)
        for _ in range(effort.samples(50)):
            for name in wrappers:
                holder = workers.holder(name)
                start(name)
                workers.pause(SETTLE)
                times[name].append(workers.failover(name, holder.pid))
    ours, etcdctl, flock = (Figure.of_times(name, role, times[name]) for name, (role, _) in wrappers.items())
    targets = {"ahead of etcd": ours.value < etcdctl.value, "within 1.3x of flock": ours.value <= 1.3 * flock.value}
    yield Table("Worker killed, under `run --redis`", [ours, etcdctl, flock], targets)


def timed(who: str, command: Command, samples: int, role: Role = "holdfast") -> Figure:
    words, times = [str(word) for word in command], []
    for _ in range(samples):
        began = time.perf_counter()
        subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        times.append((time.perf_counter() - began) * 1e3)
    return Figure.of_times(who, role, times)


def commands(effort: Effort) -> Iterator[Table]:
    samples = effort.samples(200)
    with tempfile.TemporaryDirectory() as folder, redis() as server, etcd() as member:
        grant, manifest = Path(folder, "grant"), Path(folder, "mailer.yaml")
        grant.write_text(f"pod 1799087186657277 {int(time.time()) + 600}")
        manifest.write_text(DEPLOYMENT)
        run: Command = [HOLDFAST, "run", "job", "--redis", server.url, "--trust-new-redis", "--", "true"]
        ours = timed("Holdfast", run, samples)
        lock: Command = ["etcdctl", "--endpoints", member.url, "lock", "job", "--", "true"]
        etcdctl = timed("etcdctl lock", lock, samples, "peer")
        flock = timed("flock", ["flock", Path(folder, "job"), "true"], samples, "floor")
        yield Table("Start, lock, run `true`, unlock and exit", [ours, etcdctl, flock])
        check = timed("`check`", [HOLDFAST, "check", "--grant-file", grant], samples)
        inject = timed("`inject`, one Deployment", [HOLDFAST, "inject", "-f", manifest], samples)
        yield Table("Other commands", [check, inject])
