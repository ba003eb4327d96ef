"""Times memory's recall beside SQLite's FTS5, and a pack's way through the command line.

    python benchmarks/memory.py {recall,packs} [--entries N]

The text is synthetic, and the model is speed/server.py. `recall` exits with 1 if the 95th
percentile of any case passes 10 ms.
"""

import argparse
import json
import random
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles

from speed.run import PROVOLVE, model, timed

from provolve.memory.entry import Entry, write_file
from provolve.memory.store import Memory

TARGET_MS = 10
VOCABULARIES = {"50,000 words, Zipf": (50_000, 1.0), "50 words, even": (50, 0.0)}
ENTRY_WORDS = 20
QUERY_WORDS = (3, 12, 100)


def writer(size: int, skew: float) -> Callable[[int], str]:
    draw, vocabulary = random.Random(0), [f"w{rank}" for rank in range(size)]
    weights = list(accumulate((rank + 1) ** -skew for rank in range(size)))
    return lambda count: " ".join(draw.choices(vocabulary, cum_weights=weights, k=count))


def each(call: Callable[[str], object], texts: list[str]) -> list[float]:
    """CPU milliseconds of each call, which other load on the machine hardly changes."""
    times = []
    for text in texts:
        start = time.thread_time()
        call(text)
        times.append(1000 * (time.thread_time() - start))
    return times


def fts5(texts: list[str]) -> Callable[[str], object]:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE VIRTUAL TABLE entries USING fts5(text)")
    database.executemany("INSERT INTO entries VALUES (?)", zip(texts))
    search = "SELECT text FROM entries(?) ORDER BY rank LIMIT 5"
    return lambda query: database.execute(search, (" OR ".join({*query.split()}),)).fetchall()


def recall(entries: int = 100_000) -> int:
    worst = 0.0
    print(f"{entries:,} entries of {ENTRY_WORDS} words; CPU time")
    for name, shape in VOCABULARIES.items():
        text = writer(*shape)
        texts = [text(ENTRY_WORDS) for _ in range(entries)]
        with tempfile.TemporaryDirectory() as folder, Memory(Path(folder, "memory.db")) as memory:
            start = time.process_time()
            memory.extend(map(Entry, texts))
            loading = time.process_time() - start
            writing = median(each(memory.write, [text(ENTRY_WORDS) for _ in range(100)]))
            print(f"{name}: loading {loading:.1f} s, one write {writing:.2f} ms")
            peer = fts5(texts)
            memory.read("numpy is imported on the first read")
            for words in QUERY_WORDS:
                queries = [text(words) for _ in range(200)]
                times = each(memory.read, queries)
                slow = quantiles(times, n=20)[-1]
                worst = max(worst, slow)
                print(
                    f"  {words:3}-word query: median {median(times):.1f} ms, 95% {slow:.1f} ms; "
                    f"FTS5's median {median(each(peer, queries[:11])):.0f} ms"
                )
    return int(worst > TARGET_MS)


def packs(entries: int = 20_000) -> int:
    text, pack = writer(50_000, 1.0), Path("pack.jsonl")
    commands = {
        "import": ("lessons", "import", pack),
        "run": ("run", "--budget-trials", 2000),
        "export": ("lessons", "export", "learned.jsonl"),
    }
    for lessons in (entries // 100, entries):
        with tempfile.TemporaryDirectory() as folder, chdir(folder), model(0):
            write_file(pack, (Entry(text(ENTRY_WORDS)) for _ in range(lessons)))
            rows = (
                {"input": f"topic {n % 20} {text(12)}", "expected": f"label{n % 20}"}
                for n in range(600)
            )
            Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
            timed(PROVOLVE, "init", ".", "--tasks", "rows.jsonl", "--model", "openai/m")
            print(f"{lessons:,} lessons, 600 tasks and a budget of 2,000 trials")
            for name, words in commands.items():
                _, cpu, peak = timed(PROVOLVE, *words)
                print(f"  {name:7}{cpu:6.1f} s of CPU {peak:4.0f} MB")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("recall", "packs"))
    parser.add_argument("--entries", type=int)
    arguments = parser.parse_args()
    part = recall if arguments.part == "recall" else packs
    sys.exit(part(arguments.entries) if arguments.entries else part())
