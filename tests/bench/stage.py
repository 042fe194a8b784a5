"""The chart on three real nodes, with workers in real pods."""

import shutil
import signal
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager

from .client_go import TIMINGS, Election, Timing
from .figures import Effort, Figure
from .kube import ENDPOINT, STAGE, Api, Object, cluster, path
from .programs import DRIVER, until
from .workers import Workers


class Stage:
    def __init__(self, api: Api, effort: Effort, workers: Workers, threads: ThreadPoolExecutor) -> None:
        self.api, self.effort, self.workers, self._threads = api, effort, workers, threads
        self._client_go: dict[signal.Signals, list[Future[Figure]]] = {}

    def start_client_go(self, stop: signal.Signals) -> None:
        """Its failovers are mostly waiting, so they can share the time of a row that is too."""
        if stop not in self._client_go:
            self._client_go[stop] = [self._threads.submit(self._failovers, timing, stop) for timing in TIMINGS]

    def client_go(self, stop: signal.Signals) -> list[Figure]:
        self.start_client_go(stop)
        return [figure.result() for figure in self._client_go[stop]]

    def _failovers(self, timing: Timing, stop: signal.Signals) -> Figure:
        samples = self.effort.samples(7 if timing.lease > 10 and stop == signal.SIGKILL else 25)
        with closing(Election(self.api, f"{stop.name.lower()}-{timing.lease}", timing)) as election:
            return Figure.of_times(timing.name, "peer", [election.failover(stop) for _ in range(samples)])

    def deploy(self, name: str, mode: str, lease: str, pods: int, restart_run: bool = False) -> None:
        """A namespace, a lock and a Deployment of this name, spread over the two worker nodes."""
        self.api.namespace(name)
        self.api.lock(name, name, name, mode, lease)
        template = {"metadata": {"labels": {"app": name}}, "spec": self._pod(name, mode, restart_run)}
        spec = {"replicas": pods, "selector": {"matchLabels": {"app": name}}, "template": template}
        self.api.create("Deployment", name, name, spec=spec)

    def await_pods(self, name: str) -> None:
        def ready() -> bool:
            self.workers.pause(0.2)
            deployment = self.api.call("GET", path("Deployment", name, name))
            return bool(deployment["status"].get("readyReplicas") == deployment["spec"]["replicas"])

        until(f"the pods of {name}", ready, limit=400, every=0)
        self.workers.holder(name)

    def remove(self, name: str) -> None:
        self.api.call("DELETE", path("Deployment", name, name))
        until(f"the end of {name}", lambda: not self.api.items("Pod", name), every=0.3)

    def _pod(self, lock: str, mode: str, restart_run: bool) -> Object:
        def field(name: str, source: str) -> Object:
            return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": source}}}

        if mode == "Elect":
            source = ["--grant-file", "/var/run/holdfast/grant"]
            annotation = {"fieldPath": f"metadata.annotations['grant.holdfast.dev/{lock}']"}
            volume: Object = {"downwardAPI": {"items": [{"path": "grant", "fieldRef": annotation}]}}
        else:
            source = [lock]
            token = {"audience": "holdfast", "path": "token", "expirationSeconds": 86400}
            volume = {"projected": {"sources": [{"serviceAccountToken": token}, {"configMap": {"name": ENDPOINT}}]}}
        command = ["holdfast", "run", *source, "--", "/bench/driver", "work", "/bench/socket", f"{lock}/$(POD)/$(NODE)"]
        # The kubelet would restart it too, but after ever longer pauses.
        loop = ["sh", "-c", 'while :; do "$@"; sleep 0.01; done', "sh"] if restart_run else []
        container = {
            "name": "worker",
            "image": "localhost/holdfast:dev",
            "command": loop + command,
            "env": [
                field("POD", "metadata.name"),
                field("NODE", "spec.nodeName"),
                {"name": "HOLDFAST_CONTAINER", "value": "worker"},
            ],
            "volumeMounts": [
                {"name": "lock", "mountPath": "/var/run/holdfast"},
                {"name": "bench", "mountPath": "/bench"},
            ],
        }
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
        return {
            "containers": [container],
            "volumes": [
                {"name": "lock", **volume},
                {"name": "bench", "hostPath": {"path": str(self.workers.path.parent)}},
            ],
            "serviceAccountName": "bench",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1 if restart_run else 30,
            "nodeSelector": {"holdfast.test/role": "worker"},
            "topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": {"app": lock}}}],
        }


@contextmanager
def stage(effort: Effort) -> Iterator[Stage]:
    with cluster(STAGE, "up") as api:
        shared = api.folder / "bench"
        shared.mkdir()
        shutil.copy(DRIVER, shared / "driver")
        with closing(Workers(shared / "socket")) as workers, ThreadPoolExecutor(2 * len(TIMINGS)) as threads:
            yield Stage(api, effort, workers, threads)
