"""Starts programs, and reads what they cost."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Command = list[object]

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ["HOLDFAST_TOOLS"])
OUTPUT = Path(os.environ["BENCH_OUTPUT"])
HOLDFAST = Path(os.environ["HOLDFAST_BIN"])
DRIVER = HOLDFAST.parent / "examples/bench-driver"
RUST_PEERS = OUTPUT / "release/bench-peers"
PYTHON = TOOLS / "python-bench/bin/python"


def output(command: Command, text: str | None = None) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, input=text, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout


@contextmanager
def running(command: Command, log: str, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """Its output is added to the log of that name."""
    with open(OUTPUT / f"{log}.log", "a") as file:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, **options}
        with subprocess.Popen([str(word) for word in command], text=True, **streams) as process:
            try:
                yield process
            finally:
                process.kill()


def until(what: str, check: Callable[[], T | None], limit: float = 180, every: float = 0.05) -> T:
    end = time.monotonic() + limit
    while not (found := check()):
        if time.monotonic() > end:
            raise TimeoutError(f"gave up waiting for {what}; the logs are in {OUTPUT}")
        time.sleep(every)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@dataclass
class Server:
    url: str
    pid: int


@contextmanager
def redis() -> Iterator[Server]:
    port = free_port()
    with running(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], "redis") as process:
        until("Redis", lambda: listens(port))
        yield Server(f"redis://127.0.0.1:{port}", process.pid)


@contextmanager
def etcd() -> Iterator[Server]:
    """One member with its data in memory, since Redis waits for no disk or replica either."""
    address, peer = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory(dir="/dev/shm") as data:
        command: Command = ["etcd", "--data-dir", data, "--listen-peer-urls", peer]
        command += [f"--{flag}-client-urls=http://{address}" for flag in ("listen", "advertise")]
        with running(command, "etcd") as process:
            output(["etcdctl", "--endpoints", address, "--command-timeout=60s", "get", "ready"])
            yield Server(address, process.pid)


@dataclass
class Load:
    """What the driver or a peer reports. Times are in milliseconds."""

    count: int
    seconds: float
    times: list[float]
    missed: int = 0

    @property
    def rate(self) -> float:
        return self.count / self.seconds


def load(command: Command) -> Load:
    return Load(**json.loads(output(command)))


def hold_command(holders: dict[str, list[str]], seconds: float, renew_every_ms: int | None = None) -> Command:
    """`holders` gives the locks to take from each Redis URL or pod volume."""
    plan = OUTPUT / "plan.json"
    plan.write_text(
        json.dumps({"holders": list(holders.items()), "seconds": seconds, "renew_every_ms": renew_every_ms})
    )
    return [DRIVER, "hold", plan]
