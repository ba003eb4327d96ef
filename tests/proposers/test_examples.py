import pytest
from msgspec.structs import replace

from provolve.errors import BadInput
from provolve.harness.edit import Edit
from provolve.harness.operations import AddExample
from provolve.harness.policy import Policy
from provolve.proposers.choose import choose
from provolve.search.report import EditReport
from provolve.tasks.task import Grade, Task
from provolve.trials.trial import Trial


def failed(*answers, **fields):
    tasks = [Task(str(n), f"Input {n}", expected=a, **fields) for n, a in enumerate(answers)]
    return [(task, Trial("", task.id, "wrong", Grade(()))) for task in tasks]


def tried(task, answer, fate):
    return EditReport(Edit("prompt", "h", (AddExample(f"Input {task}", answer, task),)), fate)


async def test_labels_with_no_example_come_first_and_each_edit_reads_one_task(brief):
    harness = {"examples.jsonl": '{"input": "x", "output": "shown"}\n'}
    failures = failed("shown", "shown", "shown", "live", "rare", "often", "often")
    made = brief(harness, failures, history=[tried("9", "live", "live")])
    edits = (await choose("examples").propose(made)).edits
    assert [(edit.read, edit.operations[0].output) for edit in edits] == [
        (("5",), "often"),
        (("4",), "rare"),
        (("0",), "shown"),
    ]
    assert "often" in edits[0].hypothesis
    assert "rare" not in edits[1].hypothesis + edits[1].cause  # it may be one task's own answer


async def test_a_dropped_example_gives_way_to_another_with_its_context(brief):
    made = brief({}, failed("a", "a", context={"tier": "gold"}))
    [first, _] = (await choose("examples").propose(made)).edits
    made = brief({}, made.failures, history=[EditReport(first, "dropped")])
    [edit] = (await choose("examples").propose(made)).edits
    assert edit.operations == (AddExample("tier: gold\n\nInput 1", "a", "1"),)


async def test_it_says_why_it_has_no_edit(brief):
    proposer = choose("examples")
    assert "expected answer" in (await proposer.propose(brief({}, failed(None)))).error
    closed = brief({}, failed("a"), policy=Policy(evolve=("agent.py",)))
    assert "examples.jsonl is not on the `evolve` list" in (await proposer.propose(closed)).error


def test_a_proposer_is_found_by_name_or_path():
    assert choose("provolve.proposers.examples:ExamplesProposer").name == "examples"
    with pytest.raises(BadInput, match="Did you mean 'examples'"):
        choose("example")
    with pytest.raises(BadInput, match="no proposer"):
        choose("json:loads")
    with pytest.raises(BadInput, match="with no arguments"):
        choose("zipfile:ZipFile")


async def test_many_labels_are_bundled_and_no_example_is_proposed_twice(brief):
    failures = failed(*(f"label {n % 26}" for n in range(32)))
    edits = (await choose("examples").propose(brief({}, failures, bundle=8, count=2))).edits
    assert [len(edit.operations) for edit in edits] == [6, 6]
    assert all(edit.read == tuple(op.task for op in edit.operations) for edit in edits)
    assert len({op.output for edit in edits for op in edit.operations}) == 12

    history = [EditReport(replace(edit, id=n), "live") for n, edit in enumerate(edits, 1)]
    again = brief({}, failures, bundle=8, count=9, history=history)
    edits += (await choose("examples").propose(again)).edits
    assert sorted(task for edit in edits for task in edit.read) == sorted(map(str, range(32)))


@pytest.mark.parametrize(
    "answers",
    [
        [f"listed {n % 26}" for n in range(32)],
        [f"label {n % 10}" for n in range(32)],
        [f"city {n}" for n in range(32)],
        [str(100 + n % 26) for n in range(32)],
        [f"{'A long answer. ' * 5}{n % 26}" for n in range(32)],
    ],
)
async def test_listed_or_few_labels_and_open_answers_stay_one_to_an_edit(brief, answers):
    harness = {"prompts/system.md": ", ".join(f"listed {n}" for n in range(26))}
    edits = (await choose("examples").propose(brief(harness, failed(*answers), bundle=8))).edits
    assert [len(edit.operations) for edit in edits] == [1, 1, 1]
