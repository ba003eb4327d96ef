"""Decides whether a setup resumes a run or starts one, and refuses one that cannot work."""

from collections import Counter
from importlib.metadata import version
from typing import Any

import msgspec

from provolve.engine.events import Declined, Manifest, Reported, Started
from provolve.engine.runs import Run
from provolve.engine.sealed import FEWEST_HELDOUT
from provolve.engine.setup import Setup
from provolve.errors import BadInput
from provolve.journal import Journal
from provolve.models.gateway import identities
from provolve.models.settings import ModelSettings
from provolve.plugins import suggest
from provolve.proposers.proposer import traits
from provolve.records import digest
from provolve.search.report import EditReport
from provolve.tasks.grading import Grading
from provolve.tasks.task import EVOLVE, HELDOUT
from provolve.tasks.twins import distinct

FEWEST_EVOLVE = 4
_PATIENCE = ("retry_seconds", "attempt_seconds")  # how long we wait changes no result


def manifest(setup: Setup) -> Manifest:
    return Manifest(
        setup.baseline.digest,
        digest(list(setup.tasks)),
        setup.rig.grader.identity,
        setup.rig.description,
        frozen_models(setup.rig.models),
        _plain(setup.policy),
        _plain(setup.search)
        | {
            "proposer": [setup.proposer.name, traits(setup.proposer).identity],
            "blind": setup.blind,
        },
        _plain(setup.verdict),
    )


def frozen_models(models: ModelSettings) -> dict[str, Any]:
    settings = {name: value for name, value in _plain(models).items() if name not in _PATIENCE}
    return settings | {"weights": identities(models)}


def changes(old: Manifest, new: Manifest) -> list[str]:
    """The parts that differ. A setting that only one release knows is no change."""

    def differs(a: Any, b: Any) -> bool:
        return any(a[k] != b[k] for k in a.keys() & b.keys()) if isinstance(a, dict) else a != b

    return [
        part for part in old.__struct_fields__ if differs(getattr(old, part), getattr(new, part))
    ]


def changed_trials(old: Manifest, new: Manifest) -> list[str]:
    """The parts that differ and that bear on what a trial scores."""
    return [part for part in changes(old, new) if part not in ("search", "verdict", "policy")]


def resumable(journal: Journal, wanted: Manifest) -> Run | None:
    """The newest run with this manifest, unless it ended with nothing to resume."""
    for run in reversed(Run.all(journal)):
        if not changes(run.started.manifest, wanted):
            return None if run.progress.phase == "failed" else run
    return None


def name(journal: Journal, setup: Setup, wanted: Manifest) -> str:
    """A number and a short hash. A clone may have the branches of runs that it never saw."""
    number = len(Run.all(journal)) + 1
    while True:
        found = f"{number}-{digest(wanted)[:6]}"
        ref = f"refs/heads/provolve/{found}"
        if not (setup.repository and setup.repository.succeeds("show-ref", "--verify", ref)):
            return found
        number += 1


def check_tasks(setup: Setup) -> None:
    splits = Counter(task.split for task in setup.tasks)
    splits[HELDOUT] = len(distinct(task for task in setup.tasks if task.split == HELDOUT))
    if splits[EVOLVE] < FEWEST_EVOLVE or splits[HELDOUT] < FEWEST_HELDOUT:
        raise BadInput(
            f"Too few tasks: {splits[EVOLVE]} to evolve on and {splits[HELDOUT]} distinct held "
            f"out. A run needs at least {FEWEST_EVOLVE} and {FEWEST_HELDOUT}."
        )
    if len({task.id for task in setup.tasks}) < len(setup.tasks):
        [(twice, _)] = Counter(task.id for task in setup.tasks).most_common(1)
        raise BadInput(f"Two tasks have the id {twice!r}.")
    _check_guards(setup)


def _check_guards(setup: Setup) -> None:
    """A misspelt guard would guard nothing. Only a grader of the user's own may have more names."""
    evolve, grader = [task for task in setup.tasks if task.split == EVOLVE], setup.rig.grader
    marks = grader.marks(evolve) if isinstance(grader, Grading) and setup.search.guards else None
    known = {*(f"kind:{task.kind}" for task in evolve), *(f"check:{mark}" for mark in marks or ())}
    for guard in setup.search.guards:
        if guard not in known and (marks is not None or guard.startswith("kind:")):
            raise BadInput(f"No evolve task has the guarded {guard!r}.{suggest(guard, known)}")


def start(run: Run, setup: Setup, wanted: Manifest, prices: dict[str, Any]) -> str:
    """Journals a new run, and says why it is one."""
    earlier = Run.all(run.journal)
    changed = changes(earlier[-1].started.manifest, wanted) if earlier else []
    head = commit = ""
    if repository := setup.repository:
        head = commit = repository.resolve("HEAD")
        committed = repository.harness(head, setup.policy.hides)
        if committed.digest != setup.baseline.digest:
            message = "Start from the working tree\n\nThe baseline holds uncommitted changes.\n"
            commit = repository.commit(head, committed, setup.baseline, message)
    splits = dict(Counter(task.split for task in setup.tasks))
    history = _history(run.journal, wanted)
    run.journal.append(
        run.id, Started(wanted, splits, prices, history, head, commit, version("provolve"))
    )
    why = f": the {' and '.join(changed)} changed since run {earlier[-1].id}" if changed else ""
    return f"Starting run {run.id}{why}."


def _history(journal: Journal, wanted: Manifest) -> tuple[EditReport, ...]:
    """Edits that reviewers declined, and those shown to harm this very agent on these tasks."""
    history = [
        EditReport(entry.event.edit, "refused", f"a reviewer declined it: {entry.event.reason}")
        for entry in journal.read(None, Declined)
    ]
    for run in Run.all(journal):
        if not changed_trials(run.started.manifest, wanted):
            reported = journal.last(run.id, Reported)
            history += [
                report
                for report in (reported.edits if reported else ())
                if report.fate == "dropped" and report.effect and report.effect.high < 0
            ]
    return tuple(history)


def _plain(settings: msgspec.Struct) -> dict[str, Any]:
    """Settings as they read back from the journal."""
    return msgspec.json.decode(msgspec.json.encode(settings), type=dict[str, Any])
