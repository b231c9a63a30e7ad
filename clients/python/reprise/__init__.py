"""Sends events to a Reprise server, as Protobuf over HTTP.

Events get ids before they are sent, so a retry never stores one twice.
"""

from reprise._client import Client, RepriseError, new_event
from reprise._producer import Producer

__all__ = ["Client", "Producer", "RepriseError", "new_event"]
