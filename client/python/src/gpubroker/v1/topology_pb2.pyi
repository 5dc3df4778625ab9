from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Distance(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DISTANCE_UNSPECIFIED: _ClassVar[Distance]
    DISTANCE_SAME_DEVICE: _ClassVar[Distance]
    DISTANCE_PCIE_SWITCH: _ClassVar[Distance]
    DISTANCE_ROOT_COMPLEX: _ClassVar[Distance]
    DISTANCE_NUMA_NODE: _ClassVar[Distance]
    DISTANCE_PACKAGE: _ClassVar[Distance]
    DISTANCE_MACHINE: _ClassVar[Distance]
    DISTANCE_UNKNOWN: _ClassVar[Distance]
DISTANCE_UNSPECIFIED: Distance
DISTANCE_SAME_DEVICE: Distance
DISTANCE_PCIE_SWITCH: Distance
DISTANCE_ROOT_COMPLEX: Distance
DISTANCE_NUMA_NODE: Distance
DISTANCE_PACKAGE: Distance
DISTANCE_MACHINE: Distance
DISTANCE_UNKNOWN: Distance

class Topology(_message.Message):
    __slots__ = ("simulated", "packages", "numa_nodes", "gpus", "nics", "gpu_links", "distances")
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    NUMA_NODES_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    GPU_LINKS_FIELD_NUMBER: _ClassVar[int]
    DISTANCES_FIELD_NUMBER: _ClassVar[int]
    simulated: str
    packages: _containers.RepeatedCompositeFieldContainer[Package]
    numa_nodes: _containers.RepeatedCompositeFieldContainer[NumaNode]
    gpus: _containers.RepeatedCompositeFieldContainer[Gpu]
    nics: _containers.RepeatedCompositeFieldContainer[Nic]
    gpu_links: _containers.RepeatedCompositeFieldContainer[GpuLink]
    distances: _containers.RepeatedCompositeFieldContainer[GpuNicDistance]
    def __init__(self, simulated: _Optional[str] = ..., packages: _Optional[_Iterable[_Union[Package, _Mapping]]] = ..., numa_nodes: _Optional[_Iterable[_Union[NumaNode, _Mapping]]] = ..., gpus: _Optional[_Iterable[_Union[Gpu, _Mapping]]] = ..., nics: _Optional[_Iterable[_Union[Nic, _Mapping]]] = ..., gpu_links: _Optional[_Iterable[_Union[GpuLink, _Mapping]]] = ..., distances: _Optional[_Iterable[_Union[GpuNicDistance, _Mapping]]] = ...) -> None: ...

class Package(_message.Message):
    __slots__ = ("id", "cpus")
    ID_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    id: int
    cpus: str
    def __init__(self, id: _Optional[int] = ..., cpus: _Optional[str] = ...) -> None: ...

class NumaNode(_message.Message):
    __slots__ = ("id", "cpus")
    ID_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    id: int
    cpus: str
    def __init__(self, id: _Optional[int] = ..., cpus: _Optional[str] = ...) -> None: ...

class Gpu(_message.Message):
    __slots__ = ("index", "bus_id", "partition", "vendor", "model", "uuid", "memory_bytes", "tiles", "locality")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    BUS_ID_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    VENDOR_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    LOCALITY_FIELD_NUMBER: _ClassVar[int]
    index: int
    bus_id: str
    partition: int
    vendor: str
    model: str
    uuid: str
    memory_bytes: int
    tiles: int
    locality: Locality
    def __init__(self, index: _Optional[int] = ..., bus_id: _Optional[str] = ..., partition: _Optional[int] = ..., vendor: _Optional[str] = ..., model: _Optional[str] = ..., uuid: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., tiles: _Optional[int] = ..., locality: _Optional[_Union[Locality, _Mapping]] = ...) -> None: ...

class Nic(_message.Message):
    __slots__ = ("name", "bus_id", "fabric", "up", "locality")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BUS_ID_FIELD_NUMBER: _ClassVar[int]
    FABRIC_FIELD_NUMBER: _ClassVar[int]
    UP_FIELD_NUMBER: _ClassVar[int]
    LOCALITY_FIELD_NUMBER: _ClassVar[int]
    name: str
    bus_id: str
    fabric: str
    up: bool
    locality: Locality
    def __init__(self, name: _Optional[str] = ..., bus_id: _Optional[str] = ..., fabric: _Optional[str] = ..., up: bool = ..., locality: _Optional[_Union[Locality, _Mapping]] = ...) -> None: ...

class Locality(_message.Message):
    __slots__ = ("cpus", "bridges")
    CPUS_FIELD_NUMBER: _ClassVar[int]
    BRIDGES_FIELD_NUMBER: _ClassVar[int]
    cpus: str
    bridges: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cpus: _Optional[str] = ..., bridges: _Optional[_Iterable[str]] = ...) -> None: ...

class GpuLink(_message.Message):
    __slots__ = ("first_gpu", "second_gpu", "strength")
    FIRST_GPU_FIELD_NUMBER: _ClassVar[int]
    SECOND_GPU_FIELD_NUMBER: _ClassVar[int]
    STRENGTH_FIELD_NUMBER: _ClassVar[int]
    first_gpu: int
    second_gpu: int
    strength: int
    def __init__(self, first_gpu: _Optional[int] = ..., second_gpu: _Optional[int] = ..., strength: _Optional[int] = ...) -> None: ...

class GpuNicDistance(_message.Message):
    __slots__ = ("gpu", "nic", "distance")
    GPU_FIELD_NUMBER: _ClassVar[int]
    NIC_FIELD_NUMBER: _ClassVar[int]
    DISTANCE_FIELD_NUMBER: _ClassVar[int]
    gpu: int
    nic: str
    distance: Distance
    def __init__(self, gpu: _Optional[int] = ..., nic: _Optional[str] = ..., distance: _Optional[_Union[Distance, str]] = ...) -> None: ...
