"""Stores each conversation as an append-only log, on any `Store` and `Archive`.

`service.py` is the entry point, `snapshot.py` is what a reader sees, and `journal.py` holds the
protocol that makes concurrent writes safe.
"""
