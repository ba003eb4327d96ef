"""Which trials to run: random sets of the live edits, on the tasks that can tell them apart."""

import math

import numpy as np

from provolve.harness.edit import Variant
from provolve.search.events import Dropped, Issued, Rejected
from provolve.search.kinds import Floats, damping, score
from provolve.search.state import State

BLOCK = 4  # trials of one variant in a row, which share a cached prompt prefix
PANEL = 26  # tasks in focus: an edit must meet a task several times to show what it does there
FIX, HARM = 2.5, 0.3  # the panel is to show a fix of this many logits; and harm, with this weight
MOST_OPEN = 20  # edits still in question
CROWDING = 1.5  # logits that the slate's clashes may cost a trial
HELPFUL = 2.5  # of the edits in question, about this many useful ones are in a trial
RARELY, USUALLY, MOSTLY = 0.15, 0.35, 0.94  # shares of trials that hold an edit
SETTLED = 0.8  # the chance of being useful at which an edit is no longer in question
HOPELESS = 0.42  # the share of a fresh edit's chance at which one makes way


def in_question(state: State) -> list[int]:
    enough = _enough(state)
    return [e for e in state.live if state.worth(e).chance < SETTLED and state.trials[e] < enough]


def room(state: State) -> int:
    """For new edits. The slate shrinks where edits get in each other's way."""
    kept, crowding = len(state.leader), max(-state.model.crowding, 1e-4)
    bearable = (math.sqrt(kept**2 + 2 * CROWDING / crowding) - kept) / USUALLY
    return int(min(max(bearable, 6), MOST_OPEN)) - len(in_question(state))


def hopeless(state: State) -> Dropped | None:
    """The first live edit that should make way."""
    duelling = state.duel.challenger if state.duel else ()
    alone: dict[Variant, list[Rejected]] = {}
    for lost in state.lost:
        alone.setdefault(tuple(set(lost.challenger) - set(state.incumbent)), []).append(lost)
    enough, least = _enough(state), HOPELESS * state.appraisal.fresh
    for edit in state.live:
        worth, trials = state.worth(edit), state.trials[edit]
        if edit in duelling:
            continue
        if (losses := alone.get((edit,))) and (len(losses) > 1 or not losses[0].close):
            return Dropped(edit, losses[-1].reason, losses[-1].gain)
        if state.edits[edit].needs and not _with_needs(state, edit) <= {*state.model.edits}:
            return Dropped(edit, "it builds on an edit that is gone")
        if len(state.tasks) - len(state.edits[edit].read) < 2:
            return Dropped(edit, "its proposer read nearly every task, so none can test it")
        if trials and worth.chance < least * worth.odds and edit not in state.leader:
            usual = "it lowers the score" if worth.effect.high < 0 else "it is unlikely to help"
            return Dropped(edit, worth.obstacle or usual, worth.effect)
        if trials >= enough and edit not in state.leader:
            return Dropped(edit, f"{trials} trials showed no gain from it", worth.effect)
    return None


def _enough(state: State) -> float:
    """Trials after which an edit has had its chance."""
    total = state.budget.total
    usual = min(max(5 * len(state.tasks), 60), 500)
    return max(usual, min(total / 2, 2 * usual)) if math.isfinite(total) else usual


def draw(state: State, size: int) -> Issued | None:
    """A job of at most `size` trials, or None if every one would repeat a known result."""
    rng, shares, edits = state.rng(), _shares(state), np.array(state.model.edits)
    queue, blocks = _panel(state, shares, rng), -(-size // BLOCK)
    known = state.repeats.scores if state.repeats.deterministic else {}
    trials: set[tuple[Variant, int]] = set()
    # Stratified, so that each edit is in its share of even a few blocks. Later rounds are spares.
    ranks = rng.random((4, blocks, len(edits))).argsort(1).reshape(-1, len(edits))
    for lots in (ranks + rng.random(ranks.shape)) / blocks:
        order = np.argsort(lots)
        variant, fair = _compose(state, edits[order[(lots < shares)[order]]].tolist(), queue)
        fair = list(dict.fromkeys(_retest(state, variant, rng) + fair))
        new = [t for t in fair if (variant, t) not in known and (variant, t) not in trials]
        tasks = new[: min(BLOCK, size - len(trials))]
        trials.update((variant, task) for task in tasks)
        if len(trials) == size:
            break
        queue = [task for task in queue if task not in tasks] + [t for t in tasks if t in queue]
    ordered = tuple((variant, state.tasks[task]) for variant, task in sorted(trials))
    return Issued(state.job, "slate", ordered) if ordered else None


def survey(state: State, size: int) -> Issued | None:
    """The leader alone, on the tasks that it has not met for longest. It finds what still fails."""
    variant = state.leader
    fair = np.flatnonzero(state.fair(variant + state.incumbent))
    tasks = fair[np.argsort(state.surveyed[fair], kind="stable")[:size]]
    trials = tuple((variant, state.tasks[task]) for task in tasks)
    return Issued(state.job, "survey" if variant else "baseline", trials) if trials else None


def _shares(state: State) -> Floats:
    """A likely edit is in most trials, yet out of enough that it is retested and can be pruned."""
    chance = np.array([state.worth(edit).chance for edit in state.model.edits])
    doubtful = sum(state.worth(edit).chance for edit in in_question(state))
    fresh, usually = state.appraisal.fresh, min(HELPFUL / (doubtful + 1e-9), 0.5)
    shares: Floats = usually + (chance - fresh) / (1 - fresh) * (MOSTLY - usually)
    return shares.clip(RARELY, MOSTLY)


def _panel(state: State, shares: Floats, rng: np.random.Generator) -> list[int]:
    """The tasks whose results a real effect would change most, in a random order."""
    model = state.model
    logits, flat = model.logits(shares), damping(model.doubt / (1 + model.tried / 4) + 1)

    def telling(effect: float) -> Floats:
        before, after = score(logits * flat), score((logits + effect) * flat)
        overlap: Floats = np.sqrt(before * after) + np.sqrt((1 - before) * (1 - after))
        return 1 - overlap

    wanted = -FIX if state.settings.objective == "cost" else FIX
    worth = (telling(wanted) + HARM * telling(-wanted)) * (1 + 0.1 * rng.random(len(logits)))
    best = np.argsort(-worth)[:PANEL]
    best = best[: max(2 * BLOCK, (worth[best] > worth.max() / 3).sum())]
    return [int(task) for task in best[np.argsort(rng.random(len(best)))]]


def _retest(state: State, variant: Variant, rng: np.random.Generator) -> list[int]:
    """A task that should fail for want of the leader's edits that this variant lacks."""
    model = state.model
    lacking = model.holds(tuple(set(state.leader) - set(variant)))
    if not lacking.any():
        return []
    logits = model.logits(model.holds(variant))
    missed = score(logits + model.added(lacking)) - score(logits)
    missed *= state.fair(variant + state.leader + state.incumbent)
    task = int((missed * (1 + rng.random(len(missed)))).argmax())
    return [task] if missed[task] > 0.2 else []


def _compose(state: State, drawn: list[int], panel: list[int]) -> tuple[Variant, list[int]]:
    """As many of the drawn edits as fit together, and the tasks that no live one of them read."""
    chosen, unread, leader = set[int](), {state.tasks[task] for task in panel}, set(state.leader)
    for edit in sorted(drawn, key=leader.__contains__):
        group, left, barred = _with_needs(state, edit), unread, False
        for member in group:
            rivals = state.rivals[member]
            barred |= not (rivals.isdisjoint(chosen) and rivals.isdisjoint(group))
            if member not in state.incumbent:
                left = left.difference(state.edits[member].read)
        if not barred and (len(left) >= min(BLOCK, len(unread)) or not chosen):
            chosen, unread = chosen | group, left
    return tuple(sorted(chosen)), [task for task in panel if state.tasks[task] in unread]


def _with_needs(state: State, edit: int) -> set[int]:
    needs = state.edits[edit].needs
    return {edit}.union(*[_with_needs(state, need) for need in needs]) if needs else {edit}
