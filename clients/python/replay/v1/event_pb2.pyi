import datetime

from google.protobuf import any_pb2 as _any_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class EventHeader(_message.Message):
    __slots__ = ("event_id", "business_time", "global_sequence", "shard_sequence", "source_system", "event_version", "trace_id")
    EVENT_ID_FIELD_NUMBER: _ClassVar[int]
    BUSINESS_TIME_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SHARD_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_SYSTEM_FIELD_NUMBER: _ClassVar[int]
    EVENT_VERSION_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    event_id: str
    business_time: _timestamp_pb2.Timestamp
    global_sequence: int
    shard_sequence: int
    source_system: str
    event_version: int
    trace_id: str
    def __init__(self, event_id: _Optional[str] = ..., business_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., global_sequence: _Optional[int] = ..., shard_sequence: _Optional[int] = ..., source_system: _Optional[str] = ..., event_version: _Optional[int] = ..., trace_id: _Optional[str] = ...) -> None: ...

class Metadata(_message.Message):
    __slots__ = ("entity_type", "entity_id", "tags", "event_type")
    class TagsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ENTITY_TYPE_FIELD_NUMBER: _ClassVar[int]
    ENTITY_ID_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    EVENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    entity_type: str
    entity_id: str
    tags: _containers.ScalarMap[str, str]
    event_type: str
    def __init__(self, entity_type: _Optional[str] = ..., entity_id: _Optional[str] = ..., tags: _Optional[_Mapping[str, str]] = ..., event_type: _Optional[str] = ...) -> None: ...

class ReplayEvent(_message.Message):
    __slots__ = ("header", "metadata", "payload")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    header: EventHeader
    metadata: Metadata
    payload: _any_pb2.Any
    def __init__(self, header: _Optional[_Union[EventHeader, _Mapping]] = ..., metadata: _Optional[_Union[Metadata, _Mapping]] = ..., payload: _Optional[_Union[_any_pb2.Any, _Mapping]] = ...) -> None: ...

class JsonPayload(_message.Message):
    __slots__ = ("text", "header_members")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    HEADER_MEMBERS_FIELD_NUMBER: _ClassVar[int]
    text: str
    header_members: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, text: _Optional[str] = ..., header_members: _Optional[_Iterable[str]] = ...) -> None: ...

class EventEnvelope(_message.Message):
    __slots__ = ("position", "version", "record_time", "event", "supersedes", "is_void")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    RECORD_TIME_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    SUPERSEDES_FIELD_NUMBER: _ClassVar[int]
    IS_VOID_FIELD_NUMBER: _ClassVar[int]
    position: int
    version: int
    record_time: _timestamp_pb2.Timestamp
    event: ReplayEvent
    supersedes: int
    is_void: bool
    def __init__(self, position: _Optional[int] = ..., version: _Optional[int] = ..., record_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., event: _Optional[_Union[ReplayEvent, _Mapping]] = ..., supersedes: _Optional[int] = ..., is_void: _Optional[bool] = ...) -> None: ...
