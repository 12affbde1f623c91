"""An in-memory storage whose whole content can be searched, decompressed."""

import gzip

from threadkeep.stores import open_storage


class _Noting:
    """Notes the partition or folder of every write."""

    def __init__(self, real, writes):
        self.real, self.places = real, set()
        for name in writes:
            setattr(self, name, self._noting(getattr(real, name)))

    def _noting(self, write):
        def call(place, *arguments, **options):
            self.places.add(place)
            return write(place, *arguments, **options)

        return call

    def places_under(self, prefix):
        # The set is copied first because a worker's thread may add to it meanwhile.
        return sorted(place for place in self.places.copy() if place.startswith(prefix))

    def __getattr__(self, name):
        return getattr(self.real, name)


class RecordingStorage:
    def __init__(self, url="memory://"):
        storage = open_storage(url)
        self.store = _Noting(storage.store, ("insert", "put"))
        self.archive = _Noting(storage.archive, ("write",))
        self.close = storage.close

    def rows(self, prefix=""):
        places = self.store.places_under(prefix)
        return {
            f"{place} {row.key}": row.value for place in places for row in self.store.scan(place)
        }

    def blobs(self, prefix=""):
        places = self.archive.places_under(prefix)
        found = {
            f"{place} {name}": self.archive.read(place, name) or b""
            for place in places
            for name in self.archive.names(place)
        }
        return {
            name: gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data
            for name, data in found.items()
        }

    def text(self, prefix=""):
        everything = self.rows(prefix) | self.blobs(prefix)
        return "\n".join(f"{name} {data.decode('latin-1')}" for name, data in everything.items())
