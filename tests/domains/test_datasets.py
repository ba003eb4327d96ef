"""Harbor's datasets, trajectories and settings: all that needs no running Harbor."""

import json
import os
import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import typer

from provolve.cli.main import app
from provolve.domains import registry
from provolve.domains.harbor import atif
from provolve.errors import BadInput
from provolve.harness import markdown
from provolve.models.chat import Step, Usage


def test_folders_become_split_tasks(dataset):
    data, other = dataset(), dataset("other")
    for n in range(30):
        files = {"environment/bug.py": f"x = {n}"}
        data.add(f"set/bug-{n}", "Fix the failing tests.", files=files)
    saved = "\ufeff<!-- canary GUID 1 -->\r\n\r\nWrite a parser.\r\n"
    other.add("bug-0", saved, toml='[metadata]\ncategory = "parsing"')

    start = registry.start("coding", [str(data.root), f"ood={other.root}"])

    splits = Counter(task.split for task in start.tasks)
    assert splits.keys() == {"evolve", "heldout", "ood"} and splits.total() == 31
    last = start.tasks[-1]
    assert (last.id, last.input, last.kind) == ("ood/bug-0", "Write a parser.", "parsing")
    assert start.tables["domain"]["data"] == {"tasks": str(data.root), "ood": str(other.root)}


def test_apex_agents_is_never_evolved_on_under_any_name(domain, dataset):
    free, renamed = dataset(), dataset("renamed")
    free.add("free", "Write a memo.")
    for n in range(6):
        renamed.add(f"world-{n}", f"Value firm {n}.", toml=f'[task]\nname = "mercor/world-{n}"')
    with pytest.raises(BadInput, match="evaluation only"):
        registry.start("workspace", [str(renamed.root)])

    domain.init("workspace", f"--data={free.root}", f"--data=heldout={renamed.root}")
    path = domain.cli.folder / "tasks.jsonl"
    path.write_text(path.read_text().replace('"split":"heldout"', '"split":"evolve"', 1))
    assert "evaluation only" in domain.cli("run", code=2).stderr


def test_a_name_is_downloaded_once_and_never_in_part(dataset, tmp_path, monkeypatch):
    """A script stands in for Harbor's download, which needs its registry."""
    (data := dataset()).add("only", "Do it.")
    (script := tmp_path / "harbor").write_text(
        f'#!/bin/sh\necho "$1 $2 $3 $HARBOR_TELEMETRY" >>{tmp_path}/calls; mkdir "$5"\n'
        f'case $3 in swe-bench/*) cp -r {data.root} "$5";; esac\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings = [f"harbor={script}"]

    for _ in range(2):
        assert registry.start("swe-verified", settings=settings).tasks[0].id == "only"
        with pytest.raises(BadInput, match="could not download acme/typo"):
            registry.start("coding", ["acme/typo"], settings=settings)

    assert (tmp_path / "calls").read_text().splitlines() == [
        "datasets download swe-bench/swe-bench-verified 0",
        *["datasets download acme/typo 0"] * 2,
    ]


def test_settings_are_checked_and_written():
    chosen = ["memory_chars=900", "env=A_KEY", "env=B_KEY", "options.depth=2", "python=env/python"]
    assert registry.start("memory", settings=chosen).tables["domain"] == {
        "name": "memory",
        "memory_chars": 900,
        "env": ("A_KEY", "B_KEY"),
        "options": {"depth": "2"},
        "python": os.getcwd() + "/env/python",  # noqa: PTH109
    }
    for wrong, said in [("enviroment=x", "mean 'environment'"), ("memory_chars=0", ">= 1")]:
        with pytest.raises(BadInput, match=said):
            registry.start("memory", settings=[wrong])
    with pytest.raises(BadInput, match=r"\$\.env") as refusal:  # it would have been committed
        registry.start("memory", settings=["env=A_KEY=sk-decoy"])
    assert "sk-decoy" not in str(refusal.value)


@pytest.mark.parametrize("toml", ["[metadata", 'metadata = "x"', "[[steps]]"])
def test_a_malformed_task_is_named(dataset, toml):
    (data := dataset()).add("odd", "Do it.", toml=toml)
    with pytest.raises(BadInput, match=r"odd/task\.toml"):
        registry.start("coding", [str(data.root)])


def test_a_trajectory_survives_the_round_trip(tmp_path):
    steps = [
        Step("user", "List both."),
        Step("assistant", "Looking."),
        Step("tool_call", '{"path":"a"}', "ls"),
        Step("tool_call", '{"path":"é"}', "cat"),
        Step("tool_result", "one", "ls"),
        Step("tool_result", "two", "cat"),
        Step("tool_call", "{}", "ls"),
        Step("tool_result", "", "ls"),
        Step("assistant", "Done."),
        Step("log", "A warning."),
    ]
    written = atif.write(steps, Usage(10, 2), "openai/m", "session")
    (path := tmp_path / "trajectory.json").write_text("\ufeff" + json.dumps(written))
    assert [step["source"] for step in written["steps"]] == ["user", *["agent"] * 3, "system"]
    assert atif.read(path) == steps

    for text in ("[]", "{", json.dumps(written | {"schema_version": "ATIF-v2.0"})):
        path.write_text(text)
        with pytest.raises(BadInput, match="ATIF"):
            atif.read(path)


def test_a_run_is_written_as_trajectories_that_can_become_tasks(tickets, tmp_path):
    tickets("run", "--budget-trials", 120)
    paths = tickets.json("atif", "write", tmp_path / "out")
    tasks = map(json.loads, tickets("tasks", "list", "--json").stdout.splitlines())
    evolve = {task["id"] for task in tasks if task["split"] == "evolve"}
    assert paths and {json.loads(Path(p).read_text())["extra"]["task"] for p in paths} <= evolve

    parts = [{"type": "text", "text": "Where is the nearest dock?"}, {"type": "image"}]
    theirs = {"schema_version": "ATIF-v1.8", "steps": [{"source": "user", "message": parts}]}
    (tmp_path / "theirs.json").write_text(json.dumps(theirs))
    (log := tmp_path / "log.jsonl").write_text(
        tickets("atif", "read", tmp_path / "theirs.json").stdout
    )
    assert "Added 1 task" in tickets("tasks", "from-traces", log, "--rubric", "It helps").stdout


def test_the_agent_skill_names_only_real_commands_and_flags():
    path = Path(__file__).parents[2] / "integrations/skills/provolve/SKILL.md"
    assert markdown.front_matter(path.read_text())["name"] == path.parent.name
    commands = typer.main.get_command(app).commands
    used = re.findall(r"`provolve (?:-C DIR )?([^`]+)`", path.read_text())
    assert len(used) > 10
    for name, *words in map(shlex.split, used):
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags
