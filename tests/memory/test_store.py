import math
import random
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from provolve import BadInput, Embedder, Memory
from provolve.memory import bm25
from provolve.memory.entry import Entry


def texts(entries):
    return [entry.text for entry in entries]


def by_the_formula(entries, query):
    bags = {entry.id: Counter(entry.text.split()) for entry in entries}
    mean = sum(bag.total() for bag in bags.values()) / len(bags)
    scores = Counter()
    for word in set(query.split()):
        holders = {id: bag for id, bag in bags.items() if word in bag}
        rarity = math.log(1 + (len(bags) - len(holders) + 0.5) / (len(holders) + 0.5))
        for id, bag in holders.items():
            damping = 1.2 * (0.25 + 0.75 * bag.total() / mean)
            scores[id] += rarity * bag[word] * 2.2 / (bag[word] + damping)
    return scores


@pytest.mark.parametrize("seed", range(5))
def test_recall_is_bm25_over_the_entries_that_stand(seed, monkeypatch):
    monkeypatch.setattr(bm25, "BLOCK", 16)
    draw, memory = random.Random(seed), Memory()

    def text():
        return " ".join(f"w{int(draw.paretovariate(0.7))}" for _ in range(draw.randint(1, 9)))

    for _ in range(300):
        entry = memory.write(text())
        if draw.random() < 0.3:
            memory.supersede(draw.choice([entry, *memory]), text())
    for query in (text() for _ in range(20)):
        scores = by_the_formula(memory, query)
        found = [scores[entry.id] for entry in memory.read(query, 7)]
        assert found == pytest.approx(sorted(scores.values(), reverse=True)[:7], rel=1e-5)


def test_an_outdated_fact_is_never_recalled():
    memory = Memory()
    memory.write("Lives in Oslo.", key="home")
    cat = memory.write("The cat is called Tom.")
    rome = memory.write("Lives in Rome.", key="home")
    porto = memory.supersede(rome, "Lives in Porto.")
    memory.supersede(cat.id, "The cat is called Tim.")
    assert texts(memory.read("Where does she live? Oslo?")) == ["Lives in Porto."]
    assert texts(memory.earlier(porto)) == ["Lives in Rome.", "Lives in Oslo."]
    assert memory.digest() == "- The cat is called Tim.\n- home: Lives in Porto."
    assert memory.digest("cat home", chars=23) == "- home: Lives in Porto." and len(memory) == 2
    with pytest.raises(BadInput, match="superseded already"):
        memory.supersede(cat, "Again.")


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Le café ferme.", "CAFE"),
        ("She moved twice.", "moving"),
        ("東京に住んでいます", "東京"),
        ("Москва", "москва"),
        ("near-miss", 'NEAR("miss" OR *) -- ; \0'),
    ],
)
def test_a_query_is_only_words(text, query):
    memory = Memory()
    memory.extend([Entry(text), Entry("Something else.")])
    assert texts(memory.read(query)) == [text]
    assert memory.read("the ?") == memory.read("") == memory.read(query, 0) == []


def test_the_newer_of_equals_comes_first():
    memory = Memory()
    memory.extend(Entry(f"price {n}") for n in range(100))
    assert texts(memory.read("price", 2)) == ["price 99", "price 98"]


def test_it_lasts_in_a_file_and_travels_as_json_lines(tmp_path):
    with Memory(tmp_path / "m.db") as memory, ThreadPoolExecutor(4) as pool:
        list(pool.map(memory.write, [f"fact {n}\n\u2028" for n in range(40)]))
        memory.write("old", key="k")
        memory.write("new", key="k", kind="pitfall", cue="hint", source="s")
    with Memory(tmp_path / "m.db") as memory:
        memory.save(pack := tmp_path / "m.jsonl")
        pack.write_bytes(b"\xef\xbb\xbf" + pack.read_bytes().replace(b"\n", b"\r\n"))
        (copy := Memory()).load(pack)
        assert texts(copy) == texts(memory) and len(copy) == 41
    assert copy.read("hint") == [Entry("new", "pitfall", "k", "hint", "s", 41)]
    assert copy.read("hint", without="s") == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "fine"}\n{"text": " "}', "line 2: An entry needs a text"),
        (b'{"text": "a", "provolve_format": 2}', "newer Provolve"),
        ('{"text": "Москва"}'.encode("cp1251"), "not UTF-8"),
    ],
)
def test_a_bad_file_adds_nothing(tmp_path, content, message):
    (path := tmp_path / "m.jsonl").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        (memory := Memory()).load(path)
    assert not len(memory)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "m.jsonl").write_text('{"text": "Le café ferme."}\r\n', encoding)
    assert texts(Memory().load(path)) == ["Le café ferme."]


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(BadInput, match="Cannot write"):
        Memory().save(tmp_path)


def test_a_failed_write_leaves_no_trace():
    memory = Memory()
    with pytest.raises(BadInput, match="only text"):
        memory.extend([Entry("whole"), Entry("half \ud83d")])
    memory.write("other")
    assert memory.read("whole") == []


def test_another_programs_file_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / "a.db").execute("CREATE TABLE mine (x)").connection.close()
    (tmp_path / "b.db").write_text("Not a database, but long enough to look for a header in.")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(BadInput, match="memory"):
            Memory(path)
        assert path.read_bytes() == before


def test_vectors_are_merged_by_rank_and_kept_for_their_own_embedder(tmp_path):
    def embed(batch):
        asked.extend(batch)
        return [["car" in text or "auto" in text, "red" in text, 0.1] for text in batch]

    asked = []
    with Memory(tmp_path / "m.db", embed) as memory:
        for text in ("red car", "red wine", "blue car", "tea", "old car"):
            last = memory.write(text)
        memory.supersede(last, "coffee")
        assert texts(memory.read("auto", 2)) == ["blue car", "red car"]
        assert texts(memory.read("red auto", 3))[2] == "blue car"
    asked.clear()
    assert texts(Memory(tmp_path / "m.db", embed).read("auto", 1)) == ["blue car"]
    assert len(asked) == 2  # the probe and the query
    other = Memory(
        tmp_path / "m.db", lambda batch: [[1, "wine" in t or "auto" in t] for t in batch]
    )
    assert texts(other.read("auto", 1)) == ["red wine"]


def test_a_real_embedder_finds_what_shares_no_word():
    pytest.importorskip("onnxruntime")
    try:
        embedder = Embedder()
    except OSError as error:
        pytest.skip(f"The model cannot be downloaded: {error}")
    memory = Memory(embed=embedder)
    facts = ["She drives a red Toyota.", "He is allergic to peanuts.", "Rent is due on Monday."]
    memory.extend(map(Entry, facts))
    for fact, query in zip(facts, ["Which car?", "Food to avoid", "Paying landlord"], strict=True):
        assert texts(memory.read(query, 1)) == [fact]
