"""Which faults strike when. It depends only on the seed and the topology."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from .faults import KINDS, Kind

# The chance that a round has a fault of each family.
CHANCES = [
    ("node", 0.35),
    ("pod", 0.8),
    ("pod", 0.4),
    ("operator", 0.5),
    ("redis", 0.7),
    ("sentinel", 0.2),
    ("control plane", 0.3),
]
# Seconds, with weights: within every lease; past the short ones; past Elect's; until a node counts as not ready.
LENGTHS = {(0.2, 2.0): 25, (3.0, 9.0): 50, (16.0, 22.0): 23, (50.0, 55.0): 2}
# A node's crash would wait for a frozen pod, and some faults need the API server to strike.
RANKS = {"node": 0, "control plane": 2}


@dataclass(frozen=True)
class Planned:
    kind: Kind
    # Seconds into the round.
    begins: float
    ends: float


def _deal(kinds: list[Kind], random: Random) -> Iterator[Kind]:
    """Like cards, so that every kind comes up before any comes up again."""
    while True:
        yield from random.sample(kinds, len(kinds))


def rounds(seed: int, topology: str) -> Iterator[list[Planned]]:
    """Each round has faults that overlap, in the order in which they strike."""
    random = Random(f"{seed} {topology}")
    kinds = [kind for kind in KINDS if topology in kind.topologies]
    families = {kind.family for kind in kinds}
    decks = {family: _deal([kind for kind in kinds if kind.family == family], random) for family in families}
    while True:
        chosen = [next(decks[family]) for family, chance in CHANCES if family in decks and random.random() < chance]
        random.shuffle(chosen)
        planned, begins = [], 0.0
        for kind in sorted(chosen, key=lambda kind: RANKS.get(kind.family, 1)):
            (span,) = random.choices(list(LENGTHS), list(LENGTHS.values()))
            planned.append(Planned(kind, begins, begins + (random.uniform(*span) if kind.lasts else 0)))
            begins += random.uniform(0, 1.5)
        if planned:
            yield planned
