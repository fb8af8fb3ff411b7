from google.protobuf import timestamp_pb2 as _timestamp_pb2
from gpupart.v1 import topology_pb2 as _topology_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
EVIDENCE_RESULT_DONE: EvidenceResult
EVIDENCE_RESULT_FAILED: EvidenceResult
EVIDENCE_RESULT_NOT_CONFIRMED: EvidenceResult
EVIDENCE_RESULT_NOT_VERIFIED: EvidenceResult
EVIDENCE_RESULT_PASSED: EvidenceResult
EVIDENCE_RESULT_RESTORED: EvidenceResult
EVIDENCE_RESULT_UNSPECIFIED: EvidenceResult

class Evidence(_message.Message):
    __slots__ = ["detail", "name", "result", "time", "values"]
    class ValuesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    detail: str
    name: str
    result: EvidenceResult
    time: _timestamp_pb2.Timestamp
    values: _containers.ScalarMap[str, str]
    def __init__(self, time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., name: _Optional[str] = ..., result: _Optional[_Union[EvidenceResult, str]] = ..., detail: _Optional[str] = ..., values: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ["address", "after", "before", "hand_over_time", "kind", "return_time", "serial_number", "uuid", "verified"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    HAND_OVER_TIME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    RETURN_TIME_FIELD_NUMBER: _ClassVar[int]
    SERIAL_NUMBER_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    VERIFIED_FIELD_NUMBER: _ClassVar[int]
    address: str
    after: _containers.RepeatedCompositeFieldContainer[Evidence]
    before: _containers.RepeatedCompositeFieldContainer[Evidence]
    hand_over_time: _timestamp_pb2.Timestamp
    kind: _topology_pb2.DeviceKind
    return_time: _timestamp_pb2.Timestamp
    serial_number: str
    uuid: str
    verified: bool
    def __init__(self, address: _Optional[str] = ..., kind: _Optional[_Union[_topology_pb2.DeviceKind, str]] = ..., uuid: _Optional[str] = ..., serial_number: _Optional[str] = ..., hand_over_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., return_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., verified: bool = ..., before: _Optional[_Iterable[_Union[Evidence, _Mapping]]] = ..., after: _Optional[_Iterable[_Union[Evidence, _Mapping]]] = ...) -> None: ...

class UsageRecord(_message.Message):
    __slots__ = ["allocation_id", "degraded_gpu_hours", "end_time", "gpu_count", "gpu_hours", "labels", "model", "slice_type", "start_time", "tenant"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    GPU_COUNT_FIELD_NUMBER: _ClassVar[int]
    GPU_HOURS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SLICE_TYPE_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    degraded_gpu_hours: float
    end_time: _timestamp_pb2.Timestamp
    gpu_count: float
    gpu_hours: float
    labels: _containers.ScalarMap[str, str]
    model: str
    slice_type: str
    start_time: _timestamp_pb2.Timestamp
    tenant: str
    def __init__(self, allocation_id: _Optional[str] = ..., tenant: _Optional[str] = ..., gpu_count: _Optional[float] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., model: _Optional[str] = ..., slice_type: _Optional[str] = ..., gpu_hours: _Optional[float] = ..., degraded_gpu_hours: _Optional[float] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class EvidenceResult(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
