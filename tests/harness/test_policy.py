import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pathspec import PathSpec

from provolve.errors import BadInput
from provolve.harness.policy import Policy

ANY = Policy(evolve=("*",), protected=("/Legal/",), hidden=("/data/tasks [v2].csv", "score.py"))


@pytest.mark.parametrize("path", ["prompts/system.md", "skills/a/SKILL.md", "examples.jsonl"])
def test_the_default_list_covers_the_workspace(path):
    assert Policy().refusal(path) is None


@pytest.mark.parametrize("path", ["agent.py", "Prompts/system.md", "prompts", "xprompts/a.md"])
def test_only_listed_paths_change(path):
    assert "`evolve` list" in Policy(hidden=("*.py",)).refusal(path)


@pytest.mark.parametrize(
    "path",
    [
        *("", "/etc/passwd", "../a", "a/../b", "a/./b", "a//b", "a/", "a\\b", "C:/a", "a\nb"),
        *("a\0", "provolve.toml.", "provolve.toml ", "GIT~1/config", ".g\u200cit/config", "\ud800"),
        "a" * 300,
    ],
)
def test_a_path_must_be_plain(path):
    assert "plain relative path" in ANY.refusal(path)


@pytest.mark.parametrize(
    "path",
    [
        *("provolve.toml", "PROVOLVE.TOML", "sub/provolve.toml", ".provolve/journal.db"),
        *(".git/config", ".gitignore", "a/.gitattributes", ".github/workflows/ci.yml", ".ci/run"),
        *(".env", ".env.local", "tests/a.py", "Tests/a.py", "src/test_a.py", "a.test.ts"),
        *("legal/terms.md", "data/tasks [v2].csv", "SCORE.PY", "\uff53core.py", "conftest.py"),
    ],
)
def test_some_paths_are_protected_whatever_is_listed(path):
    assert ANY.refusal(path) == f"{path} is protected."


def test_a_negation_cannot_unprotect_what_is_always_protected():
    policy = Policy(evolve=("*", "!b.md"), protected=("!tests/",), hidden=("!.env",))
    assert policy.refusal("tests/a.py") and policy.hides(".env") and policy.refusal("b.md")


def test_secrets_are_hidden_and_tests_are_not():
    hidden = [".env", "a/prod.env", "keys/owner.pem", "id_ed25519", "score.py", ".provolve/x"]
    shown = ["tests/a.py", "environment.py", "keyboard.py", "legal/terms.md", ".gitignore"]
    assert [path for path in hidden + shown if ANY.hides(path)] == hidden


@pytest.mark.parametrize("pattern", ["/a [1].csv", r"/a \[1\].csv", "./a [1].csv"])
def test_a_hidden_name_may_be_spelt_plainly_or_escaped(pattern):
    assert Policy(hidden=(pattern,)).hides("a [1].csv")


def test_hidden_files_may_not_be_mentioned_but_exceptions_may():
    hidden = ("*.jsonl", "!/examples.jsonl", r"/data/a \[1\].csv", "answers/")
    assert Policy(hidden=hidden, deny=("bench",)).terms() == ["bench", "a [1].csv"]


def test_a_bad_pattern_is_bad_input():
    with pytest.raises(BadInput, match=r"\[harness\]"):
        Policy(evolve=("a\\",)).refusal("a")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.from_regex(r"!?/?([ab.]|\*|\?|\[ab\]|\*\*/|a/){1,4}", fullmatch=True), max_size=3),
    st.from_regex(r"([ab]{1,2}/){0,2}[ab.]{0,2}a", fullmatch=True),
)
def test_the_quick_matcher_agrees_with_pathspec(patterns, path):
    wanted = PathSpec.from_lines("gitignore", patterns).match_file(path)
    assert Policy(evolve=tuple(patterns)).lists(path) == wanted


@pytest.mark.parametrize("path", ["data/a.txt", "data/deep/a.txt", "data/deep/er/a.txt"])
def test_a_star_bars_folders_as_it_does_for_git(path):
    assert Policy(hidden=("data/*",)).hides(path)
    assert Policy(evolve=("*",), protected=("data/*",)).refusal(path)
    assert Policy(hidden=("/*", "!/prompts/")).hides(path)
    assert not Policy(hidden=("/*", "!/data/")).hides(path)
