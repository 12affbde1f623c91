"""Idempotency keys: recognising a request that has been made before."""

from typing import Any

from threadkeep.core import changes, jsonvalue, names
from threadkeep.core.errors import Conflict
from threadkeep.core.head import Receipt
from threadkeep.log.service import Snapshot


def fingerprints(key: str | None, body: Any) -> tuple[str, str] | None:
    """The fingerprints of a request's key and of its body, whatever the order of its fields."""
    if key is None:
        return None
    return names.fingerprint(jsonvalue.encode(key)), names.fingerprint(jsonvalue.canonical(body))


def earlier(snapshot: Snapshot, request: tuple[str, str] | None) -> Receipt | None:
    """The receipt of the first request with this key, if this one is a retry of it."""
    if request is None:
        return None
    if changes.was_erased(snapshot.head, snapshot.now, request):
        raise Conflict(
            "this request was stored and has since been erased, so it was not stored again. "
            "To store the same messages anew, use another idempotency key",
            "Idempotency-Key",
        )
    key, body = request
    receipts = snapshot.state.counters.receipts if snapshot.exists else ()
    first = next((receipt for receipt in receipts if receipt.key == key), None)
    if first and first.body != body:
        raise Conflict("this idempotency key was used for another request", "Idempotency-Key")
    return first
