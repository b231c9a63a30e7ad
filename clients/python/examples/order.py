"""Sends one change of an order to the server at the given URL."""

import os
import sys
from datetime import UTC, datetime

from replay.v1.order_pb2 import OrderStatusChanged
from reprise import Client, Producer, new_event

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:7420"
paid_at = datetime(2024, 3, 15, 10, tzinfo=UTC)
change = OrderStatusChanged(
    order_id="ORD-2024-001",
    old_status="PENDING",
    new_status="PAID",
    changed_at_unix=int(paid_at.timestamp()),
)

with Producer(Client(url, token=os.environ.get("REPRISE_TOKEN"))) as producer:
    event = new_event("orders", change.order_id, paid_at, change, event_id="ORD-2024-001-paid")
    print("stored at position", producer.send(event).result().position)
