"""The library beside other lock clients, on one Redis."""

import statistics
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..figures import Effort, Figure, Role, Table, percentile, show
from ..programs import DRIVER, PYTHON, ROOT, RUST_PEERS, TOOLS, Command, Load, Server, cpu_seconds, etcd, load, redis

# The pollers' pauses, in milliseconds: the shortest, a middle one and the default. Each row keeps the best.
RSLOCK_RETRIES = (1, 10, 200)
REDIS_PY_RETRIES = (0, 10, 100)


@dataclass
class Entrant:
    name: str
    role: Role
    command: Command
    setting: str = ""
    rounds: list[Load] = field(default_factory=list)
    server_cpu: float = 0

    @property
    def times(self) -> list[float]:
        return [time for each in self.rounds for time in each.times]

    def rate(self) -> Figure:
        cost = self.server_cpu / sum(each.count for each in self.rounds) * 1e6
        note = "; ".join(filter(None, [self.setting, f"{show(cost)} µs of Redis's CPU each"]))
        rate = statistics.median(each.rate for each in self.rounds)
        return Figure(self.name, self.role, rate, "/s", samples=len(self.rounds), note=note)


def describe(retry: int) -> str:
    # rslock pauses for a random number of whole milliseconds below its setting.
    return "polling with no pause" if retry <= 1 else f"retry set to {retry} ms"


def entrants(server: Server, tuned: bool) -> list[Entrant]:
    """Holdfast first. Unless `tuned`, nobody waits, so one setting of each peer is enough."""
    peers, settings = ROOT / "tests/bench/peers", None if tuned else 1
    node: Command = ["env", f"NODE_PATH={TOOLS}/node/node_modules", "node", "--no-warnings", peers / "load.js"]
    pollers: list[tuple[str, Command, tuple[int, ...]]] = [
        ("rslock", [RUST_PEERS, "rslock"], RSLOCK_RETRIES),
        ("redis-py", [PYTHON, peers / "load.py"], REDIS_PY_RETRIES),
    ]
    return [
        Entrant("Holdfast", "holdfast", [DRIVER, "holdfast", server.url]),
        *(
            Entrant(name, "peer", [*command, server.url, retry], describe(retry) if tuned else "")
            for name, command, retries in pollers
            for retry in retries[:settings]
        ),
        Entrant("node-redisson", "peer", [*node, server.url]),
    ]


def race(server: Server, all_: list[Entrant], rounds: int, kind: str, tasks: int, clients: int) -> None:
    """Rounds of a second, taken in turn, so that a slow spell of the machine falls on all alike."""
    for _ in range(rounds):
        for entrant in all_:
            before = cpu_seconds(server.pid)
            entrant.rounds.append(load([*entrant.command, kind, uuid.uuid4().hex[:8], 1, tasks, clients]))
            entrant.server_cpu += cpu_seconds(server.pid) - before


def best_of_each(ranked: list[Entrant]) -> list[Entrant]:
    return [entrant for at, entrant in enumerate(ranked) if all(it.name != entrant.name for it in ranked[:at])]


def handoff(effort: Effort) -> Iterator[Table]:
    with redis() as server, etcd() as member:
        ours, *peers = entrants(server, tuned=True)
        peers = [*best_of_each(peers), Entrant("etcd", "peer", [RUST_PEERS, "etcd", member.url], "its lock service")]
        peers.append(Entrant("two bare scripts", "floor", [DRIVER, "floor", server.url]))
        race(server, [ours, *peers], effort.samples(6), "handoff", tasks=2, clients=2)
    figures = [Figure.of_times(it.name, it.role, it.times, it.setting) for it in [ours, *peers]]
    yield Table("Release to next grant (library)", figures, {"median 0.4 ms": figures[0].value <= 0.4})


def pairs(effort: Effort, tasks: int) -> list[Figure]:
    with redis() as server:
        all_ = [*entrants(server, tuned=False), Entrant("two bare scripts", "floor", [DRIVER, "floor", server.url])]
        race(server, all_, effort.samples(5), "separate", tasks, clients=1)
    return [entrant.rate() for entrant in all_]


def one_client(effort: Effort) -> Iterator[Table]:
    figures = pairs(effort, tasks=1)
    met = figures[0].value >= 0.7 * figures[-1].value
    yield Table("Lock and unlock, one client", figures, {"70% of two bare scripts": met}, more_is_better=True)


def separate_keys(effort: Effort) -> Iterator[Table]:
    figures = pairs(effort, tasks=64)
    met = all(figures[0].value >= 2 * figure.value for figure in figures if figure.role == "peer")
    yield Table("Lock and unlock, 64 tasks on separate keys", figures, {"2x the best peer": met}, more_is_better=True)


def contention(effort: Effort) -> Iterator[Table]:
    for clients, shape in [(64, "a client each"), (1, "sharing a client")]:
        with redis() as server:
            ours, *peers = entrants(server, tuned=True)
            race(server, [ours, *peers], 1, "contend", tasks=64, clients=clients)
            peers = best_of_each(sorted(peers, key=lambda peer: -peer.rounds[0].count))
            race(server, [ours, *peers], effort.samples(3) - 1, "contend", tasks=64, clients=clients)
        for entrant in [ours, *peers]:
            for each in entrant.rounds:
                # A waiter that sleeps past the end of its round does not count against its library's rate.
                each.seconds = 1
        peers.sort(key=lambda peer: -peer.rate().value)
        rates = [entrant.rate() for entrant in [ours, *peers]]
        target = {"2x the best peer": rates[0].value >= 2 * rates[1].value}
        yield Table(f"Hand-overs among 64 contenders, {shape}", rates, target, more_is_better=True)
        waits = [p99_wait(entrant) for entrant in [ours, *peers]]
        target = {f"a tenth of {peers[0].name}'s": waits[0].value <= waits[1].value / 10}
        yield Table(f"p99 wait among 64 contenders, {shape}", waits, target)


def p99_wait(entrant: Entrant) -> Figure:
    times = entrant.times
    note = f"median {show(statistics.median(times))} ms, longest {show(max(times))} ms"
    return Figure(entrant.name, entrant.role, percentile(times, 0.99), "ms", samples=len(times), note=note)
