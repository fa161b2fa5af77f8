"""Matrix multiply-adds."""

from __future__ import annotations

from anygfx.virtual.semantics.definition import Definition

TABLE: list[Definition] = []
