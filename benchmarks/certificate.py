"""CPU time and memory of the commands that read a whole run, as the run grows.

    python benchmarks/certificate.py [TRIALS ...]

A real run on a scripted model is padded with copies of its own jobs, trials and model calls.
"""

import csv
import os
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from provolve.engine.events import Reported
from provolve.engine.runs import Run
from provolve.models.ledger import Settled
from provolve.project.project import Project
from provolve.search.events import Issued, Measured
from provolve.testing.server import ScriptedServer
from provolve.trials.trial import Trial

SIZES = (10_000, 100_000)
COMMANDS = ("report", "verify cert.json", "review", "pareto", "check HEAD --replay")
TICKETS = files("provolve.project.demo") / "tasks.csv"
LABELS = {row["input"]: row["expected"] for row in csv.DictReader(TICKETS.open())}


def learner(body: dict) -> str:
    """It knows a label once it has seen an example of it."""
    *earlier, last = (message["content"] for message in body["messages"])
    return LABELS[last] if LABELS[last] in earlier else "billing"


def provolve(*words: object) -> str:
    """CPU time and peak memory, which Linux never puts below this process's own."""
    command = [sys.executable, "-m", "provolve", *map(str, words)]
    quiet = subprocess.DEVNULL
    _, status, used = os.wait4(subprocess.Popen(command, stdout=quiet, stderr=quiet).pid, 0)
    assert status == 0, command
    return f"{used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss / 1024:.0f} MB"


def pad(run: Run, copied: list, trials: int) -> None:
    journal = run.journal
    reported = journal.last(run.id, Reported)
    each = sum(isinstance(entry.event, Trial) for entry in copied)
    for copy in range(journal.count(run.id, Trial), trials, each):
        for entry in copied:
            journal.append(run.id, entry.event, entry.key and f"copy{copy}.{entry.key}")
    journal.append(run.id, reported)


with tempfile.TemporaryDirectory() as folder, ScriptedServer(learner) as server:
    os.environ |= server.env
    os.chdir(folder)
    provolve("init", ".", "--tasks", TICKETS, "--model", "openai/scripted")
    provolve("run", "--budget-trials", 500)
    project = Project.find(Path())
    with project.view() as journal:
        copied = list(journal.read(Run.find(journal).id, Issued, Measured, Trial, Settled))
    print("Trials", *COMMANDS, sep=" | ")
    for size in [*map(int, sys.argv[1:])] or SIZES:
        with project.write() as journal:
            pad(run := Run.find(journal), copied, size)
            size = journal.count(run.id, Trial)
        print(f"{size:,}", *(provolve(*command.split()) for command in COMMANDS), sep=" | ")
