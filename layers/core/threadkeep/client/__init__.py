"""The Python client. Users import its names from `threadkeep`.

`Memory` makes `Conversation` handles, and those make `Turn`s. Their methods run operations through
a `Backend`, which is `Embedded` (in this process) or `Remote` (over HTTP).
"""
