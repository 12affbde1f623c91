"""Turns an API key or a token into its tenant and user."""

import os
import time
from typing import Any

from threadkeep.aws.starting import without_collecting

with without_collecting():
    from threadkeep.aws.gateway import authorize, tokens_from_env
    from threadkeep.aws.observing import observed
    from threadkeep.log.keys import Keys
    from threadkeep.stores import open_storage

    keys = Keys(open_storage(os.environ["THREADKEEP_STORE"]).store, time.time)
    tokens = tokens_from_env()


@observed
def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    return authorize(keys, tokens, event)
