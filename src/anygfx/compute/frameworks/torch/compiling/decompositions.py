"""Operators that are taken apart before the graph is divided into its forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
