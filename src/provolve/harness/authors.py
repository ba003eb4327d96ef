"""Skills and agents that a person wrote, which change only where `evolve` names them."""

from provolve.harness import layout, markdown
from provolve.harness.policy import Policy
from provolve.harness.tree import Harness


def protects(policy: Policy, baseline: Harness, path: str) -> bool:
    """Whether the path is part of a skill or agent that a person wrote and did not list."""
    folders = path.split("/")[:-1]
    owners = ["/".join([*folders[:depth], "SKILL.md"]) for depth in range(len(folders) + 1)]
    if "agents" in folders and path.endswith(".md"):
        owners.append(path)
    written = [layout.read(baseline, owner) for owner in owners if owner in baseline]
    return not all(map(_machine_written, written)) and not policy.names(path)


def _machine_written(text: str) -> bool:
    try:
        metadata = markdown.front_matter(text).get("metadata")
    except ValueError:
        return False
    return isinstance(metadata, dict) and metadata.get("author") == layout.AUTHOR
