"""The named parts of a Markdown file: its front matter and its sections."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

# Front matter opens with a field. Prose between two rules is prose, and must reach the model.
_FRONT = re.compile(
    r"---[ \t]*\r?\n(?=(?:#[^\n]*\n|\s)*(?:[\w-]+:\s|---))(.*?)^---[ \t]*(?:\r?\n|\Z)",
    re.DOTALL | re.MULTILINE,
)
_LOOSE = re.compile(r"^(description: +)(\w.*: .*)", re.MULTILINE)
_MARK = re.compile(r"^ {0,3}(?:(`{3,}|~{3,})|#{1,6}[ \t])(.*)\n?", re.MULTILINE)


class Section(NamedTuple):
    """A heading and the text up to the next one of any level, so that no two overlap."""

    title: str  # empty for the text above the first heading
    start: int
    body: int
    end: int


def split(text: str) -> tuple[str, str]:
    """The front matter with its fences, and the rest."""
    end = found.end() if (found := _FRONT.match(text)) else 0
    return text[:end], text[end:]


def front_matter(text: str) -> Mapping[str, Any]:
    """The fields of the front matter. Raises ValueError when it is not YAML."""
    return _fields(found[1]) if (found := _FRONT.match(text)) else {}


@lru_cache(maxsize=1024)
def _fields(source: str) -> Mapping[str, Any]:
    import yaml

    # Skills are often written as `description: Use when: …`, which their other readers accept.
    source = _LOOSE.sub(lambda found: f"{found[1]}|-\n  {found[2]}", source)
    try:
        fields = yaml.safe_load(source)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"its front matter is not YAML: {' '.join(str(error).split())}") from error
    return fields if isinstance(fields, dict) else {}


@lru_cache(maxsize=4096)
def title(heading: str) -> str:
    """A heading as it is compared: without its level, case or spacing."""
    return " ".join(re.sub(r"^\s*#+\s|\s#+\s*$", "", heading).casefold().split())


def sections(text: str) -> tuple[Section, ...]:
    """Every section in order. What looks like a heading in a fenced block is none."""
    return _outline(text)[0]


def unclosed(text: str) -> bool:
    """Whether a fenced block runs to the end, and would swallow any section after it."""
    return _outline(text)[1]


@lru_cache(maxsize=256)
def _outline(text: str) -> tuple[tuple[Section, ...], bool]:
    found = []
    name, fence = "", ""
    start = body = len(split(text)[0])
    for mark in _MARK.finditer(text, start):
        ticks, rest = mark.groups()
        if fence:
            if ticks and ticks.startswith(fence) and not rest.strip():
                fence = ""
        elif ticks:
            fence = "" if "`" in rest else ticks
        elif rest.strip():
            found.append(Section(name, start, body, mark.start()))
            name, start, body = title(rest), mark.start(), mark.end()
    return (*found, Section(name, start, body, len(text))), bool(fence)
