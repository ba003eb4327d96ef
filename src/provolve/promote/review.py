"""A reviewer's decisions. An accepted part of a result is a small run with its own verdict."""

import time
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from provolve.engine import manifest, sealed
from provolve.engine.bench import Watcher, bench
from provolve.engine.events import Committed, Declined, Looked, Progress, Reported
from provolve.engine.runs import Run
from provolve.errors import BadInput
from provolve.evidence.events import Picked, searched
from provolve.harness.apply import Conflict, apply, build
from provolve.harness.edit import Edit
from provolve.harness.tree import Harness
from provolve.journal import Journal
from provolve.models.gateway import Gateway
from provolve.project import wiring
from provolve.project.project import Project
from provolve.promote import generations, promotion
from provolve.promote.events import Approved
from provolve.promote.promotion import Outcome
from provolve.records import digest
from provolve.search.events import Accepted, Estimate
from provolve.search.report import Standing

MOST_REASON_CHARS = 1000


def reject(journal: Journal, name: str | None, ids: Collection[int], reason: str) -> list[int]:
    """Turns down these edits, or with none all of them. It needs the journal's writer."""
    run, reason = promotion.find(journal, name), " ".join(reason.split())
    promotion.verdict_of(run)
    if not 0 < len(reason) <= MOST_REASON_CHARS:
        raise BadInput(
            f"Give a reason of up to {MOST_REASON_CHARS} characters. Later proposers read it."
        )
    edits = _named(run, ids) if ids else promotion.kept(run)
    earlier = promotion.rejections(run, edits)
    for edit in edits:
        if earlier.get(edit.id) != reason:
            journal.append(run.id, Declined(edit, reason))
    return [edit.id for edit in edits]


async def accept(
    project: Project, journal: Journal, watcher: Watcher, name: str | None, ids: Collection[int]
) -> Outcome:
    """Merges these edits, or with none all that were not rejected. A part costs sealed trials."""
    run = promotion.find(journal, name)
    promotion.verdict_of(run)
    kept = promotion.kept(run)
    rejected = promotion.rejections(run, kept)
    standing = [edit for edit in kept if edit.id not in rejected]
    chosen = _named(run, ids) if ids else standing
    if kept and not chosen:
        raise BadInput(f"Every edit of run {run.id} was rejected, so there is nothing to accept.")
    if len(chosen) == 1 and promotion.unreviewed_contracts(run, chosen):
        journal.append(run.id, Approved(chosen[0]))
        if any(edit not in chosen for edit in standing):
            return promotion.outcome("approved", run)
    if chosen == kept:
        return promotion.promote(project, run, approved=True)
    promotion.refuse_bundled_contracts(run, chosen)
    part = await _measured(project, run, chosen, watcher)
    # The reviewer saw the whole result's verdict. A part that does less well is theirs to see too.
    if not promotion.veto(part) and {*promotion.doubts(part)} - {*promotion.doubts(run)}:
        return promotion.outcome("queued", part, list(promotion.cautions(project, part)))
    return promotion.promote(project, part, approved=True)


def _named(run: Run, ids: Collection[int]) -> list[Edit]:
    kept = promotion.kept(run)
    if unknown := {*ids} - {edit.id for edit in kept}:
        known = ", ".join(str(edit.id) for edit in kept) or "none"
        raise BadInput(f"Run {run.id} proposes no edit {min(unknown)}. Its proposals: {known}.")
    return [edit for edit in kept if edit.id in ids]


async def _measured(project: Project, whole: Run, edits: Sequence[Edit], watcher: Watcher) -> Run:
    """The same part always has the same run, so accepting it again resumes, and is no new look."""
    journal, repository = whole.journal, project.repository
    source = searched(whole)
    baseline = source.baseline(repository)
    harness = _built(baseline, edits, whole)
    run = Run(journal, f"{source.id}-part-{digest(harness.digest)[:6]}")
    if run.concluded and run.progress.phase == "done":
        return run
    generations.plan(repository, source, harness)
    setup = wiring.setup(project, ref=source.started.commit)
    changed = manifest.changes(source.started.manifest, manifest.manifest(setup))
    if changed := [part for part in changed if part not in ("search", "verdict", "policy")]:
        raise BadInput(
            f"The {' and '.join(changed)} changed since run {source.id}, so a part of it cannot "
            "be measured as the whole was. Accept it whole, or run again."
        )
    models = replace(source.priced(setup.rig.models), search=None)
    gateway, began = Gateway(models, journal, run.id, setup.budget.usd, watcher.see), time.time()
    async with bench(setup.rig, gateway, journal, run.id, watcher) as runner:
        if not journal.last(run.id, Committed):
            _start(project, run, source, edits)
        repository.advance(str(run.branch), str(run.commit))
        if not (looked := journal.last(run.id, Looked)):
            *_, earlier = (entry.event for entry in journal.read(source.id, Looked))
            tasks = {task.id: task for task in setup.tasks}
            sample = sealed.Sample([tasks[id] for id in earlier.tasks], earlier.repeats)
            looked = sealed.announce(runner, baseline, harness, sample)
        watcher.see(f"Measuring this part on sealed tasks: {looked.trials:,} trials.")
        if not run.concluded:
            await sealed.measure(runner, looked, baseline, harness, setup.tasks)
    standing, seconds = Standing(run.incumbent), time.time() - began
    journal.append(run.id, Progress("done", standing, runner.finished, gateway.spent_usd, seconds))
    return run


def _built(baseline: Harness, edits: Sequence[Edit], whole: Run) -> Harness:
    harness, left_out = baseline, {*whole.incumbent} - {edit.id for edit in edits}
    for edit in edits:
        if missing := left_out.intersection(edit.needs):
            raise BadInput(f"Edit {edit.id} needs edit {min(missing)}. Take both, or neither.")
        try:
            harness = apply(harness, edit)
        except Conflict as error:
            raise BadInput(f"Edit {edit.id} does not apply without the others: {error}") from None
    return harness


def _start(project: Project, run: Run, source: Run, edits: Sequence[Edit]) -> None:
    """Journals what a search would have, so that status, audit and report read it as any run."""
    journal, started, variant = run.journal, source.started, tuple(edit.id for edit in edits)
    baseline = source.baseline(project.repository)
    harness = build(baseline, edits)
    message = f"Take edits {', '.join(map(str, variant))} of run {source.id}\n\n"
    message += "".join(f"Hypothesis: {' '.join(edit.hypothesis.split())}\n" for edit in edits)
    commit = project.repository.commit(started.commit, baseline, harness, message)
    reports = [
        replace(report, fate="dropped", reason="left out in review")
        if report.fate == "kept" and report.edit.id not in variant
        else report
        for report in source.edits()
    ]
    # With another proposer in its manifest, `run` never takes it for a search to resume.
    frozen = replace(started.manifest, search=started.manifest.search | {"proposer": ["review"]})
    if not journal.last(run.id, Picked):
        journal.append(run.id, Picked(source.id))
    if run not in Run.all(journal):
        journal.append(run.id, replace(started, manifest=frozen, history=()))
    journal.append(run.id, Accepted(variant, "picked in review", Estimate(0, 0, 0)))
    journal.append(run.id, Reported(tuple(reports), Standing(variant)))
    journal.append(run.id, Committed(variant, commit, harness.digest))
