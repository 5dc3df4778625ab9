from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from gpubroker.v1 import lease_pb2 as _lease_pb2
from gpubroker.v1 import topology_pb2 as _topology_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GpuState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    GPU_STATE_UNSPECIFIED: _ClassVar[GpuState]
    GPU_STATE_FREE: _ClassVar[GpuState]
    GPU_STATE_LEASED: _ClassVar[GpuState]
    GPU_STATE_WITHHELD: _ClassVar[GpuState]
    GPU_STATE_DRAINED: _ClassVar[GpuState]
    GPU_STATE_NOT_IN_POOL: _ClassVar[GpuState]
    GPU_STATE_UNRESPONSIVE: _ClassVar[GpuState]
    GPU_STATE_RESERVED: _ClassVar[GpuState]

class EventKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EVENT_KIND_UNSPECIFIED: _ClassVar[EventKind]
    EVENT_KIND_QUEUED: _ClassVar[EventKind]
    EVENT_KIND_WITHDRAWN: _ClassVar[EventKind]
    EVENT_KIND_GRANTED: _ClassVar[EventKind]
    EVENT_KIND_ENDED: _ClassVar[EventKind]
    EVENT_KIND_GPU_CHANGED: _ClassVar[EventKind]
    EVENT_KIND_MISSED: _ClassVar[EventKind]
GPU_STATE_UNSPECIFIED: GpuState
GPU_STATE_FREE: GpuState
GPU_STATE_LEASED: GpuState
GPU_STATE_WITHHELD: GpuState
GPU_STATE_DRAINED: GpuState
GPU_STATE_NOT_IN_POOL: GpuState
GPU_STATE_UNRESPONSIVE: GpuState
GPU_STATE_RESERVED: GpuState
EVENT_KIND_UNSPECIFIED: EventKind
EVENT_KIND_QUEUED: EventKind
EVENT_KIND_WITHDRAWN: EventKind
EVENT_KIND_GRANTED: EventKind
EVENT_KIND_ENDED: EventKind
EVENT_KIND_GPU_CHANGED: EventKind
EVENT_KIND_MISSED: EventKind

class Status(_message.Message):
    __slots__ = ("host", "simulated", "broker_pid", "version", "gpus", "leases", "waiters", "waiter_count", "allocation", "orders_launches", "nvidia_driver", "max_time", "max_gpus_per_user")
    HOST_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    BROKER_PID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    WAITERS_FIELD_NUMBER: _ClassVar[int]
    WAITER_COUNT_FIELD_NUMBER: _ClassVar[int]
    ALLOCATION_FIELD_NUMBER: _ClassVar[int]
    ORDERS_LAUNCHES_FIELD_NUMBER: _ClassVar[int]
    NVIDIA_DRIVER_FIELD_NUMBER: _ClassVar[int]
    MAX_TIME_FIELD_NUMBER: _ClassVar[int]
    MAX_GPUS_PER_USER_FIELD_NUMBER: _ClassVar[int]
    host: str
    simulated: str
    broker_pid: int
    version: str
    gpus: _containers.RepeatedCompositeFieldContainer[GpuStatus]
    leases: _containers.RepeatedCompositeFieldContainer[_lease_pb2.Lease]
    waiters: _containers.RepeatedCompositeFieldContainer[Waiter]
    waiter_count: int
    allocation: str
    orders_launches: bool
    nvidia_driver: str
    max_time: _duration_pb2.Duration
    max_gpus_per_user: int
    def __init__(self, host: _Optional[str] = ..., simulated: _Optional[str] = ..., broker_pid: _Optional[int] = ..., version: _Optional[str] = ..., gpus: _Optional[_Iterable[_Union[GpuStatus, _Mapping]]] = ..., leases: _Optional[_Iterable[_Union[_lease_pb2.Lease, _Mapping]]] = ..., waiters: _Optional[_Iterable[_Union[Waiter, _Mapping]]] = ..., waiter_count: _Optional[int] = ..., allocation: _Optional[str] = ..., orders_launches: bool = ..., nvidia_driver: _Optional[str] = ..., max_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., max_gpus_per_user: _Optional[int] = ...) -> None: ...

class GpuStatus(_message.Message):
    __slots__ = ("gpu", "state", "reason", "leased_share", "lease_ids", "nics", "monitored", "memory_used_bytes", "utilization_percent", "intruders", "unavailable_checks")
    GPU_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LEASED_SHARE_FIELD_NUMBER: _ClassVar[int]
    LEASE_IDS_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    MONITORED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    UTILIZATION_PERCENT_FIELD_NUMBER: _ClassVar[int]
    INTRUDERS_FIELD_NUMBER: _ClassVar[int]
    UNAVAILABLE_CHECKS_FIELD_NUMBER: _ClassVar[int]
    gpu: _topology_pb2.Gpu
    state: GpuState
    reason: str
    leased_share: float
    lease_ids: _containers.RepeatedScalarFieldContainer[str]
    nics: _containers.RepeatedScalarFieldContainer[str]
    monitored: bool
    memory_used_bytes: int
    utilization_percent: int
    intruders: _containers.RepeatedCompositeFieldContainer[Intruder]
    unavailable_checks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, gpu: _Optional[_Union[_topology_pb2.Gpu, _Mapping]] = ..., state: _Optional[_Union[GpuState, str]] = ..., reason: _Optional[str] = ..., leased_share: _Optional[float] = ..., lease_ids: _Optional[_Iterable[str]] = ..., nics: _Optional[_Iterable[str]] = ..., monitored: bool = ..., memory_used_bytes: _Optional[int] = ..., utilization_percent: _Optional[int] = ..., intruders: _Optional[_Iterable[_Union[Intruder, _Mapping]]] = ..., unavailable_checks: _Optional[_Iterable[str]] = ...) -> None: ...

class Intruder(_message.Message):
    __slots__ = ("process", "lease_id")
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    process: _lease_pb2.Process
    lease_id: str
    def __init__(self, process: _Optional[_Union[_lease_pb2.Process, _Mapping]] = ..., lease_id: _Optional[str] = ...) -> None: ...

class Waiter(_message.Message):
    __slots__ = ("name", "uid", "position", "ranks", "wants", "reason", "since", "parent_lease_id", "id", "priority", "time_limit", "expected_start", "label")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    WANTS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    PARENT_LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_START_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    uid: int
    position: int
    ranks: int
    wants: str
    reason: str
    since: _timestamp_pb2.Timestamp
    parent_lease_id: str
    id: str
    priority: int
    time_limit: _duration_pb2.Duration
    expected_start: _timestamp_pb2.Timestamp
    label: str
    def __init__(self, name: _Optional[str] = ..., uid: _Optional[int] = ..., position: _Optional[int] = ..., ranks: _Optional[int] = ..., wants: _Optional[str] = ..., reason: _Optional[str] = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., parent_lease_id: _Optional[str] = ..., id: _Optional[str] = ..., priority: _Optional[int] = ..., time_limit: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., expected_start: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., label: _Optional[str] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("kind", "time", "waiter", "lease", "gpu", "missed")
    KIND_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    WAITER_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    GPU_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    kind: EventKind
    time: _timestamp_pb2.Timestamp
    waiter: Waiter
    lease: _lease_pb2.Lease
    gpu: GpuStatus
    missed: int
    def __init__(self, kind: _Optional[_Union[EventKind, str]] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., waiter: _Optional[_Union[Waiter, _Mapping]] = ..., lease: _Optional[_Union[_lease_pb2.Lease, _Mapping]] = ..., gpu: _Optional[_Union[GpuStatus, _Mapping]] = ..., missed: _Optional[int] = ...) -> None: ...
