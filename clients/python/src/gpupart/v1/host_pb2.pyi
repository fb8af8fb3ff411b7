from google.protobuf import timestamp_pb2 as _timestamp_pb2
from gpupart.v1 import health_pb2 as _health_pb2
from gpupart.v1 import network_pb2 as _network_pb2
from gpupart.v1 import topology_pb2 as _topology_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

CHECK_RESULT_FAIL: CheckResult
CHECK_RESULT_PASS: CheckResult
CHECK_RESULT_UNSPECIFIED: CheckResult
CHECK_RESULT_WARN: CheckResult
DESCRIPTOR: _descriptor.FileDescriptor
EVENT_SEVERITY_ERROR: EventSeverity
EVENT_SEVERITY_INFO: EventSeverity
EVENT_SEVERITY_UNSPECIFIED: EventSeverity
EVENT_SEVERITY_WARNING: EventSeverity
FABRIC_MODE_NONE: FabricMode
FABRIC_MODE_SHARED: FabricMode
FABRIC_MODE_UNSPECIFIED: FabricMode
FABRIC_MODE_VGPU: FabricMode
FABRIC_MODE_WHOLE_BOARD: FabricMode
FABRIC_STATE_NOT_USED: FabricState
FABRIC_STATE_READY: FabricState
FABRIC_STATE_UNAVAILABLE: FabricState
FABRIC_STATE_UNSPECIFIED: FabricState
FABRIC_STATE_WRONG_MODE: FabricState
MENDING_STATE_OFF: MendingState
MENDING_STATE_ON: MendingState
MENDING_STATE_STOPPED: MendingState
MENDING_STATE_UNSPECIFIED: MendingState

class Capacity(_message.Message):
    __slots__ = ["free", "gpu_count", "total"]
    FREE_FIELD_NUMBER: _ClassVar[int]
    GPU_COUNT_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    free: int
    gpu_count: int
    total: int
    def __init__(self, gpu_count: _Optional[int] = ..., free: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...

class Check(_message.Message):
    __slots__ = ["detail", "name", "remedy", "result"]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REMEDY_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    detail: str
    name: str
    remedy: str
    result: CheckResult
    def __init__(self, name: _Optional[str] = ..., result: _Optional[_Union[CheckResult, str]] = ..., detail: _Optional[str] = ..., remedy: _Optional[str] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ["addresses", "allocation_id", "devices", "errors", "labels", "message", "recommended_action", "requested_by", "sequence", "severity", "tenant", "time", "type"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    RECOMMENDED_ACTION_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_BY_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SEVERITY_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    allocation_id: str
    devices: _containers.RepeatedCompositeFieldContainer[EventDevice]
    errors: _health_pb2.ErrorCount
    labels: _containers.ScalarMap[str, str]
    message: str
    recommended_action: str
    requested_by: str
    sequence: int
    severity: EventSeverity
    tenant: str
    time: _timestamp_pb2.Timestamp
    type: str
    def __init__(self, sequence: _Optional[int] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., type: _Optional[str] = ..., severity: _Optional[_Union[EventSeverity, str]] = ..., message: _Optional[str] = ..., allocation_id: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., requested_by: _Optional[str] = ..., recommended_action: _Optional[str] = ..., tenant: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[EventDevice, _Mapping]]] = ..., errors: _Optional[_Union[_health_pb2.ErrorCount, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class EventDevice(_message.Message):
    __slots__ = ["address", "serial_number", "uuid"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SERIAL_NUMBER_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    address: str
    serial_number: str
    uuid: str
    def __init__(self, address: _Optional[str] = ..., uuid: _Optional[str] = ..., serial_number: _Optional[str] = ...) -> None: ...

class Fabric(_message.Message):
    __slots__ = ["detail", "experimental", "mode", "module_map_complete", "state"]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    EXPERIMENTAL_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    MODULE_MAP_COMPLETE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    detail: str
    experimental: bool
    mode: FabricMode
    module_map_complete: bool
    state: FabricState
    def __init__(self, mode: _Optional[_Union[FabricMode, str]] = ..., state: _Optional[_Union[FabricState, str]] = ..., detail: _Optional[str] = ..., module_map_complete: bool = ..., experimental: bool = ...) -> None: ...

class GpuCounts(_message.Message):
    __slots__ = ["allocated", "blocked", "cleaning", "cordoned", "foreign", "free", "held", "lost", "quarantined", "total"]
    ALLOCATED_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_FIELD_NUMBER: _ClassVar[int]
    CLEANING_FIELD_NUMBER: _ClassVar[int]
    CORDONED_FIELD_NUMBER: _ClassVar[int]
    FOREIGN_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    QUARANTINED_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    allocated: int
    blocked: int
    cleaning: int
    cordoned: int
    foreign: int
    free: int
    held: int
    lost: int
    quarantined: int
    total: int
    def __init__(self, total: _Optional[int] = ..., free: _Optional[int] = ..., allocated: _Optional[int] = ..., quarantined: _Optional[int] = ..., foreign: _Optional[int] = ..., cordoned: _Optional[int] = ..., held: _Optional[int] = ..., blocked: _Optional[int] = ..., cleaning: _Optional[int] = ..., lost: _Optional[int] = ...) -> None: ...

class GpuFirmware(_message.Message):
    __slots__ = ["address", "gsp", "vbios"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    GSP_FIELD_NUMBER: _ClassVar[int]
    VBIOS_FIELD_NUMBER: _ClassVar[int]
    address: str
    gsp: str
    vbios: str
    def __init__(self, address: _Optional[str] = ..., vbios: _Optional[str] = ..., gsp: _Optional[str] = ...) -> None: ...

class Host(_message.Message):
    __slots__ = ["capacity", "commit", "cordon_reason", "cordoned", "fabric", "gpus", "instance_id", "kernel_log_problem", "lost_addresses", "lost_devices", "mending", "name", "offers", "ready", "simulated", "subnet_manager", "version", "versions"]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    CORDONED_FIELD_NUMBER: _ClassVar[int]
    CORDON_REASON_FIELD_NUMBER: _ClassVar[int]
    FABRIC_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_ID_FIELD_NUMBER: _ClassVar[int]
    KERNEL_LOG_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    LOST_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    LOST_DEVICES_FIELD_NUMBER: _ClassVar[int]
    MENDING_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    SUBNET_MANAGER_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    capacity: _containers.RepeatedCompositeFieldContainer[Capacity]
    commit: str
    cordon_reason: str
    cordoned: bool
    fabric: Fabric
    gpus: GpuCounts
    instance_id: str
    kernel_log_problem: str
    lost_addresses: _containers.RepeatedScalarFieldContainer[str]
    lost_devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    mending: MendingState
    name: str
    offers: _containers.RepeatedCompositeFieldContainer[Offer]
    ready: bool
    simulated: bool
    subnet_manager: _network_pb2.SubnetManager
    version: str
    versions: Versions
    def __init__(self, name: _Optional[str] = ..., version: _Optional[str] = ..., simulated: bool = ..., fabric: _Optional[_Union[Fabric, _Mapping]] = ..., capacity: _Optional[_Iterable[_Union[Capacity, _Mapping]]] = ..., gpus: _Optional[_Union[GpuCounts, _Mapping]] = ..., ready: bool = ..., cordoned: bool = ..., cordon_reason: _Optional[str] = ..., offers: _Optional[_Iterable[_Union[Offer, _Mapping]]] = ..., subnet_manager: _Optional[_Union[_network_pb2.SubnetManager, _Mapping]] = ..., lost_addresses: _Optional[_Iterable[str]] = ..., kernel_log_problem: _Optional[str] = ..., versions: _Optional[_Union[Versions, _Mapping]] = ..., commit: _Optional[str] = ..., instance_id: _Optional[str] = ..., lost_devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ..., mending: _Optional[_Union[MendingState, str]] = ...) -> None: ...

class Offer(_message.Message):
    __slots__ = ["free", "isolation", "kind", "memory_mib", "type"]
    FREE_FIELD_NUMBER: _ClassVar[int]
    ISOLATION_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    free: int
    isolation: _topology_pb2.Isolation
    kind: _topology_pb2.SliceKind
    memory_mib: int
    type: str
    def __init__(self, kind: _Optional[_Union[_topology_pb2.SliceKind, str]] = ..., type: _Optional[str] = ..., memory_mib: _Optional[int] = ..., isolation: _Optional[_Union[_topology_pb2.Isolation, str]] = ..., free: _Optional[int] = ...) -> None: ...

class Partition(_message.Message):
    __slots__ = ["active", "allocation_id", "available", "gpu_addresses", "module_ids", "partition_id", "unavailable_reason"]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    AVAILABLE_FIELD_NUMBER: _ClassVar[int]
    GPU_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    MODULE_IDS_FIELD_NUMBER: _ClassVar[int]
    PARTITION_ID_FIELD_NUMBER: _ClassVar[int]
    UNAVAILABLE_REASON_FIELD_NUMBER: _ClassVar[int]
    active: bool
    allocation_id: str
    available: bool
    gpu_addresses: _containers.RepeatedScalarFieldContainer[str]
    module_ids: _containers.RepeatedScalarFieldContainer[int]
    partition_id: int
    unavailable_reason: str
    def __init__(self, partition_id: _Optional[int] = ..., gpu_addresses: _Optional[_Iterable[str]] = ..., active: bool = ..., available: bool = ..., module_ids: _Optional[_Iterable[int]] = ..., allocation_id: _Optional[str] = ..., unavailable_reason: _Optional[str] = ...) -> None: ...

class Versions(_message.Message):
    __slots__ = ["bios", "drivers", "fabric_manager", "gpus", "kernel"]
    class DriversEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    BIOS_FIELD_NUMBER: _ClassVar[int]
    DRIVERS_FIELD_NUMBER: _ClassVar[int]
    FABRIC_MANAGER_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    bios: str
    drivers: _containers.ScalarMap[str, str]
    fabric_manager: str
    gpus: _containers.RepeatedCompositeFieldContainer[GpuFirmware]
    kernel: str
    def __init__(self, kernel: _Optional[str] = ..., bios: _Optional[str] = ..., drivers: _Optional[_Mapping[str, str]] = ..., fabric_manager: _Optional[str] = ..., gpus: _Optional[_Iterable[_Union[GpuFirmware, _Mapping]]] = ...) -> None: ...

class MendingState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class FabricMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class FabricState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class CheckResult(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class EventSeverity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
