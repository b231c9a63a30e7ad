import copy
import queue
import threading
from concurrent.futures import Future
from http import HTTPStatus
from typing import Self

from replay.v1.append_pb2 import EventAnswer
from replay.v1.event_pb2 import ReplayEvent

from reprise._client import Client, RepriseError, identify

_QUEUED_EVENTS = 10_000
_BATCH_EVENTS = 1000
_BATCH_BYTES = 4 << 20
_OF_ONE_EVENT = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

_Queued = tuple[ReplayEvent, Future[EventAnswer]]


class Producer:
    """Sends events in the order given. Those that arrive during one batch form the next.

    An event that the server refuses fails alone. Close it, or use it in a `with` block.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: queue.Queue[_Queued | None] = queue.Queue(_QUEUED_EVENTS)
        self._first_error: Exception | None = None
        self._is_closed = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, event: ReplayEvent) -> Future[EventAnswer]:
        """Queues a copy of the event, and sets its id if it has none. Waits while 10,000 wait."""
        pending: Future[EventAnswer] = Future()
        pending.set_running_or_notify_cancel()
        with self._lock:
            if self._is_closed:
                raise ValueError("the producer is closed")
            self._queue.put((copy.deepcopy(identify(event)), pending))
        return pending

    def close(self) -> None:
        """Waits for all that is queued. If any event has failed, it raises the first error."""
        with self._lock:
            self._is_closed = True
            self._queue.put(None)
        self._thread.join()
        if self._first_error:
            raise self._first_error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> None:
        batch: list[_Queued] = []
        size = 0
        while queued := self._queue.get():
            batch.append(queued)
            size += queued[0].ByteSize()
            if self._queue.empty() or len(batch) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
                self._send(batch)
                batch, size = [], 0
        if batch:
            self._send(batch)

    def _send(self, batch: list[_Queued]) -> None:
        """A batch that is refused is halved until the event at fault is alone."""
        try:
            answers = self._client.append(event for event, _ in batch).answers
        except Exception as error:  # noqa: BLE001 - whoever waits must hear of any failure
            if len(batch) > 1 and isinstance(error, RepriseError) and error.status in _OF_ONE_EVENT:
                self._send(batch[: len(batch) // 2])
                self._send(batch[len(batch) // 2 :])
                return
            self._first_error = self._first_error or error
            for _, pending in batch:
                pending.set_exception(error)
        else:
            for (_, pending), answer in zip(batch, answers, strict=True):
                pending.set_result(answer)
