"""The local cluster, as seen from its control-plane host."""

import itertools
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NODES = ["n1", "n2", "n3"]
API_SERVER = "10.77.0.1"
EVERYONE = "0.0.0.0/0"
_tables = itertools.count()


class Failed(Exception):
    """A command of the harness failed."""


def run(*words: str | Path, stdin: str = "", timeout: float = 180) -> str:
    command = " ".join(map(str, words))
    try:
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        raise Failed(f"{command}: no end after {timeout} s") from None
    if done.returncode:
        raise Failed(f"{command}: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


def tool(*words: str, stdin: str = "") -> str:
    return run(ROOT / "tests/tools/cluster", *words, stdin=stdin)


def kubectl(*words: str, stdin: str = "") -> str:
    return run("kubectl", "--request-timeout=20s", *words, stdin=stdin)


@cache
def directory() -> Path:
    return Path(tool("directory").strip())


def until(what: str, condition: Callable[[], object], pause: float = 0.1) -> None:
    end, trouble = time.monotonic() + 120, ""
    while time.monotonic() < end:
        try:
            if condition():
                return
        except Failed as error:
            trouble = f" ({error})"
        time.sleep(pause)
    raise Failed(f"gave up waiting for {what}{trouble}")


def pod_network(node: str) -> str:
    return f"10.78.{node[1:]}.0/24"


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    node: str
    ip: str
    container: str
    restarts: int

    @property
    def cgroup(self) -> Path:
        groups = (directory() / self.node / "cgroups").read_text().split()
        return Path(next(group for group in groups if "/freezer/" in group), "k8s.io", self.container)

    def pids(self) -> list[int]:
        """Those in the container's cgroup, and so no process outside this cluster."""
        return [int(pid) for pid in (self.cgroup / "cgroup.procs").read_text().split()]


def running_pods(namespace: str, selector: str) -> list[Pod]:
    pods = []
    for pod in json.loads(kubectl("get", "pods", "-n", namespace, "-l", selector, "-o", "json"))["items"]:
        for status in pod["status"].get("containerStatuses", []):
            if "running" in status["state"] and "podIP" in pod["status"] and "deletionTimestamp" not in pod["metadata"]:
                place = pod["metadata"]["name"], pod["spec"]["nodeName"], pod["status"]["podIP"]
                pods.append(Pod(namespace, *place, status["containerID"].split("//")[1], status["restartCount"]))
    return pods


def operators() -> list[Pod]:
    return running_pods("holdfast", "app.kubernetes.io/component=operator")


@contextmanager
def dropping(flows: list[tuple[list[str], list[str]]], node: str | None = None) -> Iterator[None]:
    """Silently drops packets from each first list of addresses to the second: those of a node's pods, or the hub's."""
    table = f"ip chaos{os.getpid()}_{next(_tables)}"
    rules = "".join(f"ip saddr {{ {', '.join(a)} }} ip daddr {{ {', '.join(b)} }} drop\n" for a, b in flows)
    hooks = ["forward"] if node else ["input", "output"]
    chains = "".join(f"chain on_{hook} {{\ntype filter hook {hook} priority -10\n{rules}}}\n" for hook in hooks)

    def nft(script: str) -> None:
        if node:
            tool("exec", node[1:], "nft", "-f", "-", stdin=script)
        else:
            run("nft", "-f", "-", stdin=script)

    nft(f"table {table} {{\n{chains}}}\n")
    try:
        yield
    finally:
        nft(f"delete table {table}\n")


def between(a: list[str], b: list[str]) -> list[tuple[list[str], list[str]]]:
    return [(a, b), (b, a)]
