"""A hook for the turns that leave the context, to feed an index or a warehouse of your own."""

from threadkeep import Eviction, Memory, Policy

warehouse: dict[tuple[str, int], str] = {}


def keep(eviction: Eviction) -> None:
    # A message may be delivered more than once, so store it by its id and seq.
    for entry in eviction.entries():
        warehouse[eviction.conversation_id, entry.seq] = entry.text


with Memory("memory://", on_evict=keep) as memory:
    chat = memory.conversation("garden", policy=Policy(max_tokens=500))
    for bed in range(1, 101):
        chat.append({"role": "user", "content": f"Bed {bed} gets tulips."})
    memory.drain()
    print(f"{len(warehouse)} of {chat.status().archived_through} archived messages delivered")
