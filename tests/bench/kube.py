"""A cluster from tests/tools, and its API."""

import ctypes
import http.client
import json
import os
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from .programs import ROOT, output

T = TypeVar("T")
U = TypeVar("U")
Object = dict[str, Any]

CLUSTER, STAGE = ROOT / "tests/tools/cluster", ROOT / "tests/tools/stage"
ENDPOINT = "holdfast-endpoint"
CLONE_NEWNET = 0x40000000
KINDS = {
    "Namespace": "v1",
    "Node": "v1",
    "Pod": "v1",
    "ServiceAccount": "v1",
    "ConfigMap": "v1",
    "Deployment": "apps/v1",
    "Lease": "coordination.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "DistributedLock": "holdfast.dev/v1alpha1",
}


def path(kind: str, namespace: str = "", name: str = "") -> str:
    group = "/api/v1" if KINDS[kind] == "v1" else f"/apis/{KINDS[kind]}"
    return "/".join(filter(None, [group, namespace and f"namespaces/{namespace}", f"{kind.lower()}s", name]))


def each(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    with ThreadPoolExecutor(12) as threads:
        return list(threads.map(work, items))


class Api:
    """The administrator's view. Each thread has its own connection."""

    def __init__(self) -> None:
        self.folder = Path(output([CLUSTER, "directory"]).strip())
        self.server = output(["kubectl", "config", "view", "-o", "jsonpath={.clusters[0].cluster.server}"])
        self._token = (self.folder / "tokens.csv").read_text().split(",")[0]
        self._audit_log = Path(output([CLUSTER, "audit-log"]).strip())
        self._tls = ssl.create_default_context(cafile=self.folder / "ca.crt")
        self._local = threading.local()

    def _send(self, method: str, url: str, body: Object | None) -> http.client.HTTPResponse:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content}
        text = json.dumps(body).encode() if body else None
        try:
            connection: http.client.HTTPSConnection = self._local.connection
            connection.request(method, url, text, headers)
            return connection.getresponse()
        except (AttributeError, OSError):
            # This thread's first call, or the server has closed an idle connection.
            host = self.server.removeprefix("https://")
            connection = self._local.connection = http.client.HTTPSConnection(host, context=self._tls, timeout=120)
            connection.request(method, url, text, headers)
            return connection.getresponse()

    def call(self, method: str, url: str, body: Object | None = None) -> Object:
        response = self._send(method, url, body)
        reply: Object = json.load(response)
        if response.status >= 300:
            raise RuntimeError(f"{method} {url}: {reply['message']}")
        return reply

    def create(self, kind: str, namespace: str, name: str, metadata: Object | None = None, **fields: Any) -> Object:
        body = {"apiVersion": KINDS[kind], "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}
        return self.call("POST", path(kind, namespace), body)

    def items(self, kind: str, namespace: str = "") -> list[Object]:
        return list(self.call("GET", path(kind, namespace))["items"])

    def lock(self, namespace: str, name: str, app: str, mode: str, lease: str) -> None:
        spec = {"mode": mode, "leaseDuration": lease, "selector": {"matchLabels": {"app": app}}}
        self.create("DistributedLock", namespace, name, spec=spec)

    def namespace(self, name: str) -> None:
        """With an account `bench`, since nothing may be running that makes the default one."""
        self.create("Namespace", "", name)
        self.create("ServiceAccount", name, "bench")

    def token(self, namespace: str, **spec: Any) -> str:
        request = {"spec": {"expirationSeconds": 86400, **spec}}
        return str(self.call("POST", path("ServiceAccount", namespace, "bench/token"), request)["status"]["token"])

    def kubeconfig(self, namespace: str) -> Path:
        """Makes a namespace whose account may do anything. Its requests are audited and shaped as any pod's are."""
        self.namespace(namespace)
        subject = {"kind": "ServiceAccount", "namespace": namespace, "name": "bench"}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
        self.create("ClusterRoleBinding", "", f"bench-{namespace}", subjects=[subject], roleRef=role)
        cluster = {"server": self.server, "certificate-authority": str(self.folder / "ca.crt")}
        config = {
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": "bench", "user": {"token": self.token(namespace)}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "current-context": "bench",
        }
        file = self.folder / f"{namespace}.conf"
        file.write_text(json.dumps(config))
        return file

    @contextmanager
    def audit(self) -> Iterator[Counter[str]]:
        """Counts service accounts' requests during the block, by the namespace that they are about."""
        counts: Counter[str] = Counter()
        with open(self._audit_log, "rb") as log:
            log.seek(0, os.SEEK_END)
            yield counts
            lines = log.readlines()
        for event in (json.loads(line) for line in lines if line.startswith(b'{"kind"') and line.endswith(b"\n")):
            if event["verb"] != "watch" or event["stage"] == "ResponseStarted":
                counts[event.get("objectRef", {}).get("namespace", "")] += 1


def _join_network(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot join a network namespace")


@contextmanager
def cluster(*up: object) -> Iterator[Api]:
    """Runs `up`, and the block on the control-plane host, with all threads and programs that it starts."""
    name = os.environ.setdefault("HOLDFAST_CLUSTER", "holdfast-bench")
    os.environ.update(HOLDFAST_STAGE="local", KUBECONFIG=output([CLUSTER, "kubeconfig"]).strip())
    output([CLUSTER, "down"])
    with open("/proc/thread-self/ns/net") as home:
        try:
            output(list(up))
            with open(f"/run/netns/{name}-hub") as hub:
                _join_network(hub.fileno())
            yield Api()
        finally:
            _join_network(home.fileno())
            output([CLUSTER, "down"])
