"""Waiting for something to happen, however loaded the machine is."""

import time

# No test may depend on this limit. It only turns a hang into a failure.
PATIENCE_SECONDS = 240


def until(condition):
    """Wait for the condition to be true, and return its value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "this never came true"
        time.sleep(0.02)
    return found
