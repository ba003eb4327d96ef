"""Finds the proposer that the settings name."""

from pathlib import Path

from provolve import plugins
from provolve.errors import BadInput
from provolve.proposers.proposer import Proposer

BUNDLED = {
    "examples": "provolve.proposers.examples:ExamplesProposer",
    "lessons": "provolve.memory.proposer:LessonsProposer",
    "llm": "provolve.proposers.llm:LlmProposer",
}


def choose(name: str, prompts: Path | None = None, critic: bool = False) -> Proposer:
    """A plug-in is a proposer, or a class that makes one with no arguments."""
    found = plugins.load("proposer", name, BUNDLED)
    if name == "llm":
        found = found(prompts, critic)
    try:
        proposer: Proposer = found() if isinstance(found, type) else found
    except TypeError as error:
        raise BadInput(f"Cannot make the proposer {name} with no arguments: {error}") from error
    if not all(hasattr(proposer, part) for part in ("name", "reads", "components", "propose")):
        raise BadInput(f"{name} is no proposer: it needs name, reads, components and propose.")
    return proposer
