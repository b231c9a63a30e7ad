import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from replay.v1 import event_pb2 as _event_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OnConflict(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ON_CONFLICT_FAIL: _ClassVar[OnConflict]
    ON_CONFLICT_REJECT: _ClassVar[OnConflict]
    ON_CONFLICT_CORRECT: _ClassVar[OnConflict]

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_APPENDED: _ClassVar[Outcome]
    OUTCOME_DUPLICATE: _ClassVar[Outcome]
    OUTCOME_REJECTED: _ClassVar[Outcome]
ON_CONFLICT_FAIL: OnConflict
ON_CONFLICT_REJECT: OnConflict
ON_CONFLICT_CORRECT: OnConflict
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_APPENDED: Outcome
OUTCOME_DUPLICATE: Outcome
OUTCOME_REJECTED: Outcome

class AppendRequest(_message.Message):
    __slots__ = ("events", "on_conflict", "expected_sequences", "after_record_time")
    class ExpectedSequencesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    ON_CONFLICT_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    AFTER_RECORD_TIME_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[_event_pb2.ReplayEvent]
    on_conflict: OnConflict
    expected_sequences: _containers.ScalarMap[int, int]
    after_record_time: _timestamp_pb2.Timestamp
    def __init__(self, events: _Optional[_Iterable[_Union[_event_pb2.ReplayEvent, _Mapping]]] = ..., on_conflict: _Optional[_Union[OnConflict, str]] = ..., expected_sequences: _Optional[_Mapping[int, int]] = ..., after_record_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class EventAnswer(_message.Message):
    __slots__ = ("outcome", "event_id", "position", "version", "record_time", "shard_sequence")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    EVENT_ID_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    RECORD_TIME_FIELD_NUMBER: _ClassVar[int]
    SHARD_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    event_id: str
    position: int
    version: int
    record_time: _timestamp_pb2.Timestamp
    shard_sequence: int
    def __init__(self, outcome: _Optional[_Union[Outcome, str]] = ..., event_id: _Optional[str] = ..., position: _Optional[int] = ..., version: _Optional[int] = ..., record_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., shard_sequence: _Optional[int] = ...) -> None: ...

class AppendResponse(_message.Message):
    __slots__ = ("version", "answers", "warnings")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    version: int
    answers: _containers.RepeatedCompositeFieldContainer[EventAnswer]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[int] = ..., answers: _Optional[_Iterable[_Union[EventAnswer, _Mapping]]] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...
