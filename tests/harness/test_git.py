import random

import pytest

from provolve.harness.git import Repository
from provolve.harness.tree import File, Harness

PATHS = ["a", "b/c", "b/d e", 'q"uo\\te', "new\nline", "å/ö.md", "-dash", "bytes\udcff"]
CONTENTS = [b"", b"text\r\n", b"\0\xff", b"data 3\ndone\n", b"no last newline"]


@pytest.fixture
def repository(tmp_path):
    """A project below the top of a repository that has one commit."""
    (tmp_path / "the project").mkdir()
    (tmp_path / "outside").write_text("Not the harness's.")
    top = Repository(tmp_path)
    top.git("init")
    top.git("add", ".")
    top.git("commit", "-m", "First", env=top.identity)
    return Repository(tmp_path / "the project")


def test_a_line_of_commits_holds_each_harness_and_moves_nothing(repository):
    rng, refs = random.Random(0), repository.git("for-each-ref")
    harnesses = [
        Harness({p: File(rng.choice(CONTENTS), rng.random() < 0.3) for p in rng.sample(PATHS, 4)})
        for _ in range(12)
    ]
    harnesses += [Harness.of({path: "x"}) for path in ("b", "b/c", "b")]  # a file, then a folder
    steps = [(harness, f"Step {n}\n\ndone\n") for n, harness in enumerate(harnesses)]
    tip = repository.commits(repository.resolve("HEAD"), Harness({}), steps)

    for back, (harness, message) in enumerate(reversed(steps)):
        assert repository.harness(f"{tip}~{back}", lambda _: False).files == harness.files
        assert repository.git("show", "-s", "--format=%B", f"{tip}~{back}") == message
    assert repository.resolve(f"{tip}~{len(steps)}") == repository.resolve("HEAD")
    assert repository.git("show", f"{tip}:outside") == "Not the harness's."
    assert repository.git("for-each-ref") == refs
    assert not repository.git("status", "--porcelain")
    repository.git("fsck", "--strict")
