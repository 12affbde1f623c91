"""The OpenAI Conversations API, served from the same conversations as every other route."""
