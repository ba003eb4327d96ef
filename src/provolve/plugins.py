"""Finds an extension by short name, entry point or dotted path."""

import difflib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

from provolve.errors import BadInput


def available(kind: str, bundled: Mapping[str, str]) -> dict[str, str]:
    """Short names and their dotted paths: ours, and the `provolve.<kind>s` entry points."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=f"provolve.{kind}s")} | dict(
        bundled
    )


def load(kind: str, name: str, bundled: Mapping[str, str]) -> Any:
    """The object that `name` stands for. `bundled` maps short names to `module:object`."""
    path = name if ":" in name else bundled.get(name)
    if path is None:
        known = available(kind, bundled)
        if name not in known:
            raise BadInput(
                f"Unknown {kind} {name!r}.{suggest(name, known)} Known: {', '.join(sorted(known))}."
            )
        path = known[name]
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise BadInput(f"Cannot load the {kind} {name!r}: {error}") from error


def load_class(kind: str, name: str, bundled: Mapping[str, str], method: str) -> Any:
    if not (isinstance(found := load(kind, name, bundled), type) and hasattr(found, method)):
        raise BadInput(f"{name} is no {kind}, which is a class with a `{method}` method.")
    return found


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing when none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
