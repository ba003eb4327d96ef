"""How an accepted set's gain is shared among its edits, for people to read. No decision uses it."""

import numpy as np

from provolve.harness.edit import Variant
from provolve.search.appraisal import Worth, bounded
from provolve.search.events import Estimate
from provolve.search.kinds import damping, score
from provolve.search.model import Model

SHRUNK = 2.0  # the model may see as little as half of a task's gain


def credit(model: Model, kept: Variant, edit: int, worth: Worth) -> Estimate:
    """Each task's gain is split among the kept edits that lift it.

    An edit that was measured beside its stand-ins adds little on the slate, yet may be worth much
    once they are gone. So the interval runs from the least that it added there to a generous part
    of the gain on every task that it lifts.
    """
    row, slate = model.edits.index(edit), worth.effect
    lifts = np.maximum(model.effects, 0) * model.holds(kept)[:, None]
    # Effects are taken as sure here: the interval's upper end must reach what they could be worth.
    flat = damping(model.doubt)
    gains = score(model.logits(model.holds(kept)) * flat) - score(model.ease * flat)
    fair, gains = ~model.read[row], np.maximum(gains, 0)
    share = lifts[row] ** 2 / ((lifts**2).sum(0) + 1e-9)
    mean = (gains * share)[fair].mean()
    most = np.minimum(SHRUNK * gains * np.sqrt(share), 1)
    return bounded(mean, min(slate.low, mean), max(most[fair].mean(), slate.high, mean))
