"""What to do next: a pure function of the events so far.

survey -> ask -> slate -> drop -> duel -> accept, until the budget or the ideas run out
"""

from provolve.harness.edit import Variant
from provolve.search import asking, challenge, slate
from provolve.search.events import Asked, Decision, Dropped, Issued, Stopped, Wait
from provolve.search.state import SURVEYS, State

JOB = 16  # trials. Two jobs are out at once, so that one runs while the other is weighed.
FEWEST_JOBS = 12
SURVEY = 0.08  # of all trials
OVERLAP = 3  # jobs that are issued while a proposal is out
CLEAN = 30  # passes in a row that show a noisy agent to fail no more
DRAW = 0.005  # a difference in score that is none
SPOTLESS = 200  # and that need not even cover every task


def plan(state: State) -> Decision | Wait:
    left, limit = state.budget.left(asking.wanted(state))
    if state.duel and not state.duel.waiting:
        return challenge.follow(state, state.duel, left)
    if dropped := slate.hopeless(state):
        return dropped
    spare = left - challenge.reserve(state)
    if spare < 1:
        return _finish(state, left, Stopped(f"the {limit} is spent"))
    if stopped := _solved(state):
        return _trim(state, left) or stopped
    if stale := state.progress.plateau(state.settings, state.budget):
        return _finish(state, left, Stopped(stale))
    reason = asking.exhausted(state)
    if reason and not (asking.calls(state) or slate.in_question(state)):
        return _finish(state, left, Stopped(*reason))
    return asking.ask(state) or _measure(state, left, spare) or _wait(state) or _stuck(state, left)


def _solved(state: State) -> Stopped | None:
    """Whether the leader has passed all the tasks that an edit could be tested on."""
    certain = state.repeats.deterministic
    if state.settings.objective == "cost" or not (certain or state.streak >= CLEAN):
        return None
    seen = [
        state.sightings.get(task)
        for task in state.fair(state.leader + state.incumbent).nonzero()[0].tolist()
    ]
    current = (s and (s.job >= state.progress.led or s.variant == state.incumbent) for s in seen)
    if state.streak < SPOTLESS and not all(current):
        return None
    match sum(sighting.outcome.score < 1 for sighting in seen if sighting):
        case 0:
            return Stopped("nothing fails any more", converged=True)
        case 1:
            return Stopped("one task fails, and it cannot both inspire an edit and test it", True)
    return None


def _finish(state: State, left: float, stopped: Stopped) -> Decision | Wait:
    """Takes in what is out, gives the leader its duel, and stops."""
    return _wait(state) or _duel(state, challenge.challenger(state), left) or stopped


def _trim(state: State, left: float) -> Issued | Wait | None:
    """Once the incumbent draws with a leader that fails nothing, it can only get smaller."""
    drawn = any(abs(lost.gain.mean) < DRAW for lost in state.lost)
    step = _wait(state) or _duel(state, None if drawn else challenge.challenger(state), left)
    return step or _duel(state, challenge.trimmed(state), left)


def _duel(state: State, variant: Variant | None, left: float) -> Issued | None:
    return None if variant is None or state.duel else challenge.begin(state, variant, left)


def _measure(state: State, left: float, spare: float) -> Issued | None:
    budget = state.budget
    # Filling every slot must not spend a small budget before anything has been learned.
    slots = min(budget.funded.concurrency, budget.total / FEWEST_JOBS)
    size = max(JOB if budget.total >= 20 * JOB else JOB // 2, int(slots))
    # Enough must be queued behind the oldest job to take over its slots.
    out = [job for job in state.open.values() if isinstance(job, Issued)]
    if sum(len(job.trials) for job in out[1:]) > max(size - JOB, 0):
        return None
    size, questions = int(min(size, spare)), slate.in_question(state)
    if not state.duel and state.leader != state.incumbent:
        variant = challenge.early(state) if questions else challenge.challenger(state)
        if duel := _duel(state, variant, left):
            return duel
    if _survey_due(state, idle=not questions):
        return slate.survey(state, size)
    return slate.draw(state, size) if questions or (state.live and not state.open) else None


def _survey_due(state: State, *, idle: bool) -> bool:
    surveys = sum(state.spent[purpose] for purpose in SURVEYS)
    if state.job <= 2:
        return state.job == 1 or not state.surveyed.all()
    if not idle and surveys < SURVEY * state.budget.issued:
        return True
    if any(isinstance(job, Issued) and job.purpose in SURVEYS for job in state.open.values()):
        return False
    return asking.starved(state) or (idle and not state.open and not asking.readable(state))


def _wait(state: State) -> Wait | None:
    """For the oldest job. A proposal is left to run beside the next few."""
    jobs = state.open.values()
    due = [job for job in jobs if not isinstance(job, Asked) or state.job - job.job > OVERLAP]
    return next((Wait(job.job) for job in due or jobs), None)


def _stuck(state: State, left: float) -> Decision | Wait:
    """Nothing is out, and no trial would tell anything new."""
    if duel := _duel(state, challenge.challenger(state), left):
        return duel
    if state.live:
        edit = min(state.live, key=lambda edit: round(state.worth(edit).chance, 6))
        return Dropped(edit, "no trial is left that could show a gain", state.worth(edit).effect)
    return Stopped("too little of the budget is left for another proposal")
