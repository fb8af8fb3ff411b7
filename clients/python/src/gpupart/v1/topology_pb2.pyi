from gpupart.v1 import health_pb2 as _health_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
DEVICE_KIND_BRIDGE: DeviceKind
DEVICE_KIND_GPU: DeviceKind
DEVICE_KIND_NIC: DeviceKind
DEVICE_KIND_NVLINK_MANAGEMENT: DeviceKind
DEVICE_KIND_NVSWITCH: DeviceKind
DEVICE_KIND_OTHER: DeviceKind
DEVICE_KIND_STORAGE: DeviceKind
DEVICE_KIND_UNSPECIFIED: DeviceKind
DEVICE_STATE_ALLOCATED: DeviceState
DEVICE_STATE_BLOCKED: DeviceState
DEVICE_STATE_CLEANING: DeviceState
DEVICE_STATE_CORDONED: DeviceState
DEVICE_STATE_FOREIGN: DeviceState
DEVICE_STATE_FREE: DeviceState
DEVICE_STATE_HELD: DeviceState
DEVICE_STATE_QUARANTINED: DeviceState
DEVICE_STATE_UNSPECIFIED: DeviceState
ISOLATION_DEDICATED_GPU: Isolation
ISOLATION_HARDWARE_SLICE: Isolation
ISOLATION_TIME_SHARED: Isolation
ISOLATION_UNSPECIFIED: Isolation
PORT_TYPE_ROOT: PortType
PORT_TYPE_SWITCH_DOWNSTREAM: PortType
PORT_TYPE_SWITCH_UPSTREAM: PortType
PORT_TYPE_UNSPECIFIED: PortType
SLICE_KIND_MIG: SliceKind
SLICE_KIND_MIG_BACKED_VGPU: SliceKind
SLICE_KIND_TIME_SLICED_VGPU: SliceKind
SLICE_KIND_UNSPECIFIED: SliceKind
SLICE_KIND_VIRTUAL_FUNCTION: SliceKind

class Acs(_message.Message):
    __slots__ = ["capability", "control"]
    CAPABILITY_FIELD_NUMBER: _ClassVar[int]
    CONTROL_FIELD_NUMBER: _ClassVar[int]
    capability: int
    control: int
    def __init__(self, capability: _Optional[int] = ..., control: _Optional[int] = ...) -> None: ...

class Ats(_message.Message):
    __slots__ = ["enabled"]
    ENABLED_FIELD_NUMBER: _ClassVar[int]
    enabled: bool
    def __init__(self, enabled: bool = ...) -> None: ...

class Bar(_message.Message):
    __slots__ = ["index", "is_64_bit", "prefetchable", "size_bytes"]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    IS_64_BIT_FIELD_NUMBER: _ClassVar[int]
    PREFETCHABLE_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    index: int
    is_64_bit: bool
    prefetchable: bool
    size_bytes: int
    def __init__(self, index: _Optional[int] = ..., size_bytes: _Optional[int] = ..., is_64_bit: bool = ..., prefetchable: bool = ...) -> None: ...

class Blocker(_message.Message):
    __slots__ = ["message", "reason"]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    message: str
    reason: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ["address", "allocation_id", "blockers", "cordoned", "driver", "health", "host_driver", "iommu_group", "kind", "mending", "model", "module_id", "numa_node", "parent_address", "pci", "reset_method", "slice_allocation_ids", "state", "state_detail", "uuid", "warm"]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_ID_FIELD_NUMBER: _ClassVar[int]
    BLOCKERS_FIELD_NUMBER: _ClassVar[int]
    CORDONED_FIELD_NUMBER: _ClassVar[int]
    DRIVER_FIELD_NUMBER: _ClassVar[int]
    HEALTH_FIELD_NUMBER: _ClassVar[int]
    HOST_DRIVER_FIELD_NUMBER: _ClassVar[int]
    IOMMU_GROUP_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MENDING_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MODULE_ID_FIELD_NUMBER: _ClassVar[int]
    NUMA_NODE_FIELD_NUMBER: _ClassVar[int]
    PARENT_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PCI_FIELD_NUMBER: _ClassVar[int]
    RESET_METHOD_FIELD_NUMBER: _ClassVar[int]
    SLICE_ALLOCATION_IDS_FIELD_NUMBER: _ClassVar[int]
    STATE_DETAIL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    WARM_FIELD_NUMBER: _ClassVar[int]
    address: str
    allocation_id: str
    blockers: _containers.RepeatedCompositeFieldContainer[Blocker]
    cordoned: bool
    driver: str
    health: _health_pb2.DeviceHealth
    host_driver: str
    iommu_group: int
    kind: DeviceKind
    mending: bool
    model: str
    module_id: int
    numa_node: int
    parent_address: str
    pci: PciFunction
    reset_method: str
    slice_allocation_ids: _containers.RepeatedScalarFieldContainer[str]
    state: DeviceState
    state_detail: str
    uuid: str
    warm: bool
    def __init__(self, address: _Optional[str] = ..., kind: _Optional[_Union[DeviceKind, str]] = ..., iommu_group: _Optional[int] = ..., numa_node: _Optional[int] = ..., driver: _Optional[str] = ..., uuid: _Optional[str] = ..., module_id: _Optional[int] = ..., model: _Optional[str] = ..., parent_address: _Optional[str] = ..., pci: _Optional[_Union[PciFunction, _Mapping]] = ..., state: _Optional[_Union[DeviceState, str]] = ..., state_detail: _Optional[str] = ..., allocation_id: _Optional[str] = ..., blockers: _Optional[_Iterable[_Union[Blocker, _Mapping]]] = ..., cordoned: bool = ..., host_driver: _Optional[str] = ..., reset_method: _Optional[str] = ..., slice_allocation_ids: _Optional[_Iterable[str]] = ..., health: _Optional[_Union[_health_pb2.DeviceHealth, _Mapping]] = ..., warm: bool = ..., mending: bool = ...) -> None: ...

class IommuGroup(_message.Message):
    __slots__ = ["addresses", "id"]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    id: int
    def __init__(self, id: _Optional[int] = ..., addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class NumaNode(_message.Message):
    __slots__ = ["cpus", "id"]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    cpus: str
    id: int
    def __init__(self, id: _Optional[int] = ..., cpus: _Optional[str] = ...) -> None: ...

class PciFunction(_message.Message):
    __slots__ = ["acs", "ats", "bars", "boot_vga", "class_code", "device_id", "extended_config_known", "link_speed_gts", "link_width", "network_interfaces", "physical_function", "port_type", "rdma_devices", "reset_methods", "root_bus", "serial_number", "sriov", "subsystem_device_id", "subsystem_vendor_id", "vendor_id"]
    ACS_FIELD_NUMBER: _ClassVar[int]
    ATS_FIELD_NUMBER: _ClassVar[int]
    BARS_FIELD_NUMBER: _ClassVar[int]
    BOOT_VGA_FIELD_NUMBER: _ClassVar[int]
    CLASS_CODE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    EXTENDED_CONFIG_KNOWN_FIELD_NUMBER: _ClassVar[int]
    LINK_SPEED_GTS_FIELD_NUMBER: _ClassVar[int]
    LINK_WIDTH_FIELD_NUMBER: _ClassVar[int]
    NETWORK_INTERFACES_FIELD_NUMBER: _ClassVar[int]
    PHYSICAL_FUNCTION_FIELD_NUMBER: _ClassVar[int]
    PORT_TYPE_FIELD_NUMBER: _ClassVar[int]
    RDMA_DEVICES_FIELD_NUMBER: _ClassVar[int]
    RESET_METHODS_FIELD_NUMBER: _ClassVar[int]
    ROOT_BUS_FIELD_NUMBER: _ClassVar[int]
    SERIAL_NUMBER_FIELD_NUMBER: _ClassVar[int]
    SRIOV_FIELD_NUMBER: _ClassVar[int]
    SUBSYSTEM_DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    SUBSYSTEM_VENDOR_ID_FIELD_NUMBER: _ClassVar[int]
    VENDOR_ID_FIELD_NUMBER: _ClassVar[int]
    acs: Acs
    ats: Ats
    bars: _containers.RepeatedCompositeFieldContainer[Bar]
    boot_vga: bool
    class_code: str
    device_id: str
    extended_config_known: bool
    link_speed_gts: float
    link_width: int
    network_interfaces: _containers.RepeatedScalarFieldContainer[str]
    physical_function: str
    port_type: PortType
    rdma_devices: _containers.RepeatedScalarFieldContainer[str]
    reset_methods: _containers.RepeatedScalarFieldContainer[str]
    root_bus: str
    serial_number: str
    sriov: Sriov
    subsystem_device_id: str
    subsystem_vendor_id: str
    vendor_id: str
    def __init__(self, vendor_id: _Optional[str] = ..., device_id: _Optional[str] = ..., class_code: _Optional[str] = ..., subsystem_vendor_id: _Optional[str] = ..., subsystem_device_id: _Optional[str] = ..., root_bus: _Optional[str] = ..., port_type: _Optional[_Union[PortType, str]] = ..., bars: _Optional[_Iterable[_Union[Bar, _Mapping]]] = ..., link_speed_gts: _Optional[float] = ..., link_width: _Optional[int] = ..., reset_methods: _Optional[_Iterable[str]] = ..., boot_vga: bool = ..., extended_config_known: bool = ..., acs: _Optional[_Union[Acs, _Mapping]] = ..., ats: _Optional[_Union[Ats, _Mapping]] = ..., sriov: _Optional[_Union[Sriov, _Mapping]] = ..., physical_function: _Optional[str] = ..., serial_number: _Optional[str] = ..., network_interfaces: _Optional[_Iterable[str]] = ..., rdma_devices: _Optional[_Iterable[str]] = ...) -> None: ...

class SliceMenu(_message.Message):
    __slots__ = ["budget", "gpu_address", "obstacle", "places"]
    class BudgetEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    GPU_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    budget: _containers.ScalarMap[str, int]
    gpu_address: str
    obstacle: str
    places: _containers.RepeatedCompositeFieldContainer[SlicePlace]
    def __init__(self, gpu_address: _Optional[str] = ..., obstacle: _Optional[str] = ..., places: _Optional[_Iterable[_Union[SlicePlace, _Mapping]]] = ..., budget: _Optional[_Mapping[str, int]] = ...) -> None: ...

class SlicePlace(_message.Message):
    __slots__ = ["family", "kind", "memory_mib", "mig_start", "most", "takes", "type"]
    class TakesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    MIG_START_FIELD_NUMBER: _ClassVar[int]
    MOST_FIELD_NUMBER: _ClassVar[int]
    TAKES_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    family: str
    kind: SliceKind
    memory_mib: int
    mig_start: int
    most: int
    takes: _containers.ScalarMap[str, int]
    type: str
    def __init__(self, kind: _Optional[_Union[SliceKind, str]] = ..., type: _Optional[str] = ..., memory_mib: _Optional[int] = ..., family: _Optional[str] = ..., mig_start: _Optional[int] = ..., most: _Optional[int] = ..., takes: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Sriov(_message.Message):
    __slots__ = ["enabled_vfs", "total_vfs"]
    ENABLED_VFS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_VFS_FIELD_NUMBER: _ClassVar[int]
    enabled_vfs: int
    total_vfs: int
    def __init__(self, total_vfs: _Optional[int] = ..., enabled_vfs: _Optional[int] = ...) -> None: ...

class Isolation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class SliceKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class DeviceKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class DeviceState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class PortType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
