"""What a run leaves in its folder. The checker reads nothing else. Times are Unix seconds on the one kernel's clock."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Step(NamedTuple):
    """One piece of work, as the worker itself wrote it down."""

    lock: str
    mode: str
    pod: str
    node: str
    process: str
    token: int
    at: float

    @staticmethod
    def parse(line: str) -> "Step":
        try:
            lock, mode, pod, node, process, token, at = line.split()
            return Step(lock, mode, pod, node, process, int(token), float(at))
        except ValueError:
            raise ValueError(f"not a step: {line!r}") from None


class Write(NamedTuple):
    """A step as it reached the store."""

    accepted: bool
    step: Step


@dataclass(frozen=True)
class Lock:
    name: str
    lease: float
    permits: int = 1


@dataclass(frozen=True)
class Setting:
    topology: str
    seed: int
    locks: list[Lock]
    began: float
    ended: float


@dataclass(frozen=True)
class Fault:
    round: int
    kind: str
    target: str
    began: float
    ended: float
    # The pod or node whose workers could not run, and from when they could again.
    frozen: str = ""
    thawed: float = 0


@dataclass(frozen=True)
class Sample:
    at: float
    gauge: str
    # A new process is a new source.
    source: str
    value: float


@dataclass
class Records:
    setting: Setting
    steps: list[Step] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    panics: list[str] = field(default_factory=list)


FILES = {Setting: "setting.jsonl", Fault: "faults.jsonl", Sample: "samples.jsonl"}


def append(folder: Path, record: Setting | Fault | Sample) -> None:
    with (folder / FILES[type(record)]).open("a") as file:
        print(json.dumps(asdict(record)), file=file)


def _lines(path: Path) -> list[str]:
    """Without a last line that its writer had not finished."""
    return path.read_text(errors="replace").split("\n")[:-1] if path.exists() else []


def _objects(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in _lines(path)]


def load(folder: Path) -> Records:
    settings = _objects(folder / FILES[Setting])
    if not settings:
        raise ValueError(f"{folder} holds no finished run: it has no {FILES[Setting]}")
    writes = (line.split(" ", 1) for line in _lines(folder / "store.log"))
    logs = sorted(folder.glob("logs/*"))
    return Records(
        Setting(locks=[Lock(**lock) for lock in settings[0].pop("locks")], **settings[0]),
        [Step.parse(line) for path in sorted(folder.glob("steps/*")) for line in _lines(path)],
        [Write(verdict == "accepted", Step.parse(line)) for verdict, line in writes],
        [Fault(**fault) for fault in _objects(folder / FILES[Fault])],
        [Sample(**sample) for sample in _objects(folder / FILES[Sample])],
        [f"{path.name}: {line}" for path in logs for line in _lines(path) if "panicked at" in line],
    )
