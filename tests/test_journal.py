import asyncio
import sqlite3

import pytest

from provolve.errors import BadInput, GateFailed
from provolve.journal import Journal, has_writer
from provolve.records import Record


class Said(Record, frozen=True):
    text: str


class Counted(Record, frozen=True):
    number: int


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a folder?" / "journal.db"
    with Journal.write(path) as journal:
        journal.append("a", Said("one"), "k")
        journal.append("b", Counted(2))
        journal.append("a", Counted(3), "k")
        journal.append("a", Said("four"))
    return path


def test_events_are_read_by_run_kind_and_key(path):
    with Journal.view(path) as journal:
        assert [e.seq for e in journal.read("a", Said, Counted)] == [1, 3, 4]
        assert [e.event.number for e in journal.read(None, Counted)] == [2, 3]
        assert [e.seq for e in journal.read("a", Said, Counted, after=3)] == [4]
        assert journal.last("a", Said, key="k") == Said("one")
        assert journal.last("b", Said) is None
        assert (journal.count("a", Said), journal.verify()) == (2, 4)


@pytest.mark.parametrize(
    "change",
    [
        """UPDATE events SET body = CAST('{"number":9}' AS BLOB) WHERE seq = 2""",
        "UPDATE events SET run = 'a' WHERE seq = 2",
        "DELETE FROM events WHERE seq = 2",
    ],
)
def test_any_change_breaks_the_chain(path, change):
    with sqlite3.connect(path) as database:
        database.execute(change)
    with Journal.view(path) as journal, pytest.raises(GateFailed, match="altered"):
        journal.verify()


def test_one_writer_and_any_number_of_viewers(path):
    with Journal.write(path) as writer, Journal.view(path) as viewer:
        assert has_writer(path)
        with pytest.raises(BadInput, match="Another provolve"), Journal.write(path):
            pass
        writer.append("a", Said("five"))
        assert viewer.last("a", Said) == Said("five")
    assert not has_writer(path)


def test_a_newer_format_or_a_foreign_file_is_refused(path):
    with sqlite3.connect(path) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(BadInput, match="newer"), Journal.view(path):
        pass
    (other := path.with_name("other.db")).write_text("not a database, but long enough to try")
    with pytest.raises(BadInput, match="not a readable journal"), Journal.write(other):
        pass


async def test_a_shared_event_is_stored_when_its_caller_goes_on_or_is_cancelled(path):
    with Journal.write(path) as writer, Journal.view(path) as viewer:

        async def store(number):
            for _ in range(number % 7):
                await asyncio.sleep(0)
            try:
                await writer.share("c", Counted(number), str(number))
            finally:
                assert viewer.last("c", Counted, key=str(number)) == Counted(number)

        callers = [asyncio.create_task(store(number)) for number in range(30)]
        await asyncio.sleep(0)
        callers[0].cancel()
        await asyncio.gather(*callers[1:])
        assert callers[0].cancelled() and viewer.verify() == 34
