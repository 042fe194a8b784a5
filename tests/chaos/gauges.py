"""What must stay flat, read from outside the operator."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .cluster import Failed, Pod
from .records import Sample
from .servers import Servers

SLOTS = 16384


def sample(operators: list[Pod], servers: Servers) -> Iterator[Sample]:
    now = time.time()
    for pod in operators:
        # Its pod may be listed as running when it has just died.
        with suppress(OSError, IndexError):
            process, source = Path(f"/proc/{pod.pids()[0]}"), f"{pod.name} {pod.restarts}"
            kib = int(re.findall(r"RssAnon:\s*(\d+)", (process / "status").read_text())[0])
            yield Sample(now, "operator MiB", source, round(kib / 1024, 1))
            sockets = sum(file.is_socket() for file in (process / "fd").iterdir())
            yield Sample(now, "operator sockets", source, sockets)
    with suppress(Failed):
        keys = servers.keys()
        # One marker for each slot, or one in all, is a fixed cost. Any more count.
        markers = sum(key.startswith("holdfast:marker") for key in keys)
        yield Sample(
            now, "Redis keys", "redis", len(keys) - min(markers, SLOTS if servers.topology == "cluster" else 1)
        )
