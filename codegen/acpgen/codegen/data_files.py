"""Reads the hand-written tables that stand beside the schemas."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def table(name: str) -> dict[str, Any]:
    """`schema/NAME.toml`. A wheel has its copy in this package's folder."""
    packaged = Path(__file__).with_name(f"{name}.toml")
    path = packaged if packaged.exists() else Path(__file__).parents[3] / "schema" / packaged.name
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))
