"""Shortens a function's cold start."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause garbage collection during imports, then exempt what they created from it.

    Those objects live as long as the process, so scanning them for garbage is wasted time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
