"""Erases a conversation, or all of a user's conversations, even if a log is damaged.

An erase writes a tombstone, which hides the conversation at once. The worker then removes the text.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from threadkeep.core import changes, limits, names
from threadkeep.core.errors import DamagedData, Unavailable
from threadkeep.core.head import Cleanup, Head, Receipt
from threadkeep.core.state import Checkpoint, Counters, State
from threadkeep.log import erasure_tokens, guest_forks
from threadkeep.log.directory import DirectoryRow
from threadkeep.log.guest_forks import Reference
from threadkeep.log.journal import LogChange
from threadkeep.log.keys import Principal
from threadkeep.log.service import Service
from threadkeep.log.snapshot import Decide, Snapshot

_THREADS = 8
_ROUNDS = 4
_ATTEMPTS = 5


def erase_conversation(
    service: Service, caller: Principal, conversation_id: str, receipt: tuple[str, str] | None
) -> None:
    """Erase one conversation.

    A retry with the same receipt succeeds again, and spares a newer conversation with that id.
    """

    def decide(snapshot: Snapshot) -> LogChange | None:
        if receipt and changes.was_erased(snapshot.head, snapshot.now, receipt):
            return None
        return _erase(snapshot.checked_for(caller).required(), receipt)

    _commit(service, caller, conversation_id, decide)


def erase_conversations_of(service: Service, tenant: str, user_id: str) -> set[DirectoryRow]:
    """Erase the user's conversations and their forks. Return the directory rows that were found."""
    caller = Principal(tenant).naming(user_id)

    def erase_listed(listed: DirectoryRow) -> None:
        with suppress(DamagedData):  # The row is left over, and the damaged log is not this user's.
            _commit(service, caller, listed.id, partial(_erase_listed, listed, user_id))

    # An append lists its conversation and then looks for this mark. So either it is refused, or
    # the scan below finds it.
    erasure_tokens.mark_user_erased(service, tenant, user_id)
    erased: set[DirectoryRow] = set()
    with ThreadPoolExecutor(_THREADS) as pool:
        for _ in range(_ROUNDS):  # The next round finds forks that were made during this one.
            if not (found := set(service.directory.scan(tenant, user_id)) - erased):
                break
            list(pool.map(erase_listed, found))
            erased |= found
    _erase_guest_forks(service, tenant, user_id)
    return erased


def _erase(snapshot: Snapshot, receipt: tuple[str, str] | None = None) -> LogChange:
    return snapshot.change(changes.erased(snapshot.state, snapshot.now, receipt), wake=True)


def _erase_listed(listed: DirectoryRow, user_id: str, snapshot: Snapshot) -> LogChange | None:
    """Erase the conversation that a user's directory row names, or stop its creation."""
    if listed.names(snapshot.head, user_id):
        return _erase(snapshot)
    if snapshot.exists:
        # An append may be about to claim it for this user. Taking the next position forces that
        # append to retry, and so to notice that the user was erased.
        return snapshot.checkpoint(snapshot.head) if snapshot.head.user_id is None else None
    if listed.epoch <= snapshot.head.epoch:
        return None
    cleanup = Cleanup(listed.epoch, listed.id, user_id, expired=False)
    return snapshot.change(
        changes.erased_before_creation(snapshot.state, snapshot.now, cleanup), wake=True
    )


def _erase_guest_forks(service: Service, tenant: str, user_id: str) -> None:
    """Erase the forks, and their forks, of the conversations that the user claimed.

    One that another user has claimed since is that user's, and stays. The rows that lead to the
    forks go last, so that a call that is cut short can be repeated.
    """
    claims = guest_forks.claims_of(tenant, user_id)
    waiting, visited = [claims], []
    while waiting:
        partition = waiting.pop()
        references = guest_forks.listed_in(service.store, partition)
        visited.append((partition, [reference.key for reference in references]))
        for reference in references:
            is_gone = _erase_unless_owned(service, tenant, reference, is_fork=partition != claims)
            if is_gone:
                waiting.append(guest_forks.forks_of(tenant, reference))
    for partition, keys in reversed(visited):
        if keys:
            service.store.delete(partition, keys)


def _erase_unless_owned(
    service: Service, tenant: str, reference: Reference, *, is_fork: bool
) -> bool:
    """Erase a fork that has no owner, and return whether the conversation is gone.

    A conversation that is reached through a claim and still exists is left alone: the append that
    would have claimed it was never stored.
    """
    log, is_gone = names.log_with(names.slug(tenant), reference.id_digest), True

    def decide(snapshot: Snapshot) -> LogChange | None:
        nonlocal is_gone
        head = snapshot.head
        if head.id is not None and Reference.to(log, head) == reference:
            is_gone = is_fork and head.user_id is None
            return _erase(snapshot) if is_gone else None
        is_gone = True
        is_being_written = not snapshot.exists and head.epoch < reference.epoch
        return _erase(snapshot) if is_being_written else None

    try:
        service.commit(log, decide)
    except DamagedData:
        checkpoint = _newest_checkpoint(service, log)[0]
        if checkpoint and checkpoint.head.id is not None:
            _commit(service, Principal(tenant), checkpoint.head.id, decide)
    return is_gone


def _commit(service: Service, caller: Principal, conversation_id: str, decide: Decide) -> None:
    """Commit an erase on the log's state or, if the log cannot be read, on what is left of it."""
    log = names.log_name(caller.tenant, conversation_id)
    for _ in range(_ATTEMPTS):
        with suppress(DamagedData):
            service.commit(log, decide)
            return
        if service.journal.commit_over_damage(
            log,
            partial(_salvaged, service, caller, conversation_id),
            lambda state, now: decide(Snapshot(service, log, state, now)),
        ):
            return
    raise Unavailable("too many writers on this conversation; nothing was erased, try again")


def _salvaged(service: Service, caller: Principal, conversation_id: str) -> State:
    """Reconstruct as much of a damaged log's state as a tombstone needs.

    The newest readable checkpoint may be out of date. So the epoch comes from the directory, and
    the generation and the count of erasures restart from the log's position, which neither can have
    exceeded.
    """
    log = names.log_name(caller.tenant, conversation_id)
    position = service.journal.last_position(log)
    checkpoint, receipts = _newest_checkpoint(service, log)
    old = checkpoint.head if checkpoint else Head()
    listed = service.directory.epochs(caller.tenant, None, conversation_id)
    epoch = max([old.epoch, *listed])
    owner = old.user_id if old.epoch == epoch else None
    if owner is None and (user_id := caller.named_user) is not None:
        if epoch not in service.directory.epochs(caller.tenant, user_id, conversation_id):
            raise DamagedData(
                f"the log {log} is damaged, and its user is not known: erase it with no user_id"
            )
        owner = user_id
    others = (Cleanup(other, conversation_id, owner, False) for other in listed if other != epoch)
    head = Head(
        epoch=epoch,
        generation=position,
        cleanups=(*old.cleanups, *others),
        erasures=position,
        erased_keys=old.erased_keys,
        id=conversation_id,
        user_id=owner,
        created_at=old.created_at,
    )
    return State(position, head=head, counters=Counters(receipts=receipts))


def _newest_checkpoint(service: Service, log: str) -> tuple[Checkpoint | None, tuple[Receipt, ...]]:
    """Return the newest readable checkpoint, and the receipts in it and after it."""
    later: list[Receipt] = []
    for record in service.journal.readable_records(log):
        if record.receipt:
            later.append(Receipt(*record.receipt, 0, 0))
        if record.checkpoint:
            receipts = (*record.checkpoint.counters.receipts, *reversed(later))
            return record.checkpoint, receipts[-limits.RECEIPTS :]
    return None, tuple(reversed(later[: limits.RECEIPTS]))
