"""What must hold for every outside counter."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import urlopen

from conftest import Store
from servers import reprise_server


def append(served, count):
    """Returns why it was refused, if it was."""
    event = {"entity_type": "orders", "entity_id": "O1", "business_time": "2024-03-15T10:00:00Z"}
    try:
        with urlopen(f"{served.url}/v1/events", json.dumps([event] * count).encode()):
            return None
    except HTTPError as error:
        assert error.code == 503
        return json.load(error)["detail"]


def append_once_up(served, count):
    """A server may take connections before it answers."""
    for _ in range(100):
        refusal = append(served, count)
        if refusal is None or "gone back" in refusal:
            break
        time.sleep(0.2)
    return refusal


def check_counter(tmp_path, url, start):
    """`start(name)` runs the counter's server on the data of that name, which may be new."""
    one, other = Store(tmp_path / "one"), Store(tmp_path / "other")
    with (
        reprise_server(one.folder, "--sequencer", url) as first,
        reprise_server(other.folder, "--sequencer", url) as second,
    ):
        assert "the sequencer" in append(first, 1)
        with start("kept"), ThreadPoolExecutor(6) as pool:
            assert append_once_up(first, 1) is None
            assert not any(pool.map(append, [first, second] * 6, [700] * 12))
        refusal = append(first, 2000)
        assert "the sequencer" in refusal and "dummy" not in refusal
        with start("kept"):
            assert append_once_up(first, 2000) is None
    with start("lost"), reprise_server(one.folder, "--sequencer", url) as first:
        assert "gone back" in append_once_up(first, 1)
    numbers = [
        row for store in (one, other) for row in store.rows("SELECT global_sequence FROM events")
    ]
    assert len(numbers) == len(set(numbers)) == 1 + 12 * 700 + 2000
