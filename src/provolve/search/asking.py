"""When to call the proposer, and what to let it read."""

import math
from itertools import islice

import numpy as np

from provolve.search import rules, slate
from provolve.search.events import Asked
from provolve.search.progress import MOST_BARREN
from provolve.search.state import State

SHARE = 0.35  # of the budget that proposals may take while there are edits to measure
THIN, THIN_SHARE = 10, 0.55  # with fewer edits in question, a trial is poorly shared
LAST_CALL = 0.75  # of the budget, after which a new edit could not be measured in time
AMPLE = 2000  # trials that are time enough, whatever their share
CALL = 4  # edits that make a call worth its price
MOST_CALLS = 2  # out at once
USUAL_ROUNDS = 20  # over which bundles shrink, where nothing limits the search


def calls(state: State) -> list[Asked]:
    return [job for job in state.open.values() if isinstance(job, Asked)]


def wanted(state: State) -> int:
    """Edits that are being proposed now."""
    return sum(call.count for call in calls(state))


def exhausted(state: State) -> tuple[str, bool] | None:
    """Why there will be no more proposals, and whether that is convergence."""
    progress, budget = state.progress, state.budget
    if progress.barren >= MOST_BARREN:
        return f"{progress.barren} proposals in a row gave no edit: {progress.error}", False
    if reason := progress.convergence(state.settings, math.isfinite(budget.total)):
        return reason, True
    if budget.funded.rounds is not None and progress.rounds >= budget.funded.rounds:
        return f"all {progress.rounds} rounds are used", False
    return None


def readable(state: State, most: int | None = None) -> list[int]:
    """The tasks whose sighting a proposer could learn from. A lone one would leave no evidence."""
    if state.begun.blind or state.settings.objective == "cost":
        return list(state.sightings)
    scores = state.model.scores(state.leader)
    failing = (
        task
        for task, seen in state.sightings.items()
        if seen.outcome.score < 1
        and (seen.variant == state.leader or scores[task] < (1 + seen.outcome.score) / 2)
    )
    found = list(islice(failing, most))
    return found if len(found) > 1 else []


def starved(state: State) -> bool:
    """Whether more failures must be found: few are known, or the proposer had no use for them."""
    progress, surveyed = state.progress, state.surveyed
    if progress.barren and surveyed.max() < progress.answered and not surveyed.all():
        return True
    current = surveyed[state.fair(state.leader + state.incumbent)] >= max(progress.led, 1)
    return not current.all() and not readable(state, 2)


def ask(state: State) -> Asked | None:
    if not (count := _count(state)) or starved(state):
        return None
    progress, budget = state.progress, state.budget
    # Two calls that write an edit from each task would write the same ones.
    taken = {key for call in calls(state) for key in call.trials if progress.narrow}
    if not (tasks := [task for task in readable(state) if state.sightings[task].key not in taken]):
        return None
    rounds = budget.funded.rounds or (None if math.isfinite(budget.total) else USUAL_ROUNDS)
    untried = tuple(name for name in state.begun.components if name not in progress.components)
    return Asked(
        state.job,
        state.leader,
        tuple(state.sightings[task].key for task in _sample(state, tasks, count)),
        count,
        rules.bundle(max(budget.used / LAST_CALL, progress.share(rounds))),
        untried if progress.stalled else (),
    )


def _count(state: State) -> int:
    """Edits to ask for now. The dearer they are, the fewer share the slate."""
    budget, barren, out = state.budget, state.progress.barren, len(calls(state))
    if exhausted(state) or out >= (MOST_CALLS if state.edits and not barren else 1):
        return 0
    questions = len(slate.in_question(state)) + wanted(state)
    idle, share = not questions, SHARE if questions >= THIN else THIN_SHARE
    late = budget.used > LAST_CALL and budget.left()[0] < AMPLE
    if late and (state.leader or not idle):
        return 0
    if math.isfinite(budget.total):  # more than a third of the allowance comes at the start
        allowed = share * budget.total * (0.4 + 0.6 * budget.used / LAST_CALL)
    else:
        allowed = share * (budget.issued + budget.proposing)
    allowed -= budget.proposing + out * budget.call_price
    room = slate.room(state) - wanted(state)
    ahead = out + len(state.progress.undecided) >= (state.settings.window or math.inf)
    # A proposer that drew a blank needs new failures; one that reads them as a whole, a second try.
    blank = barren > (0 if state.progress.narrow else 1) and not _sighted_since(state)
    if not idle and (ahead or blank or room < CALL or allowed < budget.call_price / 2):
        return 0
    each = budget.edit_charge or 1e-9
    most = max(min(state.begun.reads, allowed / each), CALL - 1) if state.edits else CALL
    return int(min(max(room, 1), most, budget.left(wanted(state))[0] / 3 / each))


def _sighted_since(state: State) -> bool:
    """Whether there is more to read than when the proposer last answered."""
    return any(seen.job > state.progress.answered for seen in state.sightings.values())


def _sample(state: State, tasks: list[int], count: int) -> list[int]:
    """What a proposer reads is no evidence for its edits, so most failures must stay unread."""
    batch, failing = state.settings.batch, len(tasks) * len(state.tasks) / len(state.sightings)
    most = min(batch or state.begun.reads, state.begun.reads)
    if batch:
        size = failing / 2
    else:
        size = most if state.progress.narrow else min(max(count, CALL), failing / 4)
    chosen = _choose(state, tasks, int(min(max(size, 1), most)))
    if state.begun.blind or not state.begun.mixed:
        return chosen
    passed = [task for task, seen in state.sightings.items() if seen.outcome.score >= 1]
    passed = _choose(state, [t for t in passed if t not in chosen], min(len(chosen), most // 2))
    return chosen[: most - len(passed)] + passed


def _choose(state: State, tasks: list[int], count: int) -> list[int]:
    """A rotating sample, which leans to the tasks that fail most unless the search is blind."""
    need = 1 if state.begun.blind else 1.02 - state.model.scores(state.leader)
    weight = need / (1 + state.reads) ** (2 + 4 * state.progress.barren)
    lots = (-np.log(1 - state.rng().random(len(weight))) / weight).tolist()
    return sorted(tasks, key=lots.__getitem__)[:count]
