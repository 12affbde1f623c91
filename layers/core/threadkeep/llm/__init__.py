"""Calls to models: chat completions through the `openai` SDK, and local embeddings."""
