"""Sees workers start and end, in pods or not, on one clock."""

import os
import select
import signal
import socket
import struct
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 90


@dataclass
class Worker:
    """A `bench-driver work`, which names itself LOCK/POD/NODE."""

    lock: str
    pod: str
    node: str
    pid: int
    started: float
    ended: float | None = None


class Workers:
    """It notices things only during its own calls, so wait with `pause` where a time matters."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(str(path))
        self._server.listen(1024)
        self._living: dict[socket.socket, Worker] = {}
        self.turns: dict[str, list[Worker]] = defaultdict(list)

    def close(self) -> None:
        for connection in [self._server, *self._living]:
            connection.close()
        self.path.unlink()

    def _look(self, timeout: float) -> None:
        ready = select.select([self._server, *self._living], [], [], max(timeout, 0))[0]
        if not ready:
            return
        now = time.perf_counter()
        # Ends first, and afresh, so that an end just before a start is not taken for an overlap.
        for connection in select.select(list(self._living), [], [], 0)[0]:
            self._living.pop(connection).ended = now
            connection.close()
        if self._server in ready:
            connection = self._server.accept()[0]
            pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            lock, pod, node = (connection.recv(256).decode() or "//").split("/")
            if lock and any(other.lock == lock for other in self._living.values()):
                raise AssertionError(f"two workers of {lock} ran at once")
            self._living[connection] = Worker(lock, pod, node, pid, now)
            self.turns[lock].append(self._living[connection])

    def pause(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        self._look(0)
        while (left := end - time.perf_counter()) > 0:
            self._look(left)

    def holder(self, lock: str) -> Worker:
        """The worker that runs now, or else the next to start."""
        self._look(0)
        turns = self.turns[lock]
        return turns[-1] if turns and turns[-1].ended is None else self.first_after(lock, time.perf_counter())

    def first_after(self, lock: str, moment: float) -> Worker:
        while not (later := [worker for worker in self.turns[lock] if worker.started > moment]):
            if time.perf_counter() > moment + PATIENCE:
                raise TimeoutError(f"no worker of {lock} started within {PATIENCE} s")
            self._look(1)
        return later[0]

    def failover(self, lock: str, pid: int) -> float:
        """Kills a process, and gives the milliseconds until the lock's next worker runs."""
        killed = time.perf_counter()
        os.kill(pid, signal.SIGKILL)
        return (self.first_after(lock, killed).started - killed) * 1e3
