"""Item ids, and where each one points.

An assigned id spells out its item's place, so it needs no record. A supplied id says nothing of
its place, so a ledger beside the log keeps a fingerprint of each with its seq. The ledger is
brought up to date before such an id is shown and never loses a line, so all processes give an item
the same id, and a cursor outlives its item. A row that is damaged or lost is made again from the
log.
"""

import re
from collections import defaultdict
from itertools import islice, takewhile
from typing import NamedTuple

from threadkeep.concurrency import Cache, Lock, cached_property
from threadkeep.core import jsonvalue, limits, names
from threadkeep.core.entry import Entry
from threadkeep.core.errors import DamagedData, NewerData
from threadkeep.core.head import Cleanup
from threadkeep.core.parts import Message
from threadkeep.log import codec
from threadkeep.log.journal import key_of
from threadkeep.log.service import Service, Snapshot
from threadkeep.operations.openai.items import RESPONSES, kind_of
from threadkeep.worker.followers import Follower

_PLACEHOLDER = "__fake_id__"
"""The Agents SDK's id for every item from a provider that gives none."""

# OpenAI refuses an input item whose id has another type's prefix.
_PREFIXES = {
    "message": "msg",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "reasoning": "rs",
    "compaction": "cmp",
    "additional_tools": "at",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
    "web_search_call": "ws",
    "file_search_call": "fs",
    "image_generation_call": "ig",
    "code_interpreter_call": "ci",
    "computer_call": "cu",
    "computer_call_output": "cuo",
    "local_shell_call": "lsh",
    "shell_call": "sh",
    "shell_call_output": "sho",
    "apply_patch_call": "apc",
    "apply_patch_call_output": "apco",
    "mcp_call": "mcp",
    "mcp_list_tools": "mcpl",
    "mcp_approval_request": "mcpr",
    "mcp_approval_response": "mcpa",
}
_ASSIGNED = re.compile(r"[a-z]+_([0-9a-f]{12})([0-9a-f]{12})([0-9a-f]{8})")
_IN_ANY_PATH = re.compile(r"(?!\.\.?$)[^/%?\x00-\x1f]+")  # as a stock SDK escapes it
_UNRECORDED = 200
"""Messages with no supplied id that may be read again, to save a write."""
_CACHED_IDS = 100_000


class Place(NamedTuple):
    """A message, and which of its items. Seq 0 is for what only a context holds."""

    seq: int
    item: int = 0


class Ids:
    """The ids of one conversation, for one request."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # An id from another conversation, or from an erased one of this name, matches nothing.
        self._tag = names.digest(f"{snapshot.head.id} {snapshot.head.created_at}")[:12]

    def of(self, item: Message, place: Place) -> str:
        """The supplied id, unless an earlier item had it when this one came."""
        supplied = self._supplied(item)
        if supplied and place.seq in self._holders.get(_fingerprint(supplied), ()):
            return supplied
        return f"{_PREFIXES.get(kind_of(item), 'item')}_{self._tag}{place.seq:012x}{place.item:08x}"

    def place(self, id: str) -> Place | None:
        """Where the item is or, if it has been deleted, was."""
        if place := self._assigned(id):
            return place
        seqs = self._holders.get(_fingerprint(id))
        return Place(seqs[-1]) if seqs else None

    def _assigned(self, id: str) -> Place | None:
        match = _ASSIGNED.fullmatch(id)
        if match and match[1] == self._tag:
            return Place(int(match[2], 16), int(match[3], 16))
        return None

    def _supplied(self, item: Message) -> str | None:
        id: str | None = item.get("id")
        usable = id and id != _PLACEHOLDER and _IN_ANY_PATH.fullmatch(id) and not self._assigned(id)
        return id if usable else None

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        prefix = f"{key_of(self._snapshot.head.epoch)}.{self._tag}."
        ledgers = self._snapshot.service.part(_Ledgers)
        ledger = ledgers.recall(self._snapshot.log, prefix)
        with ledger.lock:
            while ledger.through < self._snapshot.state.counters.last_seq and self._extend(ledger):
                pass
        ledgers.remember(ledger)
        return ledger.holders

    def _extend(self, ledger: "_Ledger") -> bool:
        """Record the ids of the next messages. Return False when there is no need to."""
        snapshot, store = self._snapshot, self._snapshot.service.store
        rows = store.scan(ledger.partition, start=ledger.next_key, page=1000)
        last_seq, is_damaged, has_gap = snapshot.state.counters.last_seq, False, False
        for key, value in takewhile(lambda row: row.key.startswith(ledger.prefix), rows):
            if key == ledger.next_key:
                is_damaged = not ledger.add(value)
            elif key > ledger.next_key:
                last_seq, has_gap = min(last_seq, int(key.removeprefix(ledger.prefix)) - 1), True
                break
        entries = list(islice(snapshot.entries(ledger.through + 1, last_seq), limits.PAGE_ITEMS))
        taken = self._taken(entries, ledger)
        fills_gap = has_gap and ledger.through < last_seq
        if not (taken or fills_gap) and len(entries) < _UNRECORDED:
            return False
        through = last_seq if has_gap and len(entries) < limits.PAGE_ITEMS else entries[-1].seq
        value = codec.pack({"through": through, "ids": taken})
        if is_damaged:
            store.put(ledger.partition, ledger.next_key, value)
        if is_damaged or store.insert(ledger.partition, ledger.next_key, value):
            ledger.add(value)
        return True

    def _taken(self, entries: list[Entry], ledger: "_Ledger") -> dict[str, int]:
        """An id is free again once its item is deleted, so a popped item can be put back."""
        taken: dict[str, int] = {}
        for entry in entries:
            if entry.format is RESPONSES and (supplied := self._supplied(entry.sendable[0])):
                key = _fingerprint(supplied)
                seqs = ledger.holders.get(key)
                if not (seqs and any(self._snapshot.entries(seqs[-1], seqs[-1]))):
                    taken.setdefault(key, entry.seq)
        return taken


class LedgerSweeper(Follower):
    """The worker's follower that removes an erased conversation's ledger."""

    def forget(self, snapshot: Snapshot, cleanup: Cleanup) -> None:
        store, partition, end = (
            snapshot.service.store,
            _partition(snapshot.log),
            key_of(cleanup.epoch + 1),
        )
        if keys := [row.key for row in store.scan(partition, page=1000) if row.key < end]:
            store.delete(partition, keys)


class _Ledger:
    """Each row covers the seqs from its key's on. Whoever writes that key first decides."""

    def __init__(self, partition: str, prefix: str) -> None:
        self.partition, self.prefix, self.through = partition, prefix, 0
        self.holders: dict[str, list[int]] = defaultdict(list)
        self.lock = Lock()

    @property
    def next_key(self) -> str:
        return self.prefix + key_of(self.through + 1)

    def add(self, value: bytes) -> bool:
        """Take in the next row. Say whether it could be read."""
        try:
            with codec.decoding(self.next_key):
                row = codec.unpack(value)
                through, ids = int(row["through"]), {k: int(seq) for k, seq in row["ids"].items()}
        except (DamagedData, NewerData):
            return False
        if through <= self.through:
            return False
        for key, seq in ids.items():
            self.holders[key].append(seq)
        self.through = through
        return True


class _Ledgers:
    def __init__(self, service: Service) -> None:
        self._cache: Cache[tuple[str, str], _Ledger] = Cache(
            _CACHED_IDS, lambda ledger: min(len(ledger.holders) + 10, _CACHED_IDS)
        )

    def recall(self, log: str, prefix: str) -> _Ledger:
        return self._cache.get((_partition(log), prefix)) or _Ledger(_partition(log), prefix)

    def remember(self, ledger: _Ledger) -> None:
        self._cache.put((ledger.partition, ledger.prefix), ledger)


def _partition(log: str) -> str:
    return f"{log}/item-ids"


def _fingerprint(id: str) -> str:
    return names.fingerprint(jsonvalue.encode(id))
