"""One operator process beside a real API server with no nodes. The benchmark writes what kubelets would."""

import itertools
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from .kube import CLUSTER, ENDPOINT, Api, Object, cluster, each, path
from .programs import HOLDFAST, Command, Server, free_port, output, redis, running, until

NAMESPACE = "work"
HEARTBEAT = 10.2


def stamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@dataclass
class Operator:
    pid: int
    start_up: float


class Outside:
    def __init__(self, api: Api, store: Server) -> None:
        self.api, self.redis = api, store
        self.kubeconfig = api.kubeconfig("holdfast")
        self._ports = free_port(), free_port()
        api.namespace(NAMESPACE)

    @contextmanager
    def operator(self) -> Iterator[Operator]:
        https, http = self._ports
        command: Command = ["env", f"KUBECONFIG={self.kubeconfig}", "POD_NAME=bench", HOLDFAST, "operator"]
        command += ["--namespace=holdfast", f"--redis={self.redis.url}", "--trust-new-redis"]
        command += [f"--https=127.0.0.1:{https}", f"--http=127.0.0.1:{http}", f"--url=https://localhost:{https}"]
        began = time.perf_counter()
        with running(command, "operator") as process:
            until("the operator", self._is_ready, every=0.01)
            yield Operator(process.pid, time.perf_counter() - began)
            process.terminate()
            process.wait(60)

    def page(self, name: str) -> str:
        """One of the operator's own, such as `metrics`."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self._ports[1]}/{name}", timeout=5) as reply:
            return str(reply.read().decode())

    def _is_ready(self) -> bool:
        try:
            self.page("readyz")
        except OSError:
            return False
        return True

    def pod(self, name: str, app: str, node: str, namespace: str = NAMESPACE) -> Object:
        """With the labels, settings and status of a typical Deployment's pod."""
        labels = {"app": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": "7d9f5c6b84"}
        container = {
            "name": "worker",
            "image": "localhost/worker:1.0.0",
            "env": [{"name": f"SETTING_{index}", "value": f"value-{index}"} for index in range(8)],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        }
        spec = {"nodeName": node, "serviceAccountName": "bench", "containers": [container]}
        pod = self.api.create("Pod", namespace, name, {"labels": labels}, spec=spec)
        state = {"name": "worker", "ready": True, "started": True, "state": {"running": {"startedAt": stamp()}}}
        kinds = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
        pod["status"].update(
            phase="Running",
            conditions=[{"type": kind, "status": "True", "lastTransitionTime": stamp()} for kind in kinds],
            containerStatuses=[{**state, "restartCount": 0, "image": container["image"], "imageID": "0" * 64}],
        )
        return self.api.call("PUT", path("Pod", namespace, f"{name}/status"), pod)

    def volumes(self, pods: list[Object]) -> list[Path]:
        """What the kubelet would mount into each of these pods for Request mode."""

        def endpoint() -> Object | None:
            maps = self.api.items("ConfigMap", NAMESPACE)
            return next((it["data"] for it in maps if it["metadata"]["name"] == ENDPOINT), None)

        files = until("the operator's endpoint", endpoint)

        def mount(pod: Object) -> Path:
            name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
            bound = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}
            token = self.api.token(NAMESPACE, audiences=["holdfast"], boundObjectRef=bound)
            folder = self.api.folder / "volumes" / str(name)
            folder.mkdir(parents=True, exist_ok=True)
            for file, text in {**files, "token": token}.items():
                (folder / file).write_text(text)
            return folder

        return each(mount, pods)

    @contextmanager
    def heartbeats(self, nodes: list[str]) -> Iterator[None]:
        """Renews each node's Lease as its kubelet would, spread evenly over the period."""
        each(lambda node: self.api.create("Lease", "kube-node-lease", node, spec={"renewTime": stamp()}), nodes)
        over, began = threading.Event(), time.monotonic()

        def beat() -> None:
            # No kubelet waits for another's reply.
            with ThreadPoolExecutor(len(nodes)) as kubelets:
                for turn, node in enumerate(itertools.cycle(nodes)):
                    if over.wait(began + turn * HEARTBEAT / len(nodes) - time.monotonic()):
                        return
                    renewal = {"spec": {"renewTime": stamp()}}
                    kubelets.submit(self.api.call, "PATCH", path("Lease", "kube-node-lease", node), renewal)

        thread = threading.Thread(target=beat)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


@contextmanager
def outside() -> Iterator[Outside]:
    with cluster(CLUSTER, "up", 0) as api, redis() as store:
        # They would delete the pods of nodes that do not exist, and take their share of the cores.
        for program in ("kube-controller-manager", "kube-scheduler", "coredns"):
            output([CLUSTER, "pause", program])
        output(["kubectl", "create", "-f", "-"], output([HOLDFAST, "crd"]))
        output(["kubectl", "wait", "--for=condition=Established", "crd/distributedlocks.holdfast.dev"])
        yield Outside(api, store)
