"""init, doctor, run and the commands that look at a run, as a user types them."""

import asyncio
import json
import random
import signal
import threading

import pytest

from provolve.testing.server import Fault


def test_a_table_goes_in_and_a_proven_branch_comes_out(tickets, model):
    head = tickets.git("rev-parse", "HEAD")
    assert "48 held-out tasks can prove" in tickets("doctor").stdout
    assert tickets.json("eval")["score"] == pytest.approx(1 / 6)
    before = len(model.requests)

    result = tickets.json("run", "--budget-trials", 600)

    assert result["verdict"] == "improved"
    assert result["baseline"] == pytest.approx(1 / 6)
    assert result["interval"][0] > 0.2 and result["interval"][0] < result["gain"]
    assert result["trials"] == len(model.requests) - before <= 600
    assert tickets.git("rev-parse", result["branch"]) == result["commit"]
    assert (tickets.git("rev-parse", "HEAD"), tickets.git("status", "--porcelain")) == (head, "")
    commits = tickets.git("log", "--format=%B%x00", f"{head}..{result['branch']}").split("\0")[:-1]
    assert len(commits) >= result["kept"] > 1
    assert all("Hypothesis: " in message and " points (" in message for message in commits)

    assert (
        tickets("status").stdout.splitlines()[1].startswith("Improved: the score went from 16.7%")
    )
    assert sum(edit["fate"] == "kept" for edit in tickets.json("log")) == result["kept"]
    assert "+++ b/examples.jsonl" in tickets("diff").stdout
    assert "is sound" in tickets("audit").stdout
    assert tickets.json("readjudicate")["changed"] == 0
    strict = tickets.json("readjudicate", "--noise", 1)
    assert strict["changed"] and "under the noise floor" in strict["duels"][0]["reason"]

    sealed = [json.loads(line) for line in tickets("tasks", "list", "--json").stdout.splitlines()]
    examples = tickets.git("show", f"{result['branch']}:examples.jsonl")
    assert not any(task["input"] in examples for task in sealed if task["split"] == "heldout")

    paid = len(model.requests)
    assert tickets.json("run")["commit"] == result["commit"]
    assert len(model.requests) == paid, "a finished run is not paid for again"
    again = tickets.json("reevaluate")
    assert (again["looks"], again["score"]) == (2, result["score"])
    assert again["interval"][0] < result["interval"][0]
    assert "is sound" in tickets("audit").stdout


def test_high_concurrency_does_not_waste_a_small_budget(tickets):
    assert tickets.json("run", "--budget-trials", 200, "--concurrency", 64)["verdict"] == "improved"


def test_calibrate_tells_a_steady_agent_from_a_coin(tickets, model):
    assert tickets.json("calibrate")["noise"] == 0
    rng = random.Random(0)
    model.script = lambda body: rng.choice(["billing", "repair", "account"])
    assert 0.05 < tickets.json("calibrate")["noise"] < 0.2


def test_uncommitted_work_is_the_baseline_and_is_left_alone(tickets, model):
    prompt = tickets.folder / "prompts/system.md"
    prompt.write_text("Route it with care.\n")
    result = tickets.json("run", "--budget-trials", 200)
    assert model.requests[0]["messages"][0]["content"] == "Route it with care."
    assert tickets.git("show", f"{result['branch']}:prompts/system.md") == "Route it with care."
    assert tickets.git("status", "--porcelain") == "M prompts/system.md"

    prompt.write_text("Route it fast.\n")
    assert "the harness changed since run" in tickets("run", "--budget-trials", 200).stderr


def test_a_look_at_sealed_tasks_outlasts_the_run(tickets):
    first = tickets.json("run", "--budget-trials", 400)
    tickets.json("eval", "--split", "heldout", "--ref", f"{first['branch']}~1")
    assert tickets.json("run", "--budget-trials", 400, "--seed", 1)["looks"] == 3


def test_an_outage_pauses_and_is_never_a_score(tickets, model):
    config = tickets.folder / "provolve.toml"
    config.write_text(config.read_text().replace("[models]", "[models]\nretry_seconds = 0.3"))
    model.script = lambda body: model.learner(body) if len(model.requests) < 60 else Fault(503)
    assert "Paused" in tickets("run", "--budget-trials", 400, code=3).stderr
    assert tickets.json("status")["phase"] == "paused"

    model.script = model.learner
    result = tickets.json("run")
    assert result["baseline"] == pytest.approx(1 / 6)
    assert result["trials"] <= 400, "a bare `run` keeps the budget of the run that it resumes"


@pytest.mark.parametrize("how", ["stop", "interrupt"])
def test_stopping_keeps_every_paid_trial(tickets, model, how):
    reached = threading.Event()

    async def slow(body):
        if len(model.requests) > 40:
            reached.set()
            await asyncio.sleep(1)
        return model.learner(body)

    model.script = slow
    with tickets.start("run", "--budget-trials", 400) as running:
        assert reached.wait(60)
        if how == "stop":
            assert "Another provolve command" in tickets("run", code=2).stderr
            assert "Stopped" in tickets("stop").stdout
        else:
            running.send_signal(signal.SIGINT)
        running.communicate()
    assert running.returncode == 3
    assert tickets.json("status")["trials"] == len(model.requests)
    model.script = model.learner
    assert tickets.json("run")["trials"] == len(model.requests)


def test_a_run_whose_proposals_all_fail_gives_no_result(tickets, model):
    config = tickets.folder / "provolve.toml"
    config.write_text(config.read_text().replace("[models]", '[models]\nsearch = "openai/poor"'))
    model.script = lambda body: "No idea." if body["model"] == "poor" else model.learner(body)
    assert "Every proposal failed" in tickets("run", code=1).stderr
    status = tickets.json("status")
    assert (status["phase"], status["verdict"]) == ("failed", None)


def test_a_budget_that_ends_before_any_proposal_gives_no_result(tickets, model):
    with (tickets.folder / "provolve.toml").open("a") as config:
        config.write('[models.prices]\n"openai/scripted" = { input = 1, output = 0.1 }\n')
    usage = {"prompt_tokens": 500, "completion_tokens": 1}
    model.script = lambda body: {"content": "billing", "usage": usage}
    assert "before its first proposal" in tickets("run", "--budget-usd", 0.012, code=3).stderr
    assert tickets.json("status")["verdict"] is None


def test_the_dollar_cap_covers_the_verdict_too(tickets, model):
    with (tickets.folder / "provolve.toml").open("a") as config:
        config.write('[models.prices]\n"openai/scripted" = { input = 10, output = 0.1 }\n')
    assert "too small" in tickets("run", "--budget-usd", 0.001, code=2).stderr
    assert not model.requests
    small = tickets.json("run", "--budget-usd", 0.08, "--seed", 1)
    assert small["cost_usd"] <= 0.08 and small["search"]["proposed"]
    assert small["splits"]["heldout"]["score"]["tasks"] < 48, "the verdict leaves room to search"
    result = tickets.json("run", "--fresh", "--budget-usd", 0.5, "--concurrency", 64)
    assert 0 < result["cost_usd"] <= 0.5
    assert result["splits"]["heldout"]["score"]["tasks"] == 48
    tickets("audit")


def test_a_graders_open_file_is_flushed_at_the_end(tickets):
    log = tickets.folder.with_name("grader.log")
    (tickets.folder / "grade.py").write_text(
        f"log = open({str(log)!r}, 'w')\ndef grade(task, output):\n    return log.write('x')\n"
    )
    with (tickets.folder / "provolve.toml").open("a") as config:
        config.write('\n[grading]\ngrader = "grade.py:grade"\n')
    assert tickets.json("eval")["trials"] == len(log.read_text())
