"""One run: start Redis and the workers, then strike round after round, and wait for work to resume after each."""

import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

from . import gauges, records, workload
from .checker import PATIENCE
from .cluster import Pod, directory, kubectl, operators, running_pods, until
from .faults import Hit, Missed, Scene, Strike
from .records import Fault, Setting
from .schedule import Planned, rounds
from .servers import Servers
from .store import Store

# After this share of the run, one replica of the operator is no longer killed.
SPARE_AFTER = 0.25


class Run:
    def __init__(self, topology: str, seed: int, cleanup: ExitStack) -> None:
        self.topology, self.seed = topology, seed
        self.groups = workload.GROUPS
        self.began = time.time()
        self.spared: Pod | None = None
        # Every node sees this folder, which goes with the cluster.
        self.folder = directory() / "chaos"
        for part in ("steps", "logs"):
            (self.folder / part).mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("worker.sh"), self.folder)
        self.store = Store(self.folder, workload.locks(self.groups))
        cleanup.callback(self.store.close)
        self.servers = Servers(topology, self.folder, cleanup)

    def say(self, text: str) -> None:
        print(f"{self.topology:10} {time.time() - self.began:7.1f} s  {text}", flush=True)

    def start(self) -> None:
        workload.point_operator_at(self.servers.url)
        workload.start(self.groups, self.servers.url, self.folder)
        until("work under every lock", lambda: not self.store.stalled(self.began))
        self.say(f"every lock is held; seed {self.seed}")
        self.began = time.time()

    def strike_for(self, seconds: float) -> None:
        for number, planned in enumerate(rounds(self.seed, self.topology), 1):
            elapsed = time.time() - self.began
            scene = self._scene(number, sparing=elapsed > seconds * SPARE_AFTER)
            for sample in gauges.sample(scene.operators, self.servers):
                records.append(self.folder, sample)
            self._keep_operator_logs()
            if elapsed > seconds:
                return
            self._play(number, planned, scene)
            if not self._resumes():
                return

    def _scene(self, number: int, sparing: bool) -> Scene:
        until("the API server", lambda: kubectl("get", "--raw", "/readyz"), pause=1)
        replicas = operators()
        reconciler = kubectl("get", "lease", "holdfast", "-n", "holdfast", "-o", "jsonpath={.spec.holderIdentity}")
        leaders = [pod for pod in replicas if reconciler.startswith(pod.name)]
        if sparing and self.spared not in replicas:
            self.spared = next(iter(leaders + replicas), None)
        return Scene(
            random=Random(f"{self.seed} {self.topology} {number}"),
            servers=self.servers,
            groups=self.groups,
            workers=running_pods(workload.NAMESPACE, "group"),
            holders=lambda: {step.pod for step in self.store.latest.copy().values()},
            operators=replicas,
            reconciler=leaders[0].name if leaders else "",
            spared=self.spared,
        )

    def _play(self, number: int, planned: list[Planned], scene: Scene) -> None:
        events = [(fault.begins, False, index) for index, fault in enumerate(planned)]
        events += [(fault.ends, True, index) for index, fault in enumerate(planned)]
        active: dict[int, tuple[Strike, Hit, float]] = {}
        origin = time.time()
        # Closing a strike heals it, so that an error leaves nothing frozen.
        with ExitStack() as healing:
            for offset, ending, index in sorted(events):
                time.sleep(max(0, origin + offset - time.time()))
                kind, now = planned[index].kind, time.time()
                if not ending:
                    with suppress(Missed):
                        strike = kind.strike(scene)
                        healing.callback(strike.close)
                        active[index] = strike, next(strike), now
                elif index in active:
                    strike, hit, began = active[index]
                    next(strike, None)
                    fault = Fault(number, kind.name, hit.target, began, time.time(), hit.frozen, now)
                    records.append(self.folder, fault)
                    self.say(f"round {number}: {kind.name} {hit.target} for {fault.ended - began:.1f} s")

    def _resumes(self) -> bool:
        healed = time.time()
        while stalled := self.store.stalled(healed):
            if time.time() > healed + PATIENCE:
                self.say(f"no work under {', '.join(stalled)}")
                state = kubectl("get", "distributedlocks,pods,leases,events", "-A", "-o", "yaml")
                (self.folder / "logs/stalled.yaml").write_text(state)
                return False
            time.sleep(0.1)
        return True

    def _keep_operator_logs(self) -> None:
        """A link outlasts the pod, whose logs the kubelet removes."""
        for log in directory().glob("n?/log/pods/holdfast_*/operator/*.log"):
            with suppress(FileExistsError, FileNotFoundError):
                (self.folder / "logs" / f"{log.parents[1].name.split('_')[1]}.{log.name}").hardlink_to(log)

    def save(self, output: Path) -> None:
        self._keep_operator_logs()
        locks = list(self.store.locks.values())
        records.append(self.folder, Setting(self.topology, self.seed, locks, self.began, time.time()))
        output.mkdir(parents=True, exist_ok=True)
        for part in ("steps", "logs"):
            shutil.rmtree(output / part, ignore_errors=True)
            shutil.copytree(self.folder / part, output / part)
        for name in ("store.log", *records.FILES.values()):
            (self.folder / name).touch()
            shutil.copy(self.folder / name, output)


def run(topology: str, seed: int, seconds: float, output: Path) -> None:
    with ExitStack() as cleanup:
        this = Run(topology, seed, cleanup)
        cleanup.callback(this.save, output)
        this.start()
        this.strike_for(seconds)
