"""A cache that drops what was least recently used, and whose hit is one look-up in a dict."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Planned = TypeVar("Planned")


class PlanCache(Generic[Planned]):
    """Two generations of plans. When the recent one is full, it replaces the older one.

    A plan that is used moves to the recent generation, so one is dropped only after a whole generation in
    which nothing used it. Look a key up with `cache.recent.get(key) or cache.find(key)`.
    """

    def __init__(
        self,
        most_plans: int = 4096,
        most_bytes: int = 128 << 20,
        bytes_of: Callable[[Planned], int] = lambda _: 0,
    ) -> None:
        """The limits are a generation's. `bytes_of` gives the device memory that a plan holds."""
        self.recent: dict[Hashable, Planned] = {}  # always the same dict, so a caller may keep it
        self._older: dict[Hashable, Planned] = {}
        self._most_plans, self._most_bytes, self._bytes_of = most_plans, most_bytes, bytes_of
        self._recent_bytes = 0

    def __len__(self) -> int:
        return len(self.recent) + len(self._older)

    def find(self, key: Hashable) -> Planned | None:
        if (older := self._older.pop(key, None)) is not None:
            return self.add(key, older)
        return self.recent.get(key)

    def add(self, key: Hashable, value: Planned) -> Planned:
        nbytes = self._bytes_of(value)
        if len(self.recent) >= self._most_plans or (
            nbytes and self._recent_bytes + nbytes > self._most_bytes
        ):
            self._retire(self.recent.copy())
        self.recent[key] = value
        self._recent_bytes += nbytes
        return value

    def clear(self) -> None:
        self._retire({})

    def _retire(self, older: dict[Hashable, Planned]) -> None:
        self._older, self._recent_bytes = older, 0
        self.recent.clear()
