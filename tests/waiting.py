import time


def wait_until(condition, timeout=30):
    """Call `condition` until it returns something true, and return that. Fail at the deadline."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {result!r} after {timeout} s: {condition!r}")
        time.sleep(0.02)
    return result
