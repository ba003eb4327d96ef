"""Improves an LLM agent by editing its harness, and proves whether the gain holds.

__init__.pyi lists the public names. Each is imported on first use, so that a command or a
sandboxed agent loads only what it needs.
"""


def __getattr__(name: str) -> object:
    import re
    from importlib import import_module
    from pathlib import Path

    stub = Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    homes = {public: home for home, public in re.findall(r"from (\S+) import (\w+)", stub)}
    if name == "__all__":
        return sorted(homes)
    if name not in homes:
        raise AttributeError(f"module 'provolve' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(homes[name]), name)
    return value


def __dir__() -> object:
    return __getattr__("__all__")
