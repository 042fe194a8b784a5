"""What a row reports."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["holdfast", "peer", "floor"]


def percentile(samples: Sequence[float], share: float) -> float:
    """By nearest rank, so the p99 of under 100 samples is the worst of them."""
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def show(number: float) -> str:
    """Three significant digits, with no exponent."""
    digits = 2 - math.floor(math.log10(abs(number))) if number else 0
    text = f"{round(number, digits):,.{max(digits, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


@dataclass
class Figure:
    who: str
    role: Role
    value: float
    unit: str
    p99: float | None = None
    samples: int | None = None
    note: str = ""

    @staticmethod
    def of_times(who: str, role: Role, millis: Sequence[float], note: str = "") -> "Figure":
        return Figure(who, role, statistics.median(millis), "ms", percentile(millis, 0.99), len(millis), note)


@dataclass
class Table:
    """One measure. Its first figure is Holdfast's, with which the others are compared."""

    title: str
    figures: list[Figure]
    targets: dict[str, bool] = field(default_factory=dict)
    more_is_better: bool = False

    def lead_over(self, other: Figure) -> float | None:
        """How many times better Holdfast does. Below 1, the other wins."""
        ours = self.figures[0]
        if other.role == "holdfast" or not (ours.value and other.value):
            return None
        return ours.value / other.value if self.more_is_better else other.value / ours.value

    def best_peer(self) -> Figure | None:
        peers = [figure for figure in self.figures if figure.role == "peer"]
        return min(peers, key=lambda peer: -peer.value if self.more_is_better else peer.value, default=None)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Table":
        return Table(**{**saved, "figures": [Figure(**figure) for figure in saved["figures"]]})


@dataclass(frozen=True)
class Effort:
    """A quick run shows that every row works. Its figures mean little."""

    quick: bool

    def samples(self, full: int) -> int:
        return max(2, full // 5) if self.quick else full

    def size(self, full: int) -> int:
        return full // 10 if self.quick else full
