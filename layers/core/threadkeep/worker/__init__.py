"""Background work: compaction, summaries, expiry and the removal of erased text.

Every step starts from a fresh read of the log, so any step can safely run twice, late, or at the
same time as an erase. Start reading at `worker.py`.
"""
