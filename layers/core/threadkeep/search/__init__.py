"""Search over messages, by keywords and optionally by embeddings.

`indexing` writes the stored index, which is a `blob_list` of `packs`. `finder` answers a search
from a `corpus` in memory, which `ranking` scores. Only the modules that rank import tantivy, so a
process that never searches does not load it.
"""
