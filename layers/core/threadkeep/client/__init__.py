"""The Python library. Import its names from `threadkeep`."""
