"""A store of your own, whole. `threadkeep.testing.StoreContract` checks one like it."""

import threading

from threadkeep import Memory, Row, Wake


class DictStore:
    def __init__(self):
        self.rows = {}  # (partition, key) -> (value, wake time)
        self.lock = threading.RLock()

    def insert(self, partition, key, value, *, after=None, wake_at=None, expires_at=None):
        with self.lock:
            is_free = (partition, key) not in self.rows
            if is_free:
                self.put(partition, key, value, wake_at=wake_at)
            return is_free

    def put(self, partition, key, value, *, wake_at=None):
        with self.lock:
            self.rows[partition, key] = value, None if wake_at is None else round(wake_at, 3)

    def get(self, partition, key):
        return self.rows.get((partition, key), [None])[0]

    def scan(self, partition, *, start="", reverse=False, page=100):
        with self.lock:
            rows = [Row(k, value) for (p, k), (value, _) in self.rows.items() if p == partition]
        return iter(sorted((row for row in rows if row.key >= start), reverse=reverse))

    def delete(self, partition, keys):
        with self.lock:
            for key in keys:
                self.rows.pop((partition, key), None)

    def partition_roots(self):  # optional: with it, an export finds every tenant
        with self.lock:
            return {partition.partition("/")[0] for partition, _ in self.rows}

    def due(self, now, limit):
        with self.lock:
            wakes = [Wake(p, key, at) for (p, key), (_, at) in self.rows.items() if at is not None]
        return sorted((w for w in wakes if w.at <= round(now, 3)), key=lambda w: w.at)[:limit]

    def settle(self, wake):
        with self.lock:
            value, at = self.rows.get((wake.partition, wake.key), (None, None))
            if at == round(wake.at, 3):
                self.put(wake.partition, wake.key, value)

    def purge(self):
        pass

    def close(self):
        pass


if __name__ == "__main__":
    with Memory(DictStore()) as memory:
        chat = memory.conversation("garden", policy={"max_tokens": 500})
        for bed in range(1, 101):
            chat.append({"role": "user", "content": f"Bed {bed} gets tulips."})
        memory.drain()
        print(len(list(chat.messages())), "messages;", chat.status().archived_through, "archived")
