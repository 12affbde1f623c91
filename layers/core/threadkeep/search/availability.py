"""Checks that numpy is installed. Only embeddings need it, so it comes with an extra."""

import logging
from functools import cache
from importlib.util import find_spec

logger = logging.getLogger("threadkeep")


@cache
def can_embed_with(model: str) -> bool:
    """Return whether numpy is installed, without importing it. If it is not, warn once.

    A process without it works as if no model were set. It leaves stored vectors alone, and what it
    indexes is embedded later by a process that has numpy.
    """
    if find_spec("numpy") is not None:
        return True
    extra = "local" if model.startswith("local:") else "embeddings"
    logger.warning(
        "searching by keyword alone, as THREADKEEP_EMBEDDING_MODEL needs numpy: install "
        "threadkeep[%s]. In a checkout, run: pip install '.[%s]'",
        extra,
        extra,
    )
    return False
