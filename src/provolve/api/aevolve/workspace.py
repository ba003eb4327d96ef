"""Reads and writes the layers of a workspace folder."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from provolve.api.aevolve.types import SkillMeta
from provolve.errors import BadInput
from provolve.harness import markdown

T = TypeVar("T")


class AgentWorkspace:
    """A file that does not exist reads as empty."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = self.path = Path(root).resolve()
        self.prompts_dir, self.skills_dir = self.root / "prompts", self.root / "skills"
        self.tools_dir, self.memory_dir = self.root / "tools", self.root / "memory"

    def __repr__(self) -> str:
        return f"AgentWorkspace({str(self.root)!r})"

    def read_prompt(self) -> str:
        return _read(self.prompts_dir / "system.md")

    def write_prompt(self, content: str) -> None:
        _write(self.prompts_dir / "system.md", content)

    def list_fragments(self) -> list[str]:
        return sorted(p.name for p in self.prompts_dir.glob("fragments/[!.]*") if p.is_file())

    def read_fragment(self, name: str) -> str:
        return _read(self.prompts_dir / "fragments" / _plain(name))

    def write_fragment(self, name: str, content: str) -> None:
        _write(self.prompts_dir / "fragments" / _plain(name), content)

    def list_skills(self) -> list[SkillMeta]:
        names = sorted(path.parent.name for path in self.skills_dir.glob("[!_.]*/SKILL.md"))
        return [SkillMeta(n, _description(self.read_skill(n)), f"skills/{n}") for n in names]

    def read_skill(self, name: str) -> str:
        return _read(self.skills_dir / _plain(name) / "SKILL.md")

    def write_skill(self, name: str, content: str) -> None:
        """`content` is the whole SKILL.md, with its front matter."""
        _write(self.skills_dir / _plain(name) / "SKILL.md", content)

    def delete_skill(self, name: str) -> None:
        if (folder := self.skills_dir / _plain(name)).exists():
            shutil.rmtree(folder)

    def read_tool(self, name: str) -> str:
        return _read(self.tools_dir / f"{_plain(name)}.py")

    def write_tool(self, name: str, content: str) -> None:
        _write(self.tools_dir / f"{_plain(name)}.py", content)

    def read_tool_registry(self) -> list[dict[str, Any]]:
        import yaml

        registry = yaml.safe_load(_read(self.tools_dir / "registry.yaml"))
        return list(registry.get("tools") or ()) if isinstance(registry, dict) else []

    def write_tool_registry(self, tools: list[dict[str, Any]]) -> None:
        import yaml

        text = yaml.safe_dump({"tools": tools}, sort_keys=False, allow_unicode=True)
        _write(self.tools_dir / "registry.yaml", text)

    def add_memory(self, entry: dict[str, Any], category: str = "episodic") -> None:
        path = self.memory_dir / f"{_plain(category)}.jsonl"
        line = json.dumps(entry, default=str, ensure_ascii=False).encode(errors="backslashreplace")
        self.memory_dir.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            gap = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(gap + line + b"\n")

    def read_memories(self, category: str = "episodic", limit: int = 100) -> list[dict[str, Any]]:
        """The newest of one category, oldest first."""
        lines = _lines(self.memory_dir / f"{_plain(category)}.jsonl")
        return [json.loads(line) for line in _last(lines, limit)]

    def read_all_memories(self, limit: int = 100) -> list[dict[str, Any]]:
        """Each has its `_category`. A playbook note's `text` is also its `content`."""
        paths = sorted(self.memory_dir.glob("[!.]*.jsonl"))
        lines = [(path.stem, line) for path in paths for line in _last(_lines(path), limit)]
        rows = ((category, json.loads(line)) for category, line in _last(lines, limit))
        return [
            {"_category": category, **({"content": row["text"]} if "text" in row else {}), **row}
            for category, row in rows
        ]


def _plain(name: str) -> str:
    """Names come from models, so none may lead out of its folder."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise BadInput(f"{name!r} is not a plain name for a file of the workspace.")
    return name


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _write(path: Path, text: str) -> None:
    data = text.encode()  # first, so that what is not text leaves the file whole
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _lines(path: Path) -> Sequence[str]:
    try:
        return _objects(_read(path))
    except ValueError as error:
        raise BadInput(f"{path}, line {error}: It is not a JSON object.") from None


@lru_cache(maxsize=16)
def _objects(text: str) -> Sequence[str]:
    """The lines, once each is known to be an object. Every trial reads the same files again."""
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        with suppress(ValueError):
            if not line.strip() or isinstance(json.loads(line), dict):
                continue
        raise ValueError(number)
    return [line for line in lines if line.strip()]


def _last(items: Sequence[T], limit: int) -> Sequence[T]:
    return items[max(len(items) - limit, 0) :]


def _description(skill: str) -> str:
    try:
        return str(markdown.front_matter(skill).get("description") or "").strip()
    except ValueError:
        return ""
