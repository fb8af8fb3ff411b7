from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
HEALTH_STATE_FAULTY: HealthState
HEALTH_STATE_HEALTHY: HealthState
HEALTH_STATE_UNKNOWN: HealthState
HEALTH_STATE_UNSPECIFIED: HealthState
HEALTH_STATE_WARNING: HealthState

class DeviceHealth(_message.Message):
    __slots__ = ["detail", "errors", "recommended_action", "reported_by_guest", "state"]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    RECOMMENDED_ACTION_FIELD_NUMBER: _ClassVar[int]
    REPORTED_BY_GUEST_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    detail: str
    errors: _containers.RepeatedCompositeFieldContainer[ErrorCount]
    recommended_action: str
    reported_by_guest: bool
    state: HealthState
    def __init__(self, state: _Optional[_Union[HealthState, str]] = ..., detail: _Optional[str] = ..., recommended_action: _Optional[str] = ..., errors: _Optional[_Iterable[_Union[ErrorCount, _Mapping]]] = ..., reported_by_guest: bool = ...) -> None: ...

class ErrorCount(_message.Message):
    __slots__ = ["code", "count", "source"]
    CODE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    code: str
    count: int
    source: str
    def __init__(self, source: _Optional[str] = ..., code: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class ReportHealthRequest(_message.Message):
    __slots__ = ["allocation_id", "gpu", "message", "xid"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    XID_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    gpu: str
    message: str
    xid: int
    def __init__(self, allocation_id: _Optional[str] = ..., gpu: _Optional[str] = ..., xid: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class ReportHealthResponse(_message.Message):
    __slots__ = ["address", "health"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    address: str
    health: DeviceHealth
    def __init__(self, address: _Optional[str] = ..., health: _Optional[_Union[DeviceHealth, _Mapping]] = ...) -> None: ...

class HealthState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
