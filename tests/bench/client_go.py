"""client-go's leader election, as kube-scheduler runs it."""

import json
import queue
import random
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from .kube import Api
from .programs import running

CANDIDATES = 3


@dataclass(frozen=True)
class Timing:
    name: str
    lease: float
    renew_deadline: float
    retry: float


TIMINGS = (Timing("client-go", 15, 10, 2), Timing("client-go, tuned", 2, 1.5, 0.25))


class Election:
    """Three schedulers with a namespace and a Lease of their own, and no pods to schedule."""

    def __init__(self, api: Api, namespace: str, timing: Timing) -> None:
        self.timing = timing
        self._stack = ExitStack()
        self._leaders: queue.Queue[tuple[subprocess.Popen[str], float]] = queue.Queue()
        self._config = api.folder / f"{namespace}.json"
        election = {
            "resourceNamespace": namespace,
            "leaseDuration": f"{timing.lease}s",
            "renewDeadline": f"{timing.renew_deadline}s",
            "retryPeriod": f"{timing.retry}s",
        }
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(api.kubeconfig(namespace))},
            "profiles": [{"schedulerName": namespace}],
            "delayCacheUntilActive": True,
            "leaderElection": election,
        }
        self._config.write_text(json.dumps(config))
        for _ in range(CANDIDATES):
            self._add_candidate()
        self._leader = self._leaders.get(timeout=60)[0]

    def close(self) -> None:
        self._stack.close()

    def _add_candidate(self) -> None:
        command: list[object] = ["kube-scheduler", "--config", self._config, "--secure-port=0"]
        process = self._stack.enter_context(running(command, "client-go", stderr=subprocess.PIPE))
        log: Iterable[str] = process.stderr or []
        if not any("attempting to acquire leader lease" in line for line in log):
            raise RuntimeError("kube-scheduler ended before it stood for election")

        def follow() -> None:
            if any("successfully acquired lease" in line for line in log):
                self._leaders.put((process, time.perf_counter()))

        threading.Thread(target=follow, daemon=True).start()

    def failover(self, stop: signal.Signals) -> float:
        """The milliseconds from a signal to the leader until another leads."""
        time.sleep(0.5 + random.uniform(0, self.timing.retry))
        stopped = time.perf_counter()
        self._leader.send_signal(stop)
        self._leader, acquired = self._leaders.get(timeout=60)
        self._add_candidate()
        return (acquired - stopped) * 1e3
