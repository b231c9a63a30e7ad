import json
import ssl
import time
import uuid
from collections import deque
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from google.protobuf.message import Message
from replay.v1.append_pb2 import AppendRequest, AppendResponse
from replay.v1.event_pb2 import ReplayEvent

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_TIMEOUT = 60.0
# One server among several is given up on after so long.
_SHORT_TIMEOUT = 15.0
# The server hangs up on more, which would look like a reason to try again.
_REQUEST_BYTES = 32 << 20


class RepriseError(Exception):
    """`status` is 400 if wrong, 409 a conflict, 413 beyond a limit, 503 busy or out of reach."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"{status}: {detail}")
        self.status = status
        self.detail = detail


def new_event(
    entity_type: str,
    entity_id: str,
    business_time: datetime,
    payload: Message,
    *,
    event_id: str = "",
) -> ReplayEvent:
    """Makes an event with the payload packed into `Any`. For JSON, give a `JsonPayload`."""
    if business_time.utcoffset() is None:
        raise ValueError("business_time needs a time zone")
    event = ReplayEvent()
    event.header.event_id = event_id
    event.header.business_time.FromDatetime(business_time)
    event.metadata.entity_type = entity_type
    event.metadata.entity_id = entity_id
    event.payload.Pack(payload, deterministic=True)
    return event


def identify(event: ReplayEvent) -> ReplayEvent:
    event.header.event_id = event.header.event_id or str(uuid.uuid4())
    return event


@dataclass(frozen=True)
class Client:
    """It keeps trying for `retry_for` seconds while the server is busy or out of reach.

    `url` may name a cluster's servers with commas between them. When one fails, the next is used.
    """

    url: str
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    branch: str | None = None
    tls: ssl.SSLContext | None = None
    retry_for: float = 60.0
    _servers: deque[str] = field(default_factory=deque, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for url in map(str.strip, self.url.split(",")):
            if not url.startswith(("http://", "https://")):
                raise ValueError(f"{url!r} is not a server's URL, such as http://127.0.0.1:7420")
            self._servers.append(url.rstrip("/"))

    def append(self, events: Iterable[ReplayEvent]) -> AppendResponse:
        """Stores events in one commit, durably. It sets the id of each event that has none."""
        return self.append_request(AppendRequest(events=[identify(event) for event in events]))

    def append_request(self, request: AppendRequest) -> AppendResponse:
        """Like `append`, with all that a request can say, such as that it corrects events."""
        for event in request.events:
            identify(event)
        body = request.SerializeToString()
        if len(body) > _REQUEST_BYTES:
            raise RepriseError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "a request may have 32 MiB")
        deadline, pause = time.monotonic() + self.retry_for, _FIRST_PAUSE
        while True:
            server = self._servers[0]
            try:
                return self._post(server, body)
            except RepriseError as error:
                # After a 500 the events may be stored, and their ids make another try safe.
                is_refusal = error.status < HTTPStatus.INTERNAL_SERVER_ERROR
                if not is_refusal and self._servers[0] == server:
                    self._servers.rotate(-1)
                if is_refusal or time.monotonic() >= deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _post(self, server: str, body: bytes) -> AppendResponse:
        request = Request(f"{server}/v1/events", body)
        request.add_header("Content-Type", "application/x-protobuf")
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        if self.branch is not None:
            request.add_header("Reprise-Branch", quote(self.branch))
        timeout = _SHORT_TIMEOUT if len(self._servers) > 1 else _TIMEOUT
        try:
            with urlopen(request, timeout=timeout, context=self.tls) as response:
                return AppendResponse.FromString(response.read())
        except HTTPError as error:
            is_problem = error.headers.get_content_type() == "application/problem+json"
            detail = json.load(error)["detail"] if is_problem else error.reason
            raise RepriseError(error.code, detail) from None
        except (OSError, HTTPException) as error:
            detail = f"cannot reach {server}: {error}"
            raise RepriseError(HTTPStatus.SERVICE_UNAVAILABLE, detail) from error
