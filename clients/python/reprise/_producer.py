import copy
import queue
import threading
from concurrent.futures import Future
from http import HTTPStatus
from typing import NamedTuple, Self

from replay.v1.append_pb2 import EventAnswer
from replay.v1.event_pb2 import ReplayEvent

from reprise._client import Client, RepriseError, identify

_QUEUED_EVENTS = 10_000
_BATCH_EVENTS = 1000
_BATCH_BYTES = 4 << 20
_OF_ONE_EVENT = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


class _Queued(NamedTuple):
    event: ReplayEvent
    number: int
    pending: Future[EventAnswer]

    @property
    def entity(self) -> tuple[str, str]:
        return self.event.metadata.entity_type, self.event.metadata.entity_id


class _Failure(NamedTuple):
    """`error` is for the events behind the one that failed, whose numbers are up to `given`."""

    error: RepriseError
    given: int


class Producer:
    """Sends events in the order given. Those that arrive during one batch form the next.

    When an event fails for good, the events of its entity that are queued behind it fail too. So
    they can all be sent again in their order. Close the producer, or use it in a `with` block.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: queue.Queue[_Queued | None] = queue.Queue(_QUEUED_EVENTS)
        self._first_error: Exception | None = None
        self._given = 0
        self._failures: dict[tuple[str, str], _Failure] = {}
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
            self._given += 1
            self._queue.put(_Queued(copy.deepcopy(identify(event)), self._given, pending))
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
            size += queued.event.ByteSize()
            if self._queue.empty() or len(batch) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
                self._send(batch)
                batch, size = [], 0
                failures = self._failures.items()
                self._failures = {key: it for key, it in failures if it.given > queued.number}
        if batch:
            self._send(batch)

    def _send(self, batch: list[_Queued]) -> None:
        """A batch that is refused is halved until the event at fault is alone."""
        batch = [queued for queued in batch if not self._fail_if_behind(queued)]
        if not batch:
            return
        try:
            answers = self._client.append(queued.event for queued in batch).answers
        except Exception as error:  # noqa: BLE001 - whoever waits must hear of any failure
            if len(batch) > 1 and isinstance(error, RepriseError) and error.status in _OF_ONE_EVENT:
                self._send(batch[: len(batch) // 2])
                self._send(batch[len(batch) // 2 :])
            else:
                self._give_up(batch, error)
        else:
            for queued, answer in zip(batch, answers, strict=True):
                queued.pending.set_result(answer)

    def _fail_if_behind(self, queued: _Queued) -> bool:
        """Fails an event that is queued behind one that has failed, and says whether it did."""
        failure = self._failures.get(queued.entity)
        if failure is None or queued.number > failure.given:
            return False
        queued.pending.set_exception(failure.error)
        return True

    def _give_up(self, batch: list[_Queued], error: Exception) -> None:
        given = self._given
        self._first_error = self._first_error or error
        status = error.status if isinstance(error, RepriseError) else HTTPStatus.BAD_REQUEST
        for queued in batch:
            if not self._fail_if_behind(queued):
                first = queued.event.header.event_id
                detail = f"it was queued behind the event '{first}', which failed: {error}"
                self._failures[queued.entity] = _Failure(RepriseError(status, detail), given)
                queued.pending.set_exception(error)
