"""Ids as callers write them, and the storage names made from them."""

import base64
import hashlib
import re

from threadkeep.core import limits

QUESTION_MARK = "%253F"
"""How a path carries one. API Gateway decodes twice, and cuts at a `?` that it finds between."""

_FORBIDDEN = re.compile(r"[/%\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,64}")


def check_id(text: str) -> str:
    if not 1 <= len(text) <= limits.ID_CHARACTERS:
        raise ValueError(f"must be 1 to {limits.ID_CHARACTERS} characters long")
    if found := _FORBIDDEN.search(text):
        raise ValueError(f"must not contain {found[0]!r}")
    if text in (".", ".."):
        raise ValueError(f"must not be {text!r}")
    return text


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def fingerprint(data: bytes) -> str:
    """64 bits in 11 characters: enough to tell apart the recent appends of one conversation."""
    return base64.urlsafe_b64encode(hashlib.blake2b(data, digest_size=8).digest())[:11].decode()


def slug(text: str) -> str:
    """The text itself where every store can hold it, else a hash that no such text equals."""
    return text if _PLAIN.fullmatch(text) else f"~{digest(text)}"


def log_name(tenant: str, conversation_id: str) -> str:
    """The id is hashed because a tombstone outlives an erase, and an id may be personal data."""
    return log_with(slug(tenant), digest(conversation_id))


def log_with(tenant_slug: str, id_digest: str) -> str:
    return f"{tenant_slug}/c/{id_digest}"


def user_name(tenant_slug: str, user_id: str) -> str:
    return f"{tenant_slug}/u/{digest(user_id)}"


def tenant_of(partition: str) -> str:
    """The slug of the tenant, which leads every name."""
    return partition.partition("/")[0]


def is_user(subject: str) -> bool:
    return subject.split("/")[1] == "u"


def subject_of(partition: str) -> str:
    """The log or user that a partition belongs to."""
    return "/".join(partition.split("/")[:3])
