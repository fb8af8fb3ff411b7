from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from gpupart.v1 import network_pb2 as _network_pb2
from gpupart.v1 import topology_pb2 as _topology_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

ALLOCATION_KIND_CONTAINER: AllocationKind
ALLOCATION_KIND_FABRIC_ONLY: AllocationKind
ALLOCATION_KIND_PASSTHROUGH: AllocationKind
ALLOCATION_KIND_SLICE: AllocationKind
ALLOCATION_KIND_UNSPECIFIED: AllocationKind
ALLOCATION_STATE_PREPARING: AllocationState
ALLOCATION_STATE_READY: AllocationState
ALLOCATION_STATE_RELEASING: AllocationState
ALLOCATION_STATE_UNSPECIFIED: AllocationState
CONDITION_TYPE_DEGRADED: ConditionType
CONDITION_TYPE_REPORTED: ConditionType
CONDITION_TYPE_UNSPECIFIED: ConditionType
CONDITION_TYPE_WAITING: ConditionType
DESCRIPTOR: _descriptor.FileDescriptor
DISTANCE_ACROSS_NUMA_NODES: Distance
DISTANCE_SAME_HOST_BRIDGE: Distance
DISTANCE_SAME_NUMA_NODE: Distance
DISTANCE_SAME_SWITCH: Distance
DISTANCE_SAME_SWITCH_TREE: Distance
DISTANCE_UNSPECIFIED: Distance
DOMAIN_STATE_RUNNING: DomainState
DOMAIN_STATE_STOPPED: DomainState
DOMAIN_STATE_UNDEFINED: DomainState
DOMAIN_STATE_UNSPECIFIED: DomainState
SCHEDULER_POLICY_BEST_EFFORT: SchedulerPolicy
SCHEDULER_POLICY_EQUAL_SHARE: SchedulerPolicy
SCHEDULER_POLICY_FIXED_SHARE: SchedulerPolicy
SCHEDULER_POLICY_UNSPECIFIED: SchedulerPolicy
SHARED_KIND_DIRECT_TRANSLATION: SharedKind
SHARED_KIND_GPU: SharedKind
SHARED_KIND_NIC: SharedKind
SHARED_KIND_NUMA_NODE: SharedKind
SHARED_KIND_SWITCH_UPLINK: SharedKind
SHARED_KIND_UNSPECIFIED: SharedKind

class Agent(_message.Message):
    __slots__ = ["failed_checks", "report_time", "self_checked", "silent"]
    FAILED_CHECKS_FIELD_NUMBER: _ClassVar[int]
    REPORT_TIME_FIELD_NUMBER: _ClassVar[int]
    SELF_CHECKED_FIELD_NUMBER: _ClassVar[int]
    SILENT_FIELD_NUMBER: _ClassVar[int]
    failed_checks: _containers.RepeatedScalarFieldContainer[str]
    report_time: _timestamp_pb2.Timestamp
    self_checked: bool
    silent: bool
    def __init__(self, report_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., silent: bool = ..., self_checked: bool = ..., failed_checks: _Optional[_Iterable[str]] = ...) -> None: ...

class Allocation(_message.Message):
    __slots__ = ["agent", "allocation_id", "conditions", "create_time", "devices", "domain", "exclusive_switches", "expire_time", "generation", "isolation", "kind", "labels", "network", "network_ports", "nic_pairs", "owner_uid", "partition_id", "requested_by", "shared", "slice", "state", "tenant"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    AGENT_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_SWITCHES_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    ISOLATION_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    NETWORK_PORTS_FIELD_NUMBER: _ClassVar[int]
    NIC_PAIRS_FIELD_NUMBER: _ClassVar[int]
    OWNER_UID_FIELD_NUMBER: _ClassVar[int]
    PARTITION_ID_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_BY_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    agent: Agent
    allocation_id: str
    conditions: _containers.RepeatedCompositeFieldContainer[Condition]
    create_time: _timestamp_pb2.Timestamp
    devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    domain: Domain
    exclusive_switches: bool
    expire_time: _timestamp_pb2.Timestamp
    generation: int
    isolation: _topology_pb2.Isolation
    kind: AllocationKind
    labels: _containers.ScalarMap[str, str]
    network: _network_pb2.Network
    network_ports: _containers.RepeatedCompositeFieldContainer[_network_pb2.NetworkPort]
    nic_pairs: _containers.RepeatedCompositeFieldContainer[NicPair]
    owner_uid: int
    partition_id: int
    requested_by: str
    shared: _containers.RepeatedCompositeFieldContainer[Shared]
    slice: Slice
    state: AllocationState
    tenant: str
    def __init__(self, allocation_id: _Optional[str] = ..., tenant: _Optional[str] = ..., state: _Optional[_Union[AllocationState, str]] = ..., conditions: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ..., partition_id: _Optional[int] = ..., devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ..., kind: _Optional[_Union[AllocationKind, str]] = ..., generation: _Optional[int] = ..., owner_uid: _Optional[int] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., expire_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., requested_by: _Optional[str] = ..., nic_pairs: _Optional[_Iterable[_Union[NicPair, _Mapping]]] = ..., shared: _Optional[_Iterable[_Union[Shared, _Mapping]]] = ..., exclusive_switches: bool = ..., domain: _Optional[_Union[Domain, _Mapping]] = ..., slice: _Optional[_Union[Slice, _Mapping]] = ..., isolation: _Optional[_Union[_topology_pb2.Isolation, str]] = ..., network: _Optional[_Union[_network_pb2.Network, _Mapping]] = ..., network_ports: _Optional[_Iterable[_Union[_network_pb2.NetworkPort, _Mapping]]] = ..., labels: _Optional[_Mapping[str, str]] = ..., agent: _Optional[_Union[Agent, _Mapping]] = ...) -> None: ...

class Condition(_message.Message):
    __slots__ = ["message", "reason", "since", "type"]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    message: str
    reason: str
    since: _timestamp_pb2.Timestamp
    type: ConditionType
    def __init__(self, type: _Optional[_Union[ConditionType, str]] = ..., reason: _Optional[str] = ..., message: _Optional[str] = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Domain(_message.Message):
    __slots__ = ["name", "release_on_undefine", "state", "uuid", "warnings"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RELEASE_ON_UNDEFINE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    release_on_undefine: bool
    state: DomainState
    uuid: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., uuid: _Optional[str] = ..., state: _Optional[_Union[DomainState, str]] = ..., release_on_undefine: bool = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class GpuRequest(_message.Message):
    __slots__ = ["addresses", "count", "model", "partition_id"]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PARTITION_ID_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    count: int
    model: str
    partition_id: int
    def __init__(self, count: _Optional[int] = ..., model: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., partition_id: _Optional[int] = ...) -> None: ...

class MigRequest(_message.Message):
    __slots__ = ["gpu_address", "mig_start", "profile"]
    GPU_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    MIG_START_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    gpu_address: str
    mig_start: int
    profile: str
    def __init__(self, profile: _Optional[str] = ..., gpu_address: _Optional[str] = ..., mig_start: _Optional[int] = ...) -> None: ...

class MigrationPlan(_message.Message):
    __slots__ = ["allocation_id", "cold_reason", "container", "driver_version", "exclusive_switches", "gpu_ids", "gpus", "labels", "live", "mig", "network", "nics", "source_device", "tenant", "vgpu", "vgpu_metadata"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    COLD_REASON_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    DRIVER_VERSION_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_SWITCHES_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    GPU_IDS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    MIG_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_DEVICE_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    VGPU_FIELD_NUMBER: _ClassVar[int]
    VGPU_METADATA_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    cold_reason: str
    container: bool
    driver_version: str
    exclusive_switches: bool
    gpu_ids: str
    gpus: GpuRequest
    labels: _containers.ScalarMap[str, str]
    live: bool
    mig: MigRequest
    network: _network_pb2.Network
    nics: NicRequest
    source_device: str
    tenant: str
    vgpu: VgpuRequest
    vgpu_metadata: bytes
    def __init__(self, allocation_id: _Optional[str] = ..., tenant: _Optional[str] = ..., gpus: _Optional[_Union[GpuRequest, _Mapping]] = ..., mig: _Optional[_Union[MigRequest, _Mapping]] = ..., vgpu: _Optional[_Union[VgpuRequest, _Mapping]] = ..., nics: _Optional[_Union[NicRequest, _Mapping]] = ..., exclusive_switches: bool = ..., gpu_ids: _Optional[str] = ..., driver_version: _Optional[str] = ..., vgpu_metadata: _Optional[bytes] = ..., source_device: _Optional[str] = ..., live: bool = ..., cold_reason: _Optional[str] = ..., network: _Optional[_Union[_network_pb2.Network, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., container: bool = ...) -> None: ...

class NeedRequest(_message.Message):
    __slots__ = ["container", "isolation", "memory_mib"]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    ISOLATION_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    container: bool
    isolation: _topology_pb2.Isolation
    memory_mib: int
    def __init__(self, memory_mib: _Optional[int] = ..., isolation: _Optional[_Union[_topology_pb2.Isolation, str]] = ..., container: bool = ...) -> None: ...

class NicPair(_message.Message):
    __slots__ = ["distance", "gpu_address", "nic_address"]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    GPU_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    NIC_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    distance: Distance
    gpu_address: str
    nic_address: str
    def __init__(self, gpu_address: _Optional[str] = ..., nic_address: _Optional[str] = ..., distance: _Optional[_Union[Distance, str]] = ...) -> None: ...

class NicRequest(_message.Message):
    __slots__ = ["per_gpu"]
    PER_GPU_FIELD_NUMBER: _ClassVar[int]
    per_gpu: int
    def __init__(self, per_gpu: _Optional[int] = ...) -> None: ...

class Scheduler(_message.Message):
    __slots__ = ["policy", "time_slice"]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    TIME_SLICE_FIELD_NUMBER: _ClassVar[int]
    policy: SchedulerPolicy
    time_slice: _duration_pb2.Duration
    def __init__(self, policy: _Optional[_Union[SchedulerPolicy, str]] = ..., time_slice: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Shared(_message.Message):
    __slots__ = ["allocation_count", "allocation_ids", "kind", "name"]
    ALLOCATION_COUNT_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_IDS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    allocation_count: int
    allocation_ids: _containers.RepeatedScalarFieldContainer[str]
    kind: SharedKind
    name: str
    def __init__(self, kind: _Optional[_Union[SharedKind, str]] = ..., name: _Optional[str] = ..., allocation_ids: _Optional[_Iterable[str]] = ..., allocation_count: _Optional[int] = ...) -> None: ...

class Slice(_message.Message):
    __slots__ = ["gpu_address", "iommu_group", "isolated", "kind", "mdev_uuid", "memory_mib", "mig_size", "mig_start", "mig_uuid", "scheduler", "shared", "type", "vf_address"]
    GPU_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    IOMMU_GROUP_FIELD_NUMBER: _ClassVar[int]
    ISOLATED_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MDEV_UUID_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    MIG_SIZE_FIELD_NUMBER: _ClassVar[int]
    MIG_START_FIELD_NUMBER: _ClassVar[int]
    MIG_UUID_FIELD_NUMBER: _ClassVar[int]
    SCHEDULER_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    VF_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    gpu_address: str
    iommu_group: int
    isolated: _containers.RepeatedScalarFieldContainer[str]
    kind: _topology_pb2.SliceKind
    mdev_uuid: str
    memory_mib: int
    mig_size: int
    mig_start: int
    mig_uuid: str
    scheduler: Scheduler
    shared: _containers.RepeatedScalarFieldContainer[str]
    type: str
    vf_address: str
    def __init__(self, kind: _Optional[_Union[_topology_pb2.SliceKind, str]] = ..., type: _Optional[str] = ..., memory_mib: _Optional[int] = ..., gpu_address: _Optional[str] = ..., mig_start: _Optional[int] = ..., mig_size: _Optional[int] = ..., mig_uuid: _Optional[str] = ..., mdev_uuid: _Optional[str] = ..., vf_address: _Optional[str] = ..., iommu_group: _Optional[int] = ..., scheduler: _Optional[_Union[Scheduler, _Mapping]] = ..., isolated: _Optional[_Iterable[str]] = ..., shared: _Optional[_Iterable[str]] = ...) -> None: ...

class VgpuRequest(_message.Message):
    __slots__ = ["gpu_address", "mig_start", "scheduler", "type"]
    GPU_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    MIG_START_FIELD_NUMBER: _ClassVar[int]
    SCHEDULER_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    gpu_address: str
    mig_start: int
    scheduler: Scheduler
    type: str
    def __init__(self, type: _Optional[str] = ..., scheduler: _Optional[_Union[Scheduler, _Mapping]] = ..., gpu_address: _Optional[str] = ..., mig_start: _Optional[int] = ...) -> None: ...

class SchedulerPolicy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Distance(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class SharedKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class DomainState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class AllocationState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class AllocationKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class ConditionType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
