"""The speed of the Request API, and of renewals by every route."""

from collections.abc import Iterator

from ..figures import Effort, Figure, Role, Table, show
from ..outside import NAMESPACE, outside
from ..programs import DRIVER, Command, cpu_seconds, hold_command, load

# Asks for far more renewals than can be made.
EAGER_MS = 10


def rate(who: str, role: Role, command: Command, servers: dict[str, int]) -> Figure:
    before = {name: cpu_seconds(pid) for name, pid in servers.items()}
    done = load(command)
    if done.missed:
        raise AssertionError(f"{who} missed {done.missed} renewals")
    micros = {name: (cpu_seconds(pid) - before[name]) / done.count * 1e6 for name, pid in servers.items()}
    note = " and ".join(f"{show(cost)} µs of {name} CPU" for name, cost in micros.items()) + " each"
    return Figure(who, role, done.rate, "/s", note=note)


def renewals(effort: Effort) -> Iterator[Table]:
    seconds = effort.samples(5)
    with outside() as site, site.operator() as operator:
        in_redis = {"Redis's": site.redis.pid}
        names = [f"library-{index}" for index in range(4000)]
        library = rate("Holdfast", "holdfast", hold_command({site.redis.url: names}, seconds, EAGER_MS), in_redis)
        floor = rate("a bare script, pipelined", "floor", [DRIVER, "floor-renew", site.redis.url, seconds], in_redis)

        site.api.lock(NAMESPACE, "stock", "stock", "Request", "30s")
        volumes = site.volumes([site.pod(f"stock-{index}", "stock", "node") for index in range(4)])
        handoff = load([DRIVER, "holdfast", volumes[0], "handoff", "stock", effort.samples(10), 2, 2])
        items = {str(volume): [f"stock/{volume.name}-{index}" for index in range(250)] for volume in volumes}
        servers = {"the operator's": operator.pid, **in_redis}
        replica = rate("Holdfast", "holdfast", hold_command(items, seconds, EAGER_MS), servers)

        servers = {"the API server's": int((site.api.folder / "pid/kube-apiserver").read_text())}
        leases = rate("Lease updates", "peer", [DRIVER, "leases", NAMESPACE, seconds], servers)
    ours = Figure.of_times("Holdfast", "holdfast", handoff.times)
    yield Table("Release to next grant (through the operator)", [ours], {"median 1 ms": ours.value <= 1})
    yield Table("Renewals (library)", [library, leases, floor], {"100,000/s": library.value >= 100_000}, True)
    yield Table("Renewals (through one replica)", [replica, leases], {"10,000/s": replica.value >= 10_000}, True)
