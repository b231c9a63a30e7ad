import time


def eventually(read, expected, seconds=120):
    """Waits until `read` gives what is expected, or what that function accepts."""
    is_expected = expected if callable(expected) else lambda found: found == expected
    deadline = time.monotonic() + seconds
    while not is_expected(found := read()):
        assert time.monotonic() < deadline, found
        time.sleep(0.2)
    return found
