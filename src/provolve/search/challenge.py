"""Which set of edits challenges the incumbent, when, and on which tasks."""

import math

import numpy as np

from provolve.harness.edit import Variant
from provolve.search.appraisal import fits
from provolve.search.credit import credit
from provolve.search.duel import Duel, rule
from provolve.search.events import Accepted, Issued, Rejected
from provolve.search.slate import SETTLED
from provolve.search.state import State

STAGES, COST_STAGES = 4, 32  # to show that little was lost takes far more than to show a gain
PAIRS = 12  # in a stage
GUARDED_PAIRS = 48  # a drop in a guard, or a small loss, can be on any task
SHARE = 0.04  # of all trials, for duels that could have waited
TRIMS = 2  # edits in a row that prove to be needed, after which the rest are taken to be
CLEAR = 2.3  # the standard errors by which such a duel is expected to be won


def reserve(state: State) -> float:
    """Trials kept back for the last duel."""
    share = 0.4 if state.settings.objective == "cost" else 0.25 if state.settings.guards else 0.15
    return max(min(2 * _pairs(state) * (STAGES - 1), share * state.budget.total), 8)


def challenger(state: State, least: float = 0.0) -> Variant | None:
    """The leader's edits with at least this chance, as far as one duel can fairly test them."""
    incumbent = set(state.incumbent)
    joining = [e for e in state.leader if e not in incumbent and state.worth(e).chance >= least]
    joining.sort(key=lambda edit: -round(state.worth(edit).gain, 6))
    # After a clear loss, half as many try again, so that one bad edit does not sink the rest.
    losses = state.lately_lost()
    sizes = [len(set(lost.challenger) - incumbent) for lost in losses if not lost.close]
    most = min((size // 2 for size in sizes if size > 1), default=len(joining))
    kept = incumbent if 0 in sizes else incumbent & set(state.leader)
    chosen = kept if fits(kept, state.edits) else incumbent
    missed = 1 - state.model.scores(state.incumbent)
    for edit in joining * 2:  # twice, as an edit may need one that comes after it
        grown = chosen | {edit}
        if len(grown - incumbent) > most or not fits(grown, state.edits):
            continue
        fair = state.fair(tuple(grown))
        if chosen <= incumbent or missed[fair].sum() >= missed.sum() / 2:
            chosen = grown
    variant = tuple(sorted(chosen))
    tried = chosen == incumbent or any(lost.challenger == variant for lost in losses)
    return None if tried or state.fair(variant).sum() < 2 else variant


def early(state: State) -> Variant | None:
    """A challenger so strong that its duel will be short."""
    if state.spent["duel"] + 2 * _pairs(state) > SHARE * state.budget.issued:
        return None
    if not (variant := challenger(state, SETTLED)):
        return None
    pairs = int(min(SHARE * state.budget.issued - state.spent["duel"], 4 * _pairs(state)) / 2)
    gains = np.sort(state.gains(variant)[state.fair(variant)])[-pairs:]
    return variant if gains.mean() >= CLEAR * math.sqrt(0.5 / pairs) else None


def trimmed(state: State) -> Variant | None:
    """The incumbent less its weakest edit. Where nothing fails, only a duel shows if that pays."""
    needed = {lost.challenger for lost in state.lost if {*lost.challenger} < {*state.incumbent}}
    if len(state.incumbent) < 2 or len(needed) >= TRIMS:
        return None
    weakest = sorted(state.incumbent, key=lambda edit: round(state.worth(edit).gain, 6))
    variants = (tuple(e for e in state.incumbent if e != edit) for edit in weakest)
    return next((v for v in variants if v not in needed and fits(set(v), state.edits)), None)


def begin(state: State, variant: Variant, left: float) -> Issued | None:
    return _stage(state, state.challenge(variant), left)


def follow(state: State, duel: Duel, left: float) -> Issued | Accepted | Rejected:
    """The duel's next stage, or its result."""
    most = COST_STAGES if state.settings.objective == "cost" else STAGES
    more = _stage(state, duel, left) if duel.stages < most else None
    ruling = rule(duel, state.account, state.settings, last=not more)
    if more and not ruling.final:
        return more
    if not ruling.accepted:
        return Rejected(duel.challenger, ruling.reason, ruling.gain, ruling.close)
    effects = {
        edit: state.worth(edit).effect for edit in duel.incumbent if edit not in duel.challenger
    }
    for edit in sorted(set(duel.challenger) - set(duel.incumbent)):
        effects[edit] = credit(state.model, duel.challenger, edit, state.worth(edit))
    return Accepted(duel.challenger, ruling.reason, ruling.gain, effects)


def _broad(state: State) -> bool:
    return bool(state.settings.guards) or state.settings.objective == "cost"


def _pairs(state: State) -> int:
    """More in a long search, whose later gains are smaller."""
    usual = max(PAIRS, min(state.budget.issued // 160, 8 * PAIRS))
    return min(max(usual, GUARDED_PAIRS * _broad(state)), max(len(state.tasks), 2))


def _stage(state: State, duel: Duel, left: float) -> Issued | None:
    """Most pairs go where the two should differ most, either way. The rest are a random sample."""
    runs = {task: len(duel.pairs.get(task, ())) for task in duel.kinds}
    tasks = [task for task, count in runs.items() if not (count and state.repeats.deterministic)]
    count = int(min(_pairs(state), len(tasks), left / 2))
    if count < 2:
        return None
    lots = dict(zip(tasks, state.rng().random(len(tasks)).tolist(), strict=True))
    guarded = {task: f"kind:{duel.kinds[task]}" in state.settings.guards for task in tasks}
    aimed = (PAIRS if _broad(state) else count) * 5 // 6 * (state.settings.objective == "score")
    tasks.sort(key=lambda t: (-round(abs(duel.order[t]), 6) / (1 + runs[t]), lots[t]))
    rest = sorted(tasks[aimed:], key=lambda task: runs[task] + lots[task] / (1 + 9 * guarded[task]))
    chosen = (tasks[:aimed] + rest)[:count]
    sides = (duel.incumbent, duel.challenger)
    return Issued(state.job, "duel", tuple((side, task) for side in sides for task in chosen))
