"""The locks of the run, and the pods that contend for them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cluster import ROOT, kubectl, run
from .records import Lock

NAMESPACE = "chaos"
SHARED_KEY = "shared/mixed"
ELECT_LEASE = 15


@dataclass(frozen=True)
class Group:
    """Pods that contend alike. `mode` is how they learn of a grant, and `work` a function in worker.sh."""

    name: str
    lock: str
    mode: str
    work: str
    replicas: int
    lease: int
    permits: int = 1

    @property
    def elected(self) -> bool:
        return self.mode in ("annotation", "grant-file")


GROUPS = [
    Group("elect", "elect", "annotation", "annotation", 3, ELECT_LEASE),
    Group("elect-run", "elect-run", "grant-file", "stubborn", 2, ELECT_LEASE),
    Group("request", "request", "request", "stubborn", 2, 5),
    Group("request-busy", "request-busy", "request", "brief", 2, 2),
    Group("permits", "permits", "request", "brief", 3, 3, permits=2),
    Group("direct", "direct", "direct", "stubborn", 2, 5),
    Group("direct-busy", "direct-busy", "direct", "brief", 2, 2),
    Group("mixed-elect", "mixed", "annotation", "annotation", 1, ELECT_LEASE),
    Group("mixed-request", "mixed", "request", "brief", 1, 3),
    Group("mixed-direct", "mixed", "direct", "brief", 1, 3),
]


def locks(groups: list[Group]) -> list[Lock]:
    longest_last = sorted(groups, key=lambda group: group.lease)
    found = {group.lock: Lock(group.lock, group.lease, group.permits) for group in longest_last}
    return [found[name] for name in dict.fromkeys(group.lock for group in groups)]


def resource(group: Group) -> dict[str, Any]:
    spec: dict[str, Any] = {
        "selector": {"matchLabels": {"group": group.name}},
        "mode": "Elect" if group.elected else "Request",
        "leaseDuration": f"{group.lease}s",
    }
    if group.permits > 1:
        spec["permits"] = group.permits
    if group.lock == "mixed":
        spec["key"] = SHARED_KEY
        if group.elected:
            spec["maxHoldDuration"] = f"{ELECT_LEASE}s"
    metadata = {"name": group.name, "namespace": NAMESPACE}
    return {"apiVersion": "holdfast.dev/v1alpha1", "kind": "DistributedLock", "metadata": metadata, "spec": spec}


def _command(group: Group, url: str) -> list[str]:
    worker = ["sh", "/records/worker.sh"]
    if group.mode == "annotation":
        return [*worker, group.work]
    if group.mode == "grant-file":
        source = ["--grant-file", "/etc/grant/grant"]
    elif group.mode == "request":
        source = [group.name]
    else:
        # The least wait that is safe: the longest lease that anyone has on the key.
        wait = max(other.lease for other in GROUPS if other.lock == group.lock)
        source = [SHARED_KEY, "--shared-counter"] if group.lock == "mixed" else [group.lock]
        source += ["--redis", url, "--lease", f"{group.lease}s", "--recovery-wait", f"{wait}s"]
    return [*worker, "again", "holdfast", "run", *source, "--", *worker, group.work]


def _deployment(group: Group, url: str, records: Path) -> dict[str, Any]:
    volumes: dict[str, dict[str, Any]] = {"/records": {"name": "records", "hostPath": {"path": str(records)}}}
    if group.elected:
        field = {"fieldPath": f"metadata.annotations['grant.holdfast.dev/{group.name}']"}
        volumes["/etc/grant"] = {"name": "grant", "downwardAPI": {"items": [{"path": "grant", "fieldRef": field}]}}
    if group.mode == "request":
        token = {"audience": "holdfast", "path": "token", "expirationSeconds": 86400}
        sources = [{"serviceAccountToken": token}, {"configMap": {"name": "holdfast-endpoint"}}]
        volumes["/var/run/holdfast"] = {"name": "holdfast", "projected": {"sources": sources}}
    values = {"LOCK": group.lock, "MODE": group.mode, "HOLDFAST_CONTAINER": "worker"}
    fields = {"POD_NAME": "metadata.name", "NODE_NAME": "spec.nodeName"}
    env: list[dict[str, Any]] = [{"name": name, "value": value} for name, value in values.items()]
    env += [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()]
    container = {
        "name": "worker",
        "image": "localhost/holdfast:dev",
        "imagePullPolicy": "Never",
        "command": _command(group, url),
        "env": env,
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
    }
    selector = {"matchLabels": {"group": group.name}}
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    pod = {
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 3,
        "topologySpreadConstraints": [spread | {"labelSelector": selector}],
        "containers": [container],
        "volumes": list(volumes.values()),
    }
    template = {"metadata": {"labels": {"group": group.name}}, "spec": pod}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": group.name, "namespace": NAMESPACE},
        "spec": {"replicas": group.replicas, "selector": selector, "template": template},
    }


def create(objects: list[dict[str, Any]]) -> None:
    kubectl("create", "--validate=false", "-f", "-", stdin="".join(map(json.dumps, objects)))


def point_operator_at(url: str) -> None:
    """With the chart's defaults, and not the test cluster's: it trusts no new Redis, and runs on any node."""
    values = {
        "image": {"repository": "localhost/holdfast", "tag": "dev", "pullPolicy": "Never"},
        "redis": {"url": url},
        "allowedKeys": {NAMESPACE: ["shared/"]},
        "recoveryWait": f"{ELECT_LEASE}s",
    }
    chart = ROOT / "charts/holdfast"
    run("helm", "upgrade", "holdfast", chart, "-n", "holdfast", "--reset-values", "-f", "-", stdin=json.dumps(values))
    # An operator that still used the other Redis would grant the same locks.
    run("kubectl", "rollout", "status", "deployment/holdfast", "-n", "holdfast", "--timeout=2m")


def start(groups: list[Group], url: str, records: Path) -> None:
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    resources = [resource(group) for group in groups if group.mode != "direct"]
    create([namespace, *resources, *(_deployment(group, url, records) for group in groups)])
