"""Queries a Reprise store, imports DataFrames into it, and sends events to its server.

`connect` is for analysts. `Client` and `Producer` are for services: they send Protobuf over HTTP,
and give events their ids first, so that a retry never stores one twice.
"""

from reprise._client import Client, RepriseError, new_event
from reprise._producer import Producer
from reprise._result import Result
from reprise._store import CommandError, Imported, Store, connect

__all__ = [
    "Client",
    "CommandError",
    "Imported",
    "Producer",
    "RepriseError",
    "Result",
    "Store",
    "connect",
    "new_event",
]
