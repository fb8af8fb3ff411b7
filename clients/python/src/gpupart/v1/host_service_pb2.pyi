from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from gpupart.v1 import allocation_pb2 as _allocation_pb2
from gpupart.v1 import health_pb2 as _health_pb2
from gpupart.v1 import history_pb2 as _history_pb2
from gpupart.v1 import host_pb2 as _host_pb2
from gpupart.v1 import network_pb2 as _network_pb2
from gpupart.v1 import topology_pb2 as _topology_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
GUEST_FORMAT_CDI: GuestFormat
GUEST_FORMAT_CLOUD_HYPERVISOR: GuestFormat
GUEST_FORMAT_CLOUD_INIT: GuestFormat
GUEST_FORMAT_LIBVIRT: GuestFormat
GUEST_FORMAT_NCCL: GuestFormat
GUEST_FORMAT_QEMU: GuestFormat
GUEST_FORMAT_UNSPECIFIED: GuestFormat

class AcceptBaselineRequest(_message.Message):
    __slots__ = ["address", "host"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    address: str
    host: bool
    def __init__(self, address: _Optional[str] = ..., host: bool = ...) -> None: ...

class AcceptBaselineResponse(_message.Message):
    __slots__ = ["accepted_addresses", "skipped"]
    class Skipped(_message.Message):
        __slots__ = ["address", "why"]
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        WHY_FIELD_NUMBER: _ClassVar[int]
        address: str
        why: str
        def __init__(self, address: _Optional[str] = ..., why: _Optional[str] = ...) -> None: ...
    ACCEPTED_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    accepted_addresses: _containers.RepeatedScalarFieldContainer[str]
    skipped: _containers.RepeatedCompositeFieldContainer[AcceptBaselineResponse.Skipped]
    def __init__(self, accepted_addresses: _Optional[_Iterable[str]] = ..., skipped: _Optional[_Iterable[_Union[AcceptBaselineResponse.Skipped, _Mapping]]] = ...) -> None: ...

class ActivatePartitionRequest(_message.Message):
    __slots__ = ["allocation_id", "labels", "partition_id", "tenant"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PARTITION_ID_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    labels: _containers.ScalarMap[str, str]
    partition_id: int
    tenant: str
    def __init__(self, allocation_id: _Optional[str] = ..., tenant: _Optional[str] = ..., partition_id: _Optional[int] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ActivatePartitionResponse(_message.Message):
    __slots__ = ["allocation"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ...) -> None: ...

class AdoptRequest(_message.Message):
    __slots__ = ["addresses", "allocation_id", "generation", "labels", "network", "partition_id", "tenant"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    PARTITION_ID_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    allocation_id: str
    generation: int
    labels: _containers.ScalarMap[str, str]
    network: _network_pb2.Network
    partition_id: int
    tenant: str
    def __init__(self, allocation_id: _Optional[str] = ..., tenant: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., partition_id: _Optional[int] = ..., generation: _Optional[int] = ..., network: _Optional[_Union[_network_pb2.Network, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class AdoptResponse(_message.Message):
    __slots__ = ["allocation"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ...) -> None: ...

class AllocateRequest(_message.Message):
    __slots__ = ["allocation_id", "container", "exclusive_switches", "generation", "gpus", "labels", "mig", "need", "network", "nics", "numa_node", "owner_uid", "tenant", "ttl", "validate_only", "vgpu"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_SWITCHES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    MIG_FIELD_NUMBER: _ClassVar[int]
    NEED_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    NUMA_NODE_FIELD_NUMBER: _ClassVar[int]
    OWNER_UID_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_ONLY_FIELD_NUMBER: _ClassVar[int]
    VGPU_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    container: bool
    exclusive_switches: bool
    generation: int
    gpus: _allocation_pb2.GpuRequest
    labels: _containers.ScalarMap[str, str]
    mig: _allocation_pb2.MigRequest
    need: _allocation_pb2.NeedRequest
    network: _network_pb2.Network
    nics: _allocation_pb2.NicRequest
    numa_node: int
    owner_uid: int
    tenant: str
    ttl: _duration_pb2.Duration
    validate_only: bool
    vgpu: _allocation_pb2.VgpuRequest
    def __init__(self, allocation_id: _Optional[str] = ..., tenant: _Optional[str] = ..., gpus: _Optional[_Union[_allocation_pb2.GpuRequest, _Mapping]] = ..., mig: _Optional[_Union[_allocation_pb2.MigRequest, _Mapping]] = ..., vgpu: _Optional[_Union[_allocation_pb2.VgpuRequest, _Mapping]] = ..., need: _Optional[_Union[_allocation_pb2.NeedRequest, _Mapping]] = ..., nics: _Optional[_Union[_allocation_pb2.NicRequest, _Mapping]] = ..., generation: _Optional[int] = ..., validate_only: bool = ..., owner_uid: _Optional[int] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., exclusive_switches: bool = ..., network: _Optional[_Union[_network_pb2.Network, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., numa_node: _Optional[int] = ..., container: bool = ...) -> None: ...

class AllocateResponse(_message.Message):
    __slots__ = ["allocation", "explanation", "fit_score"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    FIT_SCORE_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    explanation: str
    fit_score: float
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ..., explanation: _Optional[str] = ..., fit_score: _Optional[float] = ...) -> None: ...

class AttachDomainRequest(_message.Message):
    __slots__ = ["allocation_id", "domain", "options", "release_on_undefine"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RELEASE_ON_UNDEFINE_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    domain: str
    options: PassOptions
    release_on_undefine: bool
    def __init__(self, allocation_id: _Optional[str] = ..., domain: _Optional[str] = ..., release_on_undefine: bool = ..., options: _Optional[_Union[PassOptions, _Mapping]] = ...) -> None: ...

class AttachDomainResponse(_message.Message):
    __slots__ = ["allocation", "hot_plugged"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    HOT_PLUGGED_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    hot_plugged: bool
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ..., hot_plugged: bool = ...) -> None: ...

class CheckDomainRequest(_message.Message):
    __slots__ = ["domain_xml"]
    DOMAIN_XML_FIELD_NUMBER: _ClassVar[int]
    domain_xml: str
    def __init__(self, domain_xml: _Optional[str] = ...) -> None: ...

class CheckDomainResponse(_message.Message):
    __slots__ = ["allocation_id"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    def __init__(self, allocation_id: _Optional[str] = ...) -> None: ...

class CheckHostRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class CheckHostResponse(_message.Message):
    __slots__ = ["checks"]
    CHECKS_FIELD_NUMBER: _ClassVar[int]
    checks: _containers.RepeatedCompositeFieldContainer[_host_pb2.Check]
    def __init__(self, checks: _Optional[_Iterable[_Union[_host_pb2.Check, _Mapping]]] = ...) -> None: ...

class CordonRequest(_message.Message):
    __slots__ = ["address", "host", "reason"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    address: str
    host: bool
    reason: str
    def __init__(self, address: _Optional[str] = ..., host: bool = ..., reason: _Optional[str] = ...) -> None: ...

class CordonResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DeactivatePartitionRequest(_message.Message):
    __slots__ = ["allocation_id"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    def __init__(self, allocation_id: _Optional[str] = ...) -> None: ...

class DeactivatePartitionResponse(_message.Message):
    __slots__ = ["quarantined_devices", "released"]
    QUARANTINED_DEVICES_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    quarantined_devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    released: bool
    def __init__(self, quarantined_devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ..., released: bool = ...) -> None: ...

class DetachDomainRequest(_message.Message):
    __slots__ = ["allocation_id"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    def __init__(self, allocation_id: _Optional[str] = ...) -> None: ...

class DetachDomainResponse(_message.Message):
    __slots__ = ["allocation", "domains"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    DOMAINS_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    domains: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ..., domains: _Optional[_Iterable[str]] = ...) -> None: ...

class DrainHostRequest(_message.Message):
    __slots__ = ["reason", "validate_only"]
    REASON_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_ONLY_FIELD_NUMBER: _ClassVar[int]
    reason: str
    validate_only: bool
    def __init__(self, reason: _Optional[str] = ..., validate_only: bool = ...) -> None: ...

class DrainHostResponse(_message.Message):
    __slots__ = ["cordoned", "empty", "foreign_devices", "occupants"]
    class Occupant(_message.Message):
        __slots__ = ["allocation_id", "cold_reason", "domain", "live", "tenant"]
        ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
        COLD_REASON_FIELD_NUMBER: _ClassVar[int]
        DOMAIN_FIELD_NUMBER: _ClassVar[int]
        LIVE_FIELD_NUMBER: _ClassVar[int]
        TENANT_FIELD_NUMBER: _ClassVar[int]
        allocation_id: str
        cold_reason: str
        domain: str
        live: bool
        tenant: str
        def __init__(self, allocation_id: _Optional[str] = ..., tenant: _Optional[str] = ..., domain: _Optional[str] = ..., live: bool = ..., cold_reason: _Optional[str] = ...) -> None: ...
    CORDONED_FIELD_NUMBER: _ClassVar[int]
    EMPTY_FIELD_NUMBER: _ClassVar[int]
    FOREIGN_DEVICES_FIELD_NUMBER: _ClassVar[int]
    OCCUPANTS_FIELD_NUMBER: _ClassVar[int]
    cordoned: bool
    empty: bool
    foreign_devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    occupants: _containers.RepeatedCompositeFieldContainer[DrainHostResponse.Occupant]
    def __init__(self, empty: bool = ..., cordoned: bool = ..., occupants: _Optional[_Iterable[_Union[DrainHostResponse.Occupant, _Mapping]]] = ..., foreign_devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ...) -> None: ...

class ExportAllocationRequest(_message.Message):
    __slots__ = ["allocation_id"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    def __init__(self, allocation_id: _Optional[str] = ...) -> None: ...

class ExportAllocationResponse(_message.Message):
    __slots__ = ["plan"]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    plan: _allocation_pb2.MigrationPlan
    def __init__(self, plan: _Optional[_Union[_allocation_pb2.MigrationPlan, _Mapping]] = ...) -> None: ...

class GetAllocationRequest(_message.Message):
    __slots__ = ["allocation_id"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    def __init__(self, allocation_id: _Optional[str] = ...) -> None: ...

class GetAllocationResponse(_message.Message):
    __slots__ = ["allocation"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ...) -> None: ...

class GetDeviceHistoryRequest(_message.Message):
    __slots__ = ["device", "end_time", "page_size", "page_token", "start_time"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    device: str
    end_time: _timestamp_pb2.Timestamp
    page_size: int
    page_token: str
    start_time: _timestamp_pb2.Timestamp
    def __init__(self, device: _Optional[str] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class GetDeviceHistoryResponse(_message.Message):
    __slots__ = ["complete_since", "events", "next_page_token"]
    COMPLETE_SINCE_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    complete_since: _timestamp_pb2.Timestamp
    events: _containers.RepeatedCompositeFieldContainer[_host_pb2.Event]
    next_page_token: str
    def __init__(self, events: _Optional[_Iterable[_Union[_host_pb2.Event, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., complete_since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class GetDiagnosticsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetDiagnosticsResponse(_message.Message):
    __slots__ = ["config", "log_lines"]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    LOG_LINES_FIELD_NUMBER: _ClassVar[int]
    config: str
    log_lines: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, config: _Optional[str] = ..., log_lines: _Optional[_Iterable[str]] = ...) -> None: ...

class GetHostRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetHostResponse(_message.Message):
    __slots__ = ["host"]
    HOST_FIELD_NUMBER: _ClassVar[int]
    host: _host_pb2.Host
    def __init__(self, host: _Optional[_Union[_host_pb2.Host, _Mapping]] = ...) -> None: ...

class GetReceiptRequest(_message.Message):
    __slots__ = ["allocation_id", "created_before"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    CREATED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    created_before: _timestamp_pb2.Timestamp
    def __init__(self, allocation_id: _Optional[str] = ..., created_before: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class GetReceiptResponse(_message.Message):
    __slots__ = ["create_time", "receipts"]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    create_time: _timestamp_pb2.Timestamp
    receipts: _containers.RepeatedCompositeFieldContainer[_history_pb2.Receipt]
    def __init__(self, receipts: _Optional[_Iterable[_Union[_history_pb2.Receipt, _Mapping]]] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class GetTopologyRequest(_message.Message):
    __slots__ = ["with_slice_menus"]
    WITH_SLICE_MENUS_FIELD_NUMBER: _ClassVar[int]
    with_slice_menus: bool
    def __init__(self, with_slice_menus: bool = ...) -> None: ...

class GetTopologyResponse(_message.Message):
    __slots__ = ["devices", "iommu_groups", "numa_nodes", "slice_menus"]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    IOMMU_GROUPS_FIELD_NUMBER: _ClassVar[int]
    NUMA_NODES_FIELD_NUMBER: _ClassVar[int]
    SLICE_MENUS_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    iommu_groups: _containers.RepeatedCompositeFieldContainer[_topology_pb2.IommuGroup]
    numa_nodes: _containers.RepeatedCompositeFieldContainer[_topology_pb2.NumaNode]
    slice_menus: _containers.RepeatedCompositeFieldContainer[_topology_pb2.SliceMenu]
    def __init__(self, devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ..., iommu_groups: _Optional[_Iterable[_Union[_topology_pb2.IommuGroup, _Mapping]]] = ..., numa_nodes: _Optional[_Iterable[_Union[_topology_pb2.NumaNode, _Mapping]]] = ..., slice_menus: _Optional[_Iterable[_Union[_topology_pb2.SliceMenu, _Mapping]]] = ...) -> None: ...

class ImportAllocationRequest(_message.Message):
    __slots__ = ["allocation_id", "cold", "domain_xml", "generation", "owner_uid", "plan", "ttl", "validate_only"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    COLD_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_XML_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    OWNER_UID_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_ONLY_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    cold: bool
    domain_xml: str
    generation: int
    owner_uid: int
    plan: _allocation_pb2.MigrationPlan
    ttl: _duration_pb2.Duration
    validate_only: bool
    def __init__(self, plan: _Optional[_Union[_allocation_pb2.MigrationPlan, _Mapping]] = ..., allocation_id: _Optional[str] = ..., domain_xml: _Optional[str] = ..., cold: bool = ..., generation: _Optional[int] = ..., validate_only: bool = ..., owner_uid: _Optional[int] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ImportAllocationResponse(_message.Message):
    __slots__ = ["allocation", "domain_xml", "explanation"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_XML_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    domain_xml: str
    explanation: str
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ..., domain_xml: _Optional[str] = ..., explanation: _Optional[str] = ...) -> None: ...

class ListAllocationsRequest(_message.Message):
    __slots__ = ["labels", "page_size", "page_token", "tenant"]
    class LabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    page_size: int
    page_token: str
    tenant: str
    def __init__(self, tenant: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListAllocationsResponse(_message.Message):
    __slots__ = ["allocations", "next_page_token"]
    ALLOCATIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    allocations: _containers.RepeatedCompositeFieldContainer[_allocation_pb2.Allocation]
    next_page_token: str
    def __init__(self, allocations: _Optional[_Iterable[_Union[_allocation_pb2.Allocation, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListPartitionsRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListPartitionsResponse(_message.Message):
    __slots__ = ["partitions"]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    partitions: _containers.RepeatedCompositeFieldContainer[_host_pb2.Partition]
    def __init__(self, partitions: _Optional[_Iterable[_Union[_host_pb2.Partition, _Mapping]]] = ...) -> None: ...

class ListUsageRequest(_message.Message):
    __slots__ = ["end_time", "page_size", "page_token", "start_time", "tenant"]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    end_time: _timestamp_pb2.Timestamp
    page_size: int
    page_token: str
    start_time: _timestamp_pb2.Timestamp
    tenant: str
    def __init__(self, tenant: _Optional[str] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListUsageResponse(_message.Message):
    __slots__ = ["complete_since", "next_page_token", "records"]
    COMPLETE_SINCE_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    complete_since: _timestamp_pb2.Timestamp
    next_page_token: str
    records: _containers.RepeatedCompositeFieldContainer[_history_pb2.UsageRecord]
    def __init__(self, records: _Optional[_Iterable[_Union[_history_pb2.UsageRecord, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., complete_since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class PassOptions(_message.Message):
    __slots__ = ["iommufd", "no_agent", "peer_to_peer_clique"]
    IOMMUFD_FIELD_NUMBER: _ClassVar[int]
    NO_AGENT_FIELD_NUMBER: _ClassVar[int]
    PEER_TO_PEER_CLIQUE_FIELD_NUMBER: _ClassVar[int]
    iommufd: bool
    no_agent: bool
    peer_to_peer_clique: bool
    def __init__(self, iommufd: bool = ..., peer_to_peer_clique: bool = ..., no_agent: bool = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ["allocation_id", "detach_domains", "generation", "if_labels"]
    class IfLabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    DETACH_DOMAINS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    IF_LABELS_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    detach_domains: bool
    generation: int
    if_labels: _containers.ScalarMap[str, str]
    def __init__(self, allocation_id: _Optional[str] = ..., generation: _Optional[int] = ..., detach_domains: bool = ..., if_labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ["cleaning_devices", "quarantined_devices", "released"]
    CLEANING_DEVICES_FIELD_NUMBER: _ClassVar[int]
    QUARANTINED_DEVICES_FIELD_NUMBER: _ClassVar[int]
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    cleaning_devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    quarantined_devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    released: bool
    def __init__(self, quarantined_devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ..., released: bool = ..., cleaning_devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ...) -> None: ...

class ReloadConfigRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ReloadConfigResponse(_message.Message):
    __slots__ = ["restart_keys"]
    RESTART_KEYS_FIELD_NUMBER: _ClassVar[int]
    restart_keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, restart_keys: _Optional[_Iterable[str]] = ...) -> None: ...

class RenderGuestRequest(_message.Message):
    __slots__ = ["allocation_id", "domain_xml", "for_cloud_hypervisor", "format", "options", "shape"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_XML_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    FOR_CLOUD_HYPERVISOR_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    domain_xml: str
    for_cloud_hypervisor: bool
    format: GuestFormat
    options: PassOptions
    shape: VmShape
    def __init__(self, allocation_id: _Optional[str] = ..., format: _Optional[_Union[GuestFormat, str]] = ..., domain_xml: _Optional[str] = ..., shape: _Optional[_Union[VmShape, _Mapping]] = ..., options: _Optional[_Union[PassOptions, _Mapping]] = ..., for_cloud_hypervisor: bool = ...) -> None: ...

class RenderGuestResponse(_message.Message):
    __slots__ = ["content", "warnings"]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    content: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, content: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class RepairRequest(_message.Message):
    __slots__ = ["addresses", "allocation_id"]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    allocation_id: str
    def __init__(self, allocation_id: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class RepairResponse(_message.Message):
    __slots__ = ["allocation"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ...) -> None: ...

class ResetDeviceRequest(_message.Message):
    __slots__ = ["address"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    address: str
    def __init__(self, address: _Optional[str] = ...) -> None: ...

class ResetDeviceResponse(_message.Message):
    __slots__ = ["devices"]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[_topology_pb2.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[_topology_pb2.Device, _Mapping]]] = ...) -> None: ...

class ResizeRequest(_message.Message):
    __slots__ = ["allocation_id", "any_numa_node", "generation", "gpus", "numa_node", "validate_only"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    ANY_NUMA_NODE_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    NUMA_NODE_FIELD_NUMBER: _ClassVar[int]
    VALIDATE_ONLY_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    any_numa_node: bool
    generation: int
    gpus: _allocation_pb2.GpuRequest
    numa_node: int
    validate_only: bool
    def __init__(self, allocation_id: _Optional[str] = ..., gpus: _Optional[_Union[_allocation_pb2.GpuRequest, _Mapping]] = ..., validate_only: bool = ..., generation: _Optional[int] = ..., numa_node: _Optional[int] = ..., any_numa_node: bool = ...) -> None: ...

class ResizeResponse(_message.Message):
    __slots__ = ["allocation", "explanation"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    explanation: str
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ..., explanation: _Optional[str] = ...) -> None: ...

class TrackContainerRequest(_message.Message):
    __slots__ = ["allocation_id", "create_unix_ms", "mig_uuid", "pid", "prepare_unix_ms"]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    CREATE_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    MIG_UUID_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    PREPARE_UNIX_MS_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    create_unix_ms: int
    mig_uuid: str
    pid: int
    prepare_unix_ms: int
    def __init__(self, allocation_id: _Optional[str] = ..., pid: _Optional[int] = ..., create_unix_ms: _Optional[int] = ..., mig_uuid: _Optional[str] = ..., prepare_unix_ms: _Optional[int] = ...) -> None: ...

class TrackContainerResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class UncordonRequest(_message.Message):
    __slots__ = ["address", "host"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    address: str
    host: bool
    def __init__(self, address: _Optional[str] = ..., host: bool = ...) -> None: ...

class UncordonResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class UpdateAllocationRequest(_message.Message):
    __slots__ = ["allocation_id", "generation", "if_labels", "remove_labels", "remove_ttl", "set_labels", "ttl"]
    class IfLabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class SetLabelsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    IF_LABELS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_LABELS_FIELD_NUMBER: _ClassVar[int]
    REMOVE_TTL_FIELD_NUMBER: _ClassVar[int]
    SET_LABELS_FIELD_NUMBER: _ClassVar[int]
    TTL_FIELD_NUMBER: _ClassVar[int]
    allocation_id: str
    generation: int
    if_labels: _containers.ScalarMap[str, str]
    remove_labels: _containers.RepeatedScalarFieldContainer[str]
    remove_ttl: bool
    set_labels: _containers.ScalarMap[str, str]
    ttl: _duration_pb2.Duration
    def __init__(self, allocation_id: _Optional[str] = ..., set_labels: _Optional[_Mapping[str, str]] = ..., remove_labels: _Optional[_Iterable[str]] = ..., ttl: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., remove_ttl: bool = ..., generation: _Optional[int] = ..., if_labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class UpdateAllocationResponse(_message.Message):
    __slots__ = ["allocation"]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    allocation: _allocation_pb2.Allocation
    def __init__(self, allocation: _Optional[_Union[_allocation_pb2.Allocation, _Mapping]] = ...) -> None: ...

class VmShape(_message.Message):
    __slots__ = ["devices_only", "host_nodes", "huge_page_mib", "memory_mib", "sockets", "threads_per_core", "vcpus"]
    DEVICES_ONLY_FIELD_NUMBER: _ClassVar[int]
    HOST_NODES_FIELD_NUMBER: _ClassVar[int]
    HUGE_PAGE_MIB_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    SOCKETS_FIELD_NUMBER: _ClassVar[int]
    THREADS_PER_CORE_FIELD_NUMBER: _ClassVar[int]
    VCPUS_FIELD_NUMBER: _ClassVar[int]
    devices_only: bool
    host_nodes: _containers.RepeatedScalarFieldContainer[int]
    huge_page_mib: int
    memory_mib: int
    sockets: int
    threads_per_core: int
    vcpus: int
    def __init__(self, vcpus: _Optional[int] = ..., sockets: _Optional[int] = ..., threads_per_core: _Optional[int] = ..., memory_mib: _Optional[int] = ..., huge_page_mib: _Optional[int] = ..., devices_only: bool = ..., host_nodes: _Optional[_Iterable[int]] = ...) -> None: ...

class WatchEventsRequest(_message.Message):
    __slots__ = ["after_cursor", "after_sequence", "allocation_id", "device", "stop_at_end", "tenant", "types"]
    AFTER_CURSOR_FIELD_NUMBER: _ClassVar[int]
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    STOP_AT_END_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    after_cursor: str
    after_sequence: int
    allocation_id: str
    device: str
    stop_at_end: bool
    tenant: str
    types: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, after_sequence: _Optional[int] = ..., stop_at_end: bool = ..., after_cursor: _Optional[str] = ..., allocation_id: _Optional[str] = ..., device: _Optional[str] = ..., types: _Optional[_Iterable[str]] = ..., tenant: _Optional[str] = ...) -> None: ...

class WatchEventsResponse(_message.Message):
    __slots__ = ["cursor", "event", "missed", "stream_id"]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    STREAM_ID_FIELD_NUMBER: _ClassVar[int]
    cursor: str
    event: _host_pb2.Event
    missed: int
    stream_id: str
    def __init__(self, event: _Optional[_Union[_host_pb2.Event, _Mapping]] = ..., missed: _Optional[int] = ..., cursor: _Optional[str] = ..., stream_id: _Optional[str] = ...) -> None: ...

class GuestFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
