"""The resource that the locks protect. It refuses a write whose token is below one that it has seen."""

import os
import threading
from pathlib import Path

from .checker import is_fresh
from .records import Lock, Step


class Store:
    def __init__(self, folder: Path, locks: list[Lock]) -> None:
        self.locks = {lock.name: lock for lock in locks}
        self.latest: dict[str, Step] = {}
        self._first_used: dict[tuple[str, int], float] = {}
        os.mkfifo(folder / "store.pipe")
        # Also open for writing, or the pipe would end whenever no worker has it open.
        self._pipe = os.fdopen(os.open(folder / "store.pipe", os.O_RDWR))
        self._log = (folder / "store.log").open("w", buffering=1)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while (line := self._pipe.readline()) != "\n":
            step = Step.parse(line)
            accepted = self.locks[step.lock].permits > 1 or step.token >= self.latest.get(step.lock, step).token
            self._log.write(f"{'accepted' if accepted else 'refused'} {line}")
            if accepted:
                self._first_used.setdefault((step.lock, step.token), step.at)
                self.latest[step.lock] = step

    def stalled(self, since: float) -> list[str]:
        """The locks with no write under a grant that was made or renewed after `since`."""
        return [
            name
            for name, lock in self.locks.items()
            if not (step := self.latest.get(name))
            or not is_fresh(lock, self._first_used[name, step.token], step.at, since)
        ]

    def close(self) -> None:
        os.write(self._pipe.fileno(), b"\n")
        self._thread.join()
        self._pipe.close()
        self._log.close()
