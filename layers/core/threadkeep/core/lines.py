"""Putting stored text on one line of a prompt."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def one_line(text: str) -> str:
    """Turn all white space into single spaces, so that the text cannot start a line of its own."""
    return " ".join(text.split())


def minute(created_at: float) -> str:
    """Return a UTC time such as `2027-01-02 09:57`, or nothing if it is unknown."""
    if not created_at:
        return ""
    return (_EPOCH + timedelta(seconds=created_at)).isoformat(" ")[:16]


def day(created_at: float) -> str:
    return minute(created_at)[:10]
