"""Reads YAML that anyone may have written."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from anygfx.errors import BadValue

MOST_BYTES = 256 << 20
_MOST_DEPTH = 64
_MOST_ALIASED_VALUES = 5_000_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MOST_BYTES:
        raise BadValue(f"{path} is larger than {MOST_BYTES >> 20} MiB")
    return parse_yaml(path.read_bytes(), path)


def parse_yaml(text: bytes, path: Path) -> Any:
    try:
        _check_limits(text, path)
        return yaml.load(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise BadValue(f"{path}:{mark.line + 1 if mark else 1}: broken YAML: {error.problem}") from None
    except BadValue:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise BadValue(f"{path}: broken YAML: {str(error).splitlines()[0]}") from None


def _check_limits(text: bytes, path: Path) -> None:
    """Before anything is built: the C loader recurses, and a few aliases can stand for billions of values."""
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, _LOADER):
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            values, aliased = (each + sizes.get(event.anchor, 0) for each in (values, aliased))
        else:
            continue
        line = event.start_mark.line + 1 if event.start_mark else 1
        if len(open_collections) > _MOST_DEPTH:
            raise BadValue(f"{path}:{line}: nested more than {_MOST_DEPTH} deep")
        if aliased > _MOST_ALIASED_VALUES:
            raise BadValue(f"{path}:{line}: aliases stand for over {_MOST_ALIASED_VALUES:,} values")
