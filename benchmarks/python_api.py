"""Times one job through the command line, `provolve.evolve` and A-Evolve's classes.

    python benchmarks/python_api.py [--sizes small large] [WAY ...]

The model is simulated: by speed/server.py with no latency, or by a function with the same odds.
Each way runs in a process of its own, and its figures include starting that process.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from speed.run import PROVOLVE, model, timed

import provolve

SIZES = {"small": (150, 500), "large": (3000, 8000)}  # tasks and trials
TOPICS = 20
PROMPT = "Label the topic."
ROWS, COUNT = Path("rows.jsonl"), Path("trials.txt")

rng = random.Random(0)


def answer(prompt, question):
    label = "label" + re.match(r"topic (\d+) ", question)[1]
    return label if rng.random() < (0.9 if f'{label}"' in prompt else 0.3) else "unsure"


def one_call(trials, agent=None, **options):
    harness = {"prompts/system.md": PROMPT}
    return provolve.evolve(harness, ROWS, agent, budget=trials, folder="run", **options)


def built_in(trials):
    return one_call(trials, model="openai/m")


def sync_server(trials):
    def agent(harness, task, model):
        return model(harness.messages(task))

    return one_call(trials, agent, model="openai/m")


def async_server(trials):
    async def agent(harness, task, model):
        return await model(harness.messages(task))

    return one_call(trials, agent, model="openai/m")


def function(trials):
    def agent(harness, task):
        return answer(harness.get("examples.jsonl", ""), task.input)

    return one_call(trials, agent, grader=lambda task, output: output == task.expected)


class Labeller(provolve.BaseAgent):
    def solve(self, task):
        return provolve.Trajectory(task.id, answer(self.system_prompt, task.input))


def evolver(trials, agent):
    class Topics(provolve.BenchmarkAdapter):
        def get_tasks(self, split="train", limit=10):
            rows = map(json.loads, ROWS.read_text().splitlines())
            chosen = [row for row in rows if row["split"] == split][:limit]
            return [provolve.Task(r["id"], r["input"], {"label": r["expected"]}) for r in chosen]

        def evaluate(self, task, trajectory):
            right = trajectory.output == task.metadata["label"]
            return provolve.Feedback(right, float(right))

    class Teacher(provolve.EvolutionEngine):
        def step(self, workspace, observations, history, trial):
            tried = {report.edit.hypothesis for report in history.edits}
            labels = [seen.task.metadata["label"] for seen in observations]
            new = next((label for label in labels if label not in tried), labels[0])
            # The server looks for a label at the very end of a message.
            workspace.write_prompt(f'{workspace.read_prompt()}\nSay "{new}" or {new}')
            return provolve.StepResult(True, new)

    provolve.AgentWorkspace("agent").write_prompt(PROMPT)
    config = provolve.EvolveConfig(
        max_cycles=trials, egl_window=trials, max_trials=trials, max_tasks=trials
    )
    config.agent_model = "openai/m"
    return provolve.Evolver(agent("agent"), Topics(), config, Teacher()).run()


def evolver_server(trials):
    return evolver(trials, Path)


def evolver_instance(trials):
    return evolver(trials, Labeller)


CALLS = (built_in, sync_server, async_server, function, evolver_server, evolver_instance)
WAYS = {call.__name__: call for call in CALLS}


def write_tasks(count):
    with ROWS.open("w") as rows:
        for n in range(count):
            words = " ".join(rng.randbytes(3).hex() for _ in range(12))
            row = {"id": f"task-{n}", "input": f"topic {n % TOPICS} {words}"}
            row |= {"expected": f"label{n % TOPICS}", "split": "train" if n % 3 else "test"}
            print(json.dumps(row), file=rows)


def measure(way, tasks, trials, tally):
    write_tasks(tasks)
    if way == "cli":
        timed(PROVOLVE, "init", ".", "--tasks", ROWS, "--model", "openai/m", "--prompt", PROMPT)
        wall, cpu, peak = timed(PROVOLVE, "run", "--budget-trials", trials)
        done = tally()["calls"]
    else:
        wall, cpu, peak = timed(sys.executable, __file__, way, "--alone", trials)
        done = int(COUNT.read_text())
        tally()
    print(
        f"  {way:17}{done:6} trials {wall:6.2f} s {cpu:6.2f} s of CPU "
        f"{1000 * cpu / done:5.2f} ms of CPU a trial {peak:4.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ways", nargs="*", default=["cli", *WAYS], help=", ".join(["cli", *WAYS]))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--alone", type=int, metavar="TRIALS", help="run one way, in this folder")
    arguments = parser.parse_args()
    if arguments.alone:
        COUNT.write_text(str(WAYS[arguments.ways[0]](arguments.alone).trials))
        return
    with model(0) as tally:
        for size in arguments.sizes:
            print("{}: {} tasks and a budget of {} trials".format(size, *SIZES[size]))
            for way in arguments.ways:
                with tempfile.TemporaryDirectory() as folder, chdir(folder):
                    measure(way, *SIZES[size], tally)


if __name__ == "__main__":
    main()
