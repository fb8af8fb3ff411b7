from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
SUBNET_MANAGER_STATE_NOT_USED: SubnetManagerState
SUBNET_MANAGER_STATE_READY: SubnetManagerState
SUBNET_MANAGER_STATE_UNAVAILABLE: SubnetManagerState
SUBNET_MANAGER_STATE_UNSPECIFIED: SubnetManagerState

class Network(_message.Message):
    __slots__ = ["pkey", "vlan"]
    PKEY_FIELD_NUMBER: _ClassVar[int]
    VLAN_FIELD_NUMBER: _ClassVar[int]
    pkey: int
    vlan: int
    def __init__(self, pkey: _Optional[int] = ..., vlan: _Optional[int] = ...) -> None: ...

class NetworkPort(_message.Message):
    __slots__ = ["mac_address", "nic_address", "port_guid"]
    MAC_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    NIC_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PORT_GUID_FIELD_NUMBER: _ClassVar[int]
    mac_address: str
    nic_address: str
    port_guid: str
    def __init__(self, nic_address: _Optional[str] = ..., port_guid: _Optional[str] = ..., mac_address: _Optional[str] = ...) -> None: ...

class SubnetManager(_message.Message):
    __slots__ = ["detail", "kind", "state"]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    detail: str
    kind: str
    state: SubnetManagerState
    def __init__(self, kind: _Optional[str] = ..., state: _Optional[_Union[SubnetManagerState, str]] = ..., detail: _Optional[str] = ...) -> None: ...

class SubnetManagerState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
