"""What an edit can be: the prior over its effects on single tasks, in logits.

Few edits move every task alike. A real fix lifts the tasks that share its cause a lot and leaves
the rest alone. So a kind of edit is a mixture of effect sizes over tasks, which lets a few tasks
tell a fix from luck long before the mean score could.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

# Each size of effect is a normal distribution: its mean and its spread.
_SIZES = {
    "breaks": (-4.5, 1.5),
    "hurts": (-1.7, 0.7),
    "drags": (-0.75, 0.35),
    "dents": (-0.3, 0.3),
    "nothing": (0.0, 0.28),
    "nudges": (0.3, 0.28),
    "helps": (0.9, 0.5),
    "fixes": (2.0, 0.6),
    "solves": (3.5, 0.7),
    "settles": (7.0, 1.5),
}
# Fixes for too few tasks to be told from nothing. Only LABELS expects them.
_RARE = ((1e-6, "nothing", "solves", 0.04), (1e-6, "nothing", "settles", 0.03))
# A kind's weight before any evidence, its effect on most tasks, and on a share of the others.
_KINDS = (
    (0.05, "breaks", "breaks", 0),
    (0.015, "hurts", "hurts", 0),
    (0.05, "drags", "drags", 0),
    (0.04, "dents", "dents", 0),
    (0.3, "nothing", "nothing", 0),
    (0.03, "nothing", "nudges", 0.5),
    (0.05, "nudges", "nudges", 0),
    (0.01, "helps", "helps", 0),
    (0.002, "solves", "solves", 0),
    (0.15, "nothing", "hurts", 0.14),
    (0.02, "nothing", "breaks", 0.14),
    *(
        (weight * often, most, size, share)
        for often, size in ((1, "fixes"), (1, "solves"), (0.15, "settles"))
        for weight, most, share in (
            (0.05, "nothing", 0.08),
            (0.065, "nothing", 0.2),
            (0.02, "nothing", 0.45),
            (0.015, "drags", 0.2),
        )
    ),
    *_RARE,
)
_STRAY = 0.001  # any edit can have any effect on the odd task


def _shares(most: str, others: str, share: float) -> list[float]:
    row = [_STRAY + (size == most) * (1 - share) + (size == others) * share for size in _SIZES]
    return [value / sum(row) for value in row]


SIZE: Floats = np.array([mean for mean, _ in _SIZES.values()])
VARIANCE: Floats = np.array([spread**2 for _, spread in _SIZES.values()])
SHARES: Floats = np.array([_shares(*kind[1:]) for kind in _KINDS])  # kinds by sizes
MEAN: Floats = SHARES @ SIZE


class Prior(NamedTuple):
    """What is presumed of a proposer's edits."""

    weights: Floats  # of the kinds
    crowding: float = 0.02  # the spread of what a pair of edits costs, in logits

    @property
    def chances(self) -> Floats:
        return self.weights / float(self.weights.sum())


USUAL = Prior(np.array([kind[0] for kind in _KINDS]))
# Worked examples mostly help, each too little to be seen alone.
EXAMPLES = Prior(USUAL.weights * np.where(MEAN > 0.1, 4, 1))
# Examples of many labels help so few tasks each that trials seldom show it, and they do not stand
# in for one another. They stay unless they do harm.
LABELS = Prior(np.append(0.3 * USUAL.chances[: -len(_RARE)], [0.35] * len(_RARE)), crowding=0.002)


def weigh(precision: Floats, pull: Floats) -> tuple[Floats, Floats, Floats]:
    """Each size's likelihood, mean and variance, given evidence exp(pull·x - precision·x²/2).

    Edits by sizes by tasks: NumPy is several times slower along a short last axis.
    """
    size, prior = SIZE[:, None], VARIANCE[:, None]
    precision, pull = (np.ascontiguousarray(x)[:, None] for x in (precision, pull))
    shrink = 1 / (1 + precision * prior)
    mean, variance = (size + pull * prior) * shrink, prior * shrink
    fit = (mean * mean / variance - size * size / prior) / 2
    return np.exp(fit - fit.max(1, keepdims=True)) * np.sqrt(shrink), mean, variance


def damping(variance: Floats) -> Floats:
    """How much an uncertain logit is flattened, when it is averaged into a score."""
    return 1 / np.sqrt(1 + 0.35 * variance)


def score(logit: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(logit / 2)
