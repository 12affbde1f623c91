"""Recognises a retried request by its idempotency key."""

from typing import Any

from threadkeep.core import changes, jsonvalue, names
from threadkeep.core.errors import Conflict
from threadkeep.core.head import Receipt
from threadkeep.log.snapshot import Snapshot


def fingerprints(key: str | None, body: Any) -> tuple[str, str] | None:
    """Return the fingerprints of a request's key and body. The order of fields is ignored."""
    if key is None:
        return None
    return names.fingerprint(jsonvalue.encode(key)), names.fingerprint(jsonvalue.canonical(body))


def find_original(snapshot: Snapshot, request: tuple[str, str] | None) -> Receipt | None:
    """Return the original request's receipt if this request is a retry, or else None.

    Raise `Conflict` if the key was used with another body, or if the original has been erased.
    """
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
