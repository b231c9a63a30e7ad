from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class OrderStatusChanged(_message.Message):
    __slots__ = ("order_id", "old_status", "new_status", "changed_at_unix")
    ORDER_ID_FIELD_NUMBER: _ClassVar[int]
    OLD_STATUS_FIELD_NUMBER: _ClassVar[int]
    NEW_STATUS_FIELD_NUMBER: _ClassVar[int]
    CHANGED_AT_UNIX_FIELD_NUMBER: _ClassVar[int]
    order_id: str
    old_status: str
    new_status: str
    changed_at_unix: int
    def __init__(self, order_id: _Optional[str] = ..., old_status: _Optional[str] = ..., new_status: _Optional[str] = ..., changed_at_unix: _Optional[int] = ...) -> None: ...
