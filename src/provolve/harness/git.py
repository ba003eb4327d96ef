"""Harnesses in and out of git, by plumbing alone: no hooks, and never the user's index."""

import io
import os
import posixpath
import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from provolve.errors import BadInput, Paused
from provolve.harness.tree import File, Harness

MOST_BYTES = 512 << 20  # a harness is held in memory
_LINK, _EXECUTABLE, _PLAIN = "120000", "100755", "100644"
_SCRATCH = "refs/provolve/scratch"  # fast-import needs a ref, and never writes one that ends empty
_NAME, _EMAIL = "Provolve", "provolve@localhost"
_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", _NAME), ("EMAIL", _EMAIL))
}


class GitError(BadInput):
    pass


@dataclass(frozen=True)
class Repository:
    """A folder inside a git repository. Paths are relative to that folder."""

    folder: Path

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        repository = cls(folder)
        return repository if repository.succeeds("rev-parse", "--show-toplevel") else None

    def raw(self, *words: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> bytes:
        command = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.quotePath=off", *words]
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                input=stdin,
                env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", **env},
                capture_output=True,
                start_new_session=True,  # Ctrl-C pauses the run; it must not cut a commit short
            )
        except FileNotFoundError as error:
            raise BadInput("Provolve needs git, which is not on the PATH.") from error
        if done.returncode:
            raise GitError(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def git(self, *words: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
        return os.fsdecode(self.raw(*words, stdin=stdin, env=env)).removesuffix("\n")

    def succeeds(self, *words: str) -> bool:
        try:
            self.raw(*words)
        except GitError:
            return False
        return True

    def paths(self, *words: str) -> list[str]:
        """What a command that takes `-z` lists."""
        return self.git(words[0], "-z", *words[1:]).split("\0")[:-1]

    def resolve(self, ref: str) -> str:
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            raise BadInput(f"{ref!r} is not a commit in this repository.") from None

    @cached_property
    def identity(self) -> Mapping[str, str]:
        """Variables that name an author, on a machine where the user has not."""
        return {} if self.succeeds("var", "GIT_COMMITTER_IDENT") else _AUTHOR

    def harness(self, ref: str, hides: Callable[[str], bool]) -> Harness:
        """The files of a commit. A link to another of its files reads as a copy."""
        entries: dict[str, tuple[str, str]] = {}
        size = 0
        for line in self.paths("ls-tree", "-r", "--long", self.resolve(ref)):
            head, path = line.split("\t", 1)
            mode, kind, blob, length = head.split()
            if kind == "blob" and not hides(path):
                entries[path] = mode, blob
                size += int(length)
        if size > MOST_BYTES:
            raise BadInput(
                f"The harness holds {size >> 20} MB, and the limit is {MOST_BYTES >> 20} MB. "
                "List what the agent does not need under `hidden` in provolve.toml."
            )
        wanted = "".join(f"{blob}\n" for _, blob in entries.values())
        stream = io.BytesIO(self.raw("cat-file", "--batch", "--buffer", stdin=wanted.encode()))
        files, links = {}, {}
        for path, (mode, _) in entries.items():
            data = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
            if mode == _LINK:
                links[path] = posixpath.normpath(f"{path}/../{os.fsdecode(data)}")
            else:
                files[path] = File(data, mode == _EXECUTABLE)
        return Harness(files | {path: files[to] for path, to in links.items() if to in files})

    def working_harness(
        self, hides: Callable[[str], bool], adopts: Callable[[str], bool]
    ) -> Harness:
        """HEAD with the user's uncommitted changes, and the untracked files that `adopts` takes."""
        files = dict(self.harness("HEAD", hides).files)
        changed = self.paths("diff-index", "--name-only", "--relative", "HEAD")
        untracked = self.paths("ls-files", "--others", "--exclude-standard")
        for path in [*changed, *filter(adopts, untracked)]:
            place = self.folder / path
            if hides(path) or place.is_symlink():
                continue
            if place.is_file():
                files[path] = File(place.read_bytes(), bool(place.stat().st_mode & 0o100))
            else:
                files.pop(path, None)
        return Harness(files)

    def commit(self, parent: str, before: Harness, after: Harness, message: str) -> str:
        """A child of `parent` with the changes between two harnesses. No branch moves."""
        return self.commits(parent, before, [(after, message)])

    def commits(self, parent: str, before: Harness, steps: Iterable[tuple[Harness, str]]) -> str:
        """The last of a line of such commits, one for each harness and its message."""
        prefix = self.git("rev-parse", "--show-prefix")
        script = [f"reset {_SCRATCH}\nfrom {parent}\n".encode()]
        for after, message in steps:
            script.append(
                f"commit {_SCRATCH}\nmark :1\ncommitter {_NAME} <{_EMAIL}> now\n".encode()
            )
            script.append(_data(message.replace("\0", "").encode(errors="replace")))
            for path in after.differences(before):
                name = "".join(f"\\{byte:03o}" for byte in os.fsencode(prefix + path))
                if file := after.files.get(path):
                    mode = _EXECUTABLE if file.executable else _PLAIN
                    script += [f'M {mode} inline "{name}"\n'.encode(), _data(file.data)]
                else:
                    script.append(f'D "{name}"\n'.encode())
            before = after
        script.append(f"\nget-mark :1\nreset {_SCRATCH}\n\ndone\n".encode())
        options = ("--quiet", "--done", "--date-format=now")
        return self.git("fast-import", *options, stdin=b"".join(script))

    def advance(self, branch: str, commit: str) -> None:
        """Moves one of our branches forward, unless that would disturb the user's work on it."""
        ref = f"refs/heads/{branch}"
        if tip := self.git("for-each-ref", "--format=%(objectname)", ref):
            if self.succeeds("merge-base", "--is-ancestor", commit, tip):
                return
            if not self.succeeds("merge-base", "--is-ancestor", tip, commit):
                raise Paused(
                    f"{branch} has commits that the run did not make. Keep them under another "
                    f"name (`git branch -m {branch} NAME`), then run the same command again."
                )
        try:
            self.git("branch", "--force", "--no-track", branch, commit)
        except GitError as error:
            raise Paused(f"Cannot move {branch}; mend that and run again. {error}") from error

    def diff(self, old: str, new: str, *options: str) -> str:
        words = ("diff-tree", "-r", "--relative", *(options or ["--patch"]), old, new)
        return self.raw(*words).decode(errors="replace")


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
