import pytest

from provolve.errors import BadInput
from provolve.harness.tree import File, Harness
from provolve.models.chat import Reply, Usage
from provolve.tasks.task import PublicTask
from provolve.trials.builtin import BuiltinAgent, messages

TEXTS = {
    "prompts/system.md": "---\ninputs: a\n---\nRoute.\n",
    "prompts/fragments/b.md": "<!-- provolve:fixed -->\nSecond.\n<!-- /provolve:fixed -->\n",
    "prompts/fragments/a.md": "First\nof all.\n",
    "prompts/fragments/.DS_Store": "\0",
    "skills/sums/SKILL.md": "---\nname: sums\ndescription: For sums.\n---\n\nAdd.\n",
    "skills/sums/notes.md": "Unread.",
    "memory/playbook.jsonl": '{"text": "Check twice.", "helpful": 3}\n',
    "examples.jsonl": '{"input": "1+1", "output": "2"}\n\n',
    "validators.jsonl": '{"type": "max_words", "value": 1}\n{"type": "regex", "pattern": "4"}\n',
}
TASK = PublicTask("7", " 2+2 ")


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_harness_becomes_the_request(mark, end):
    harness = Harness.of({path: mark + text.replace("\n", end) for path, text in TEXTS.items()})
    assert [(m["role"], m["content"]) for m in messages(harness, TASK)] == [
        (
            "system",
            "Route.\n\nFirst\nof all.\n\nSecond.\n\n## Skill: sums\n\nFor sums.\n\nAdd.\n\n"
            "## Notes from earlier work\n\n- Check twice.",
        ),
        ("user", "1+1"),
        ("assistant", "2"),
        ("user", " 2+2 "),
    ]


def test_context_comes_before_the_input_and_an_empty_harness_adds_nothing():
    task = PublicTask("7", "Write.", {"client": "Åsa", "sizes": [1, 2]})
    assert messages(Harness.of({}), task) == [
        {"role": "user", "content": "client: Åsa\nsizes: [1,2]\n\nWrite."}
    ]


async def test_validators_speak_in_the_trace_and_leave_the_answer_alone():
    class Line:
        async def chat(self, messages, **options):
            return Reply("It is 4", Usage())

    attempt = await BuiltinAgent().solve(Harness.of(TEXTS), TASK, Line())
    assert attempt.output == "It is 4"
    assert [step.text for step in attempt.steps] == [
        "Validator max_words: 3 words; the most allowed is 1.",
        "Validator regex: passed.",
    ]


@pytest.mark.parametrize(
    ("path", "data", "cause"),
    [
        ("examples.jsonl", b'\n{"input": "a"}', "examples.jsonl, line 2: .*output"),
        ("examples.jsonl", b'{"input": "caf\xe9", "output": ""}', "examples.jsonl is not UTF-8"),
        ("prompts/system.md", "Hi".encode("utf-16"), "system.md is not UTF-8"),
        ("validators.jsonl", b'{"type": "max_word"}', "validators.jsonl: .*max_words"),
    ],
)
def test_a_malformed_file_is_named(path, data, cause):
    with pytest.raises(BadInput, match=cause):
        messages(Harness({path: File(data)}), TASK)


def test_prose_between_two_rules_is_not_taken_for_front_matter():
    prompt = "---\nYou route tickets.\n---\nBe brief."
    assert messages(Harness.of({"prompts/system.md": prompt}), TASK)[0]["content"] == prompt


def test_a_skill_whose_front_matter_is_not_quite_yaml_still_loads():
    skill = "---\nname: a\ndescription: Use when: it rains\n---\nBring a hat."
    [system, _] = messages(Harness.of({"skills/a/SKILL.md": skill}), TASK)
    assert system["content"] == "## Skill: a\n\nUse when: it rains\n\nBring a hat."
