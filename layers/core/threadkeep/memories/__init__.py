"""Long-term memories: what is remembered about a user across conversations.

`rules` defines a memory, and `user_memories` stores it apart from the history. `upkeep` is the
worker's entry point, and runs `extraction`. `recall` chooses what a context may quote.
"""
