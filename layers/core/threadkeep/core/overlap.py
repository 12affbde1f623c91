"""Keeping other turns out of the context of a turn that has already saved some of its steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from threadkeep.core import rollup
from threadkeep.core.entry import Entry
from threadkeep.core.transcript import Transcript

# A turn's request is among its first messages.
_REQUEST_SEARCH_MESSAGES = 32


def without_other_turns(
    transcript: Transcript,
    saved_ranges: Sequence[Sequence[int]],
    read: Callable[[int, int], Iterator[Entry]],
) -> Transcript:
    """Leave out what other turns have saved since this turn first saved.

    Their messages would come between this turn's steps, and their request would pass for the
    current one. `saved_ranges` holds the first and last seq of each of this turn's commits, and
    `read` yields the stored messages in such a range.
    """
    live, archived_through = transcript.live, transcript.archived_through
    # If nothing was stored between or after this turn's messages, there is nothing to leave out.
    if not saved_ranges or (
        len(saved_ranges) == 1
        and saved_ranges[0][1] >= (live[-1].seq if live else archived_through)
    ):
        return transcript
    start, first_end = min(map(tuple, saved_ranges))

    def stays(seq: int) -> bool:
        return seq < start or any(first <= seq <= last for first, last in saved_ranges)

    def staying(entries: Iterator[Entry]) -> Iterator[Entry]:
        return (entry for entry in entries if stays(entry.seq))

    summary, request = transcript.summary, transcript.request
    if summary.cut >= start:
        summary = replace(summary, rollup=rollup.only_from(summary.rollup, stays))
    if archived_through >= start and not (request and stays(request.seq)):
        opening = islice(read(start, first_end), _REQUEST_SEARCH_MESSAGES)
        request = next((entry for entry in reversed([*opening]) if entry.is_request), None)
    return replace(
        transcript,
        live=list(staying(iter(live))),
        summary=summary,
        request=request,
        archive_newest_first=lambda: staying(transcript.archive_newest_first()),
        archive_oldest_first=lambda: staying(transcript.archive_oldest_first()),
    )
