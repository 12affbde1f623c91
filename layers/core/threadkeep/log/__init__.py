"""The operations and the background work, written once over the store ports."""
