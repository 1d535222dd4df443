"""Reads `rules/targets/`, and the table of the CPU features that those files name."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from rewrite import rules

FOLDER = Path(rules.__file__).with_name("targets")
AUXILIARY = {"hwcap": 16, "hwcap2": 26}  # what to ask getauxval for

Description = Mapping[str, Any]  # see "Targets" in docs/instructions.md


@cache
def descriptions() -> dict[str, Description]:
    """By name, each with what it inherits. The more features one has, the earlier it comes."""
    files = {path.stem: _read(path) for path in sorted(FOLDER.glob("*.yaml"))}

    def complete(name: str) -> Description:
        own = files[name]
        base = complete(own["extends"]) if "extends" in own else {"features": []}
        return {**base, **own, "features": frozenset([*base["features"], *own["features"]])}

    found = {name: complete(name) for name in files}
    return dict(sorted(found.items(), key=lambda item: -len(item[1]["features"])))


@cache
def known_features() -> dict[str, dict[str, dict[str, list[int]]]]:
    """By architecture and then by feature, the bits that show it."""
    return _read(Path(__file__).with_name("features.yaml"))


def _read(path: Path) -> dict[str, Any]:
    return dict(yaml.load(path.read_bytes(), yaml.CSafeLoader))
