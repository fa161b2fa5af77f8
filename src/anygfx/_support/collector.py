"""Python's cycle collector, for code that builds millions of objects with no cycles among them."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Otherwise it walks the whole heap repeatedly, which can take longer than reading a document."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
