"""Every kind of fault. Each is a generator: it strikes, yields what it hit, and heals when it is resumed."""

import os
import signal
import subprocess
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

from . import workload
from .cluster import (
    API_SERVER,
    EVERYONE,
    NODES,
    Failed,
    Pod,
    between,
    directory,
    dropping,
    kubectl,
    pod_network,
    tool,
    until,
)
from .servers import HOSTS, Server, Servers

T = TypeVar("T")


class Missed(Exception):
    """There was nothing to hit. The fault is not counted."""


class Hit(NamedTuple):
    target: str
    frozen: str = ""


@dataclass
class Scene:
    """What a round's faults can aim at."""

    random: Random
    servers: Servers
    groups: list[workload.Group]
    workers: list[Pod]
    holders: Callable[[], set[str]]
    operators: list[Pod]
    reconciler: str
    # A replica that is never killed, nor its node, so that a leak has time to show.
    spared: Pod | None
    # Pods and nodes that this round has hit.
    taken: set[str] = field(default_factory=set)

    def pick(self, choices: list[T]) -> T:
        if not choices:
            raise Missed
        return self.random.choice(choices)

    def _take(self, pods: list[Pod], favourites: set[str]) -> Pod:
        free = [pod for pod in pods if not {pod.name, pod.node} & self.taken and pod.cgroup.exists()]
        favoured = [pod for pod in free if pod.name in favourites]
        pod = self.pick(favoured if favoured and self.random.random() < 0.8 else free)
        self.taken.add(pod.name)
        return pod

    def worker(self) -> Pod:
        """Most often a holder, and else a waiter."""
        return self._take(self.workers, self.holders())

    def operator(self, fatal: bool = False) -> Pod:
        return self._take([pod for pod in self.operators if not (fatal and pod == self.spared)], {self.reconciler})

    def node(self, fatal: bool = False) -> str:
        node = self.pick([node for node in NODES if not (fatal and self.spared and node == self.spared.node)])
        self.taken.add(node)
        return node

    def primary(self) -> Server:
        return self.pick(self.servers.in_role("master"))

    def supervisor(self) -> tuple[Pod, int]:
        """A pod's `holdfast run`, without its keeper or its command."""
        pod = self._take([pod for pod in self.workers if _supervisors(pod)], self.holders())
        return pod, self.pick(_supervisors(pod))


Strike = Generator[Hit, None, None]


@dataclass(frozen=True)
class Kind:
    name: str
    family: str
    strike: Callable[[Scene], Strike]
    lasts: bool
    topologies: tuple[str, ...]


KINDS: list[Kind] = []
REPLICATED = ("sentinel", "cluster")


def kind(
    family: str, lasts: bool = True, on: tuple[str, ...] = tuple(HOSTS)
) -> Callable[[Callable[[Scene], Strike]], None]:
    return lambda strike: KINDS.append(Kind(strike.__name__.replace("_", "-"), family, strike, lasts, on))


def _supervisors(pod: Pod) -> list[int]:
    with suppress(OSError):
        return [pid for pid in pod.pids() if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"holdfast\0run")]
    return []


def _signal(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


@contextmanager
def _stopped(pid: int) -> Iterator[None]:
    _signal(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(pid, signal.SIGCONT)


@contextmanager
def _frozen(pod: Pod) -> Iterator[None]:
    state = pod.cgroup / "freezer.state"
    state.write_text("FROZEN")
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            state.write_text("THAWED")


@contextmanager
def _by_tool(begin: str, end: str, target: str) -> Iterator[None]:
    tool(begin, target)
    try:
        yield
    finally:
        tool(end, target)


def _delete(pod: Pod, *options: str) -> None:
    kubectl("delete", "pod", "-n", pod.namespace, pod.name, "--wait=false", "--ignore-not-found", *options)


def _kill(pod: Pod) -> None:
    for pid in pod.pids():
        _signal(pid, signal.SIGKILL)
    # The kubelet's back-off doubles with each restart, and would soon be all that the run measures.
    if pod.restarts >= 1:
        _delete(pod)


@kind("pod", lasts=False)
def kill_pod(scene: Scene) -> Strike:
    _kill(pod := scene.worker())
    yield Hit(pod.name)


@kind("pod", lasts=False)
def delete_pod(scene: Scene) -> Strike:
    _delete(pod := scene.worker())
    yield Hit(pod.name)


@kind("pod", lasts=False)
def force_delete_pod(scene: Scene) -> Strike:
    _delete(pod := scene.worker(), "--force", "--grace-period=0")
    yield Hit(pod.name)


@kind("pod")
def freeze_pod(scene: Scene) -> Strike:
    with _frozen(pod := scene.worker()):
        yield Hit(pod.name, frozen=pod.name)


@kind("pod")
def cut_pod(scene: Scene) -> Strike:
    pod = scene.worker()
    with dropping(between([pod.ip], [EVERYONE]), pod.node):
        yield Hit(pod.name)


@kind("pod", lasts=False)
def kill_run(scene: Scene) -> Strike:
    pod, pid = scene.supervisor()
    _signal(pid, signal.SIGKILL)
    yield Hit(pod.name)


@kind("pod")
def freeze_run(scene: Scene) -> Strike:
    pod, pid = scene.supervisor()
    with _stopped(pid):
        yield Hit(pod.name)


@kind("pod", lasts=False)
def recreate_lock(scene: Scene) -> Strike:
    group = scene.pick([group for group in scene.groups if group.mode != "direct"])
    kubectl("delete", "distributedlock", "-n", workload.NAMESPACE, group.name)
    workload.create([workload.resource(group)])
    yield Hit(group.name)


@kind("node")
def crash_node(scene: Scene) -> Strike:
    node = scene.node(fatal=True)
    with _by_tool("crash", "boot", node[1:]):
        yield Hit(node)


@kind("node")
def freeze_node(scene: Scene) -> Strike:
    with _by_tool("pause", "resume", node := scene.node()):
        yield Hit(node, frozen=node)


@kind("node")
def cut_node(scene: Scene) -> Strike:
    node = scene.node()
    with _by_tool("cut", "heal", node[1:]):
        yield Hit(node)


@kind("operator", lasts=False)
def kill_operator(scene: Scene) -> Strike:
    _kill(pod := scene.operator(fatal=True))
    yield Hit(pod.name)


@kind("operator", lasts=False)
def delete_operator(scene: Scene) -> Strike:
    _delete(pod := scene.operator(fatal=True))
    yield Hit(pod.name)


@kind("operator")
def freeze_operator(scene: Scene) -> Strike:
    with _frozen(pod := scene.operator()):
        yield Hit(pod.name)


def _cut_operator(scene: Scene, peers: list[str]) -> Strike:
    pod = scene.operator()
    with dropping(between([pod.ip], peers), pod.node):
        yield Hit(pod.name)


@kind("operator")
def cut_operator(scene: Scene) -> Strike:
    return _cut_operator(scene, [EVERYONE])


@kind("operator")
def cut_operator_from_api(scene: Scene) -> Strike:
    return _cut_operator(scene, [API_SERVER])


@kind("operator")
def cut_operator_from_redis(scene: Scene) -> Strike:
    return _cut_operator(scene, scene.servers.ips)


def _freeze_daemon(name: str) -> Strike:
    with _by_tool("pause", "resume", name):
        yield Hit(name)


def _kill_daemon(name: str) -> Strike:
    pid_file = directory() / "pid" / name
    pid = int(pid_file.read_text())
    command = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    if Path(command[0]).name != name:
        raise Failed(f"process {pid} is not {name}")
    os.kill(pid, signal.SIGKILL)
    try:
        yield Hit(name)
    finally:
        with (directory() / "log" / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        pid_file.write_text(f"{process.pid}\n")
        until("the API server", lambda: kubectl("get", "--raw", "/readyz"), pause=1)


@kind("control plane")
def freeze_api_server(_: Scene) -> Strike:
    return _freeze_daemon("kube-apiserver")


@kind("control plane")
def kill_api_server(_: Scene) -> Strike:
    return _kill_daemon("kube-apiserver")


@kind("control plane")
def freeze_etcd(_: Scene) -> Strike:
    return _freeze_daemon("etcd")


@kind("control plane")
def kill_etcd(_: Scene) -> Strike:
    return _kill_daemon("etcd")


@kind("control plane")
def cut_api_server(_: Scene) -> Strike:
    with dropping(between([API_SERVER], [f"10.77.0.1{node[1:]}" for node in NODES] + list(map(pod_network, NODES)))):
        yield Hit("kube-apiserver")


@contextmanager
def _dead(server: Server) -> Iterator[None]:
    server.kill()
    try:
        yield
    finally:
        server.start()


@kind("redis")
def kill_redis(scene: Scene) -> Strike:
    """It comes back empty."""
    with _dead(server := scene.primary()):
        (server.folder / "dump.rdb").unlink(missing_ok=True)
        yield Hit(server.name)


@kind("redis")
def roll_back_redis(scene: Scene) -> Strike:
    """It restarts from a snapshot as old as the fault is long."""
    server = scene.primary()
    server.ask("SAVE")
    yield Hit(server.name)
    server.kill()
    server.start()


@kind("redis", lasts=False)
def flush_redis(scene: Scene) -> Strike:
    (server := scene.primary()).ask("FLUSHALL")
    yield Hit(server.name)


@kind("redis")
def evict_keys(scene: Scene) -> Strike:
    """Redis is full: it evicts every key with a TTL, and refuses writes."""
    server = scene.primary()
    server.ask("CONFIG", "SET", "maxmemory-policy", "volatile-random", "maxmemory", "1")
    yield Hit(server.name)
    server.ask("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "0")


@kind("redis", lasts=False)
def drop_scripts_and_clients(scene: Scene) -> Strike:
    server = scene.primary()
    server.ask("SCRIPT", "FLUSH")
    for clients in ("normal", "pubsub"):
        server.ask("CLIENT", "KILL", "TYPE", clients)
    yield Hit(server.name)


@kind("redis")
def freeze_redis(scene: Scene) -> Strike:
    server = scene.primary()
    with _stopped(server.process.pid):
        yield Hit(server.name)


@kind("redis")
def cut_redis(scene: Scene) -> Strike:
    server = scene.primary()
    with dropping(between([server.ip], [EVERYONE])):
        yield Hit(server.name)


@kind("redis")
def lose_replies(scene: Scene) -> Strike:
    server = scene.primary()
    with dropping([([server.ip], list(map(pod_network, NODES)))]):
        yield Hit(server.name)


@kind("redis", on=REPLICATED)
def isolate_primary(scene: Scene) -> Strike:
    """It is replaced, while every client still reaches it."""
    server = scene.primary()
    with dropping(between([server.ip], [ip for ip in scene.servers.ips if ip != server.ip])):
        yield Hit(server.name)


@kind("redis", on=REPLICATED)
def split_brain(scene: Scene) -> Strike:
    """One node's pods reach only the old primary's host, and the other pods only the rest."""
    server, node = scene.primary(), scene.pick(NODES)
    rest = [ip for ip in scene.servers.ips if ip != server.ip]
    majority = rest + [pod_network(other) for other in NODES if other != node]
    with dropping(between([server.ip], majority) + between([pod_network(node)], rest)):
        yield Hit(f"{server.name} with {node}")


@kind("redis", lasts=False, on=REPLICATED)
def fail_over(scene: Scene) -> Strike:
    sentinels = scene.servers.sentinels
    server = scene.pick(sentinels or scene.servers.in_role("slave"))
    try:
        server.ask(*(["SENTINEL", "FAILOVER", "primary"] if sentinels else ["CLUSTER", "FAILOVER"]))
    except Failed as refusal:
        raise Missed from refusal
    yield Hit(server.name)


@kind("sentinel", on=("sentinel",))
def kill_sentinel(scene: Scene) -> Strike:
    with _dead(server := scene.pick(scene.servers.sentinels)):
        yield Hit(server.name)


@kind("sentinel", on=("sentinel",))
def freeze_sentinel(scene: Scene) -> Strike:
    server = scene.pick(scene.servers.sentinels)
    with _stopped(server.process.pid):
        yield Hit(server.name)
