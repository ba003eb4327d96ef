"""The `[domain]` table of provolve.toml."""

from typing import Annotated, Any

import msgspec

# A value here would be committed.
Variable = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z_]\w*$")]


class DomainSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str = ""  # a short name, `module:Class` or `file.py:Class`; empty for no domain
    data: dict[str, str] = {}  # the folder of each split's benchmark, hidden from trials
    environment: str = "docker"  # Harbor's: one of its own, `bubblewrap`, or `module:Class`
    harbor: str = "harbor"  # its executable
    env: tuple[Variable, ...] = ()  # the secrets that Harbor may have: names, never values
    reward: str = "reward"  # which of a verifier's rewards is the score, where it gives several
    python: str | None = None  # the interpreter that has the libraries of a benchmark's graders
    memory_chars: Annotated[int, msgspec.Meta(ge=1)] = 2000  # of memory that one call may see
    options: dict[str, Any] = {}  # for a third party's domain
