from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from gpubroker.v1 import lease_pb2 as _lease_pb2
from gpubroker.v1 import request_pb2 as _request_pb2
from gpubroker.v1 import status_pb2 as _status_pb2
from gpubroker.v1 import topology_pb2 as _topology_pb2
from gpubroker.v1 import usage_pb2 as _usage_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class AcquireUpdate(_message.Message):
    __slots__ = ("waiting", "grant")
    WAITING_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    waiting: Waiting
    grant: Grant
    def __init__(self, waiting: _Optional[_Union[Waiting, _Mapping]] = ..., grant: _Optional[_Union[Grant, _Mapping]] = ...) -> None: ...

class Waiting(_message.Message):
    __slots__ = ("position", "reason", "announce", "id", "expected_start")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ANNOUNCE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_START_FIELD_NUMBER: _ClassVar[int]
    position: int
    reason: str
    announce: bool
    id: str
    expected_start: _timestamp_pb2.Timestamp
    def __init__(self, position: _Optional[int] = ..., reason: _Optional[str] = ..., announce: bool = ..., id: _Optional[str] = ..., expected_start: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("lease_id", "seat", "set_environment", "unset_environment", "device_ordinal", "bind_cpus", "mark", "notices", "reason", "foreign_device_files", "simulated", "parent_lease_id")
    class SetEnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    SET_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    UNSET_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    DEVICE_ORDINAL_FIELD_NUMBER: _ClassVar[int]
    BIND_CPUS_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    FOREIGN_DEVICE_FILES_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    PARENT_LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    seat: _lease_pb2.Seat
    set_environment: _containers.ScalarMap[str, str]
    unset_environment: _containers.RepeatedScalarFieldContainer[str]
    device_ordinal: int
    bind_cpus: _containers.RepeatedScalarFieldContainer[int]
    mark: int
    notices: _containers.RepeatedScalarFieldContainer[str]
    reason: str
    foreign_device_files: _containers.RepeatedScalarFieldContainer[str]
    simulated: bool
    parent_lease_id: str
    def __init__(self, lease_id: _Optional[str] = ..., seat: _Optional[_Union[_lease_pb2.Seat, _Mapping]] = ..., set_environment: _Optional[_Mapping[str, str]] = ..., unset_environment: _Optional[_Iterable[str]] = ..., device_ordinal: _Optional[int] = ..., bind_cpus: _Optional[_Iterable[int]] = ..., mark: _Optional[int] = ..., notices: _Optional[_Iterable[str]] = ..., reason: _Optional[str] = ..., foreign_device_files: _Optional[_Iterable[str]] = ..., simulated: bool = ..., parent_lease_id: _Optional[str] = ...) -> None: ...

class RenewRequest(_message.Message):
    __slots__ = ("lease_id", "time_to_live")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    TIME_TO_LIVE_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    time_to_live: _duration_pb2.Duration
    def __init__(self, lease_id: _Optional[str] = ..., time_to_live: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class RenewResponse(_message.Message):
    __slots__ = ("time_to_live",)
    TIME_TO_LIVE_FIELD_NUMBER: _ClassVar[int]
    time_to_live: _duration_pb2.Duration
    def __init__(self, time_to_live: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("lease_id", "request_key", "force")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_KEY_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    request_key: str
    force: bool
    def __init__(self, lease_id: _Optional[str] = ..., request_key: _Optional[str] = ..., force: bool = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ("remaining",)
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    remaining: _containers.RepeatedCompositeFieldContainer[_lease_pb2.Process]
    def __init__(self, remaining: _Optional[_Iterable[_Union[_lease_pb2.Process, _Mapping]]] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("ids", "name", "mine")
    IDS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MINE_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    name: str
    mine: bool
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., name: _Optional[str] = ..., mine: bool = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ("withdrawn_ids", "signalled_ids", "unknown_ids", "holder_spared_ids")
    WITHDRAWN_IDS_FIELD_NUMBER: _ClassVar[int]
    SIGNALLED_IDS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_IDS_FIELD_NUMBER: _ClassVar[int]
    HOLDER_SPARED_IDS_FIELD_NUMBER: _ClassVar[int]
    withdrawn_ids: _containers.RepeatedScalarFieldContainer[str]
    signalled_ids: _containers.RepeatedScalarFieldContainer[str]
    unknown_ids: _containers.RepeatedScalarFieldContainer[str]
    holder_spared_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, withdrawn_ids: _Optional[_Iterable[str]] = ..., signalled_ids: _Optional[_Iterable[str]] = ..., unknown_ids: _Optional[_Iterable[str]] = ..., holder_spared_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class SetPriorityRequest(_message.Message):
    __slots__ = ("id", "priority")
    ID_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    id: str
    priority: int
    def __init__(self, id: _Optional[str] = ..., priority: _Optional[int] = ...) -> None: ...

class SetPriorityResponse(_message.Message):
    __slots__ = ("id", "overriding_priority")
    ID_FIELD_NUMBER: _ClassVar[int]
    OVERRIDING_PRIORITY_FIELD_NUMBER: _ClassVar[int]
    id: str
    overriding_priority: int
    def __init__(self, id: _Optional[str] = ..., overriding_priority: _Optional[int] = ...) -> None: ...

class ListLeasesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListLeasesResponse(_message.Message):
    __slots__ = ("leases",)
    LEASES_FIELD_NUMBER: _ClassVar[int]
    leases: _containers.RepeatedCompositeFieldContainer[_lease_pb2.Lease]
    def __init__(self, leases: _Optional[_Iterable[_Union[_lease_pb2.Lease, _Mapping]]] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WatchNoticesRequest(_message.Message):
    __slots__ = ("lease_id",)
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    def __init__(self, lease_id: _Optional[str] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetHistoryRequest(_message.Message):
    __slots__ = ("limit",)
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    limit: int
    def __init__(self, limit: _Optional[int] = ...) -> None: ...

class RecordExitRequest(_message.Message):
    __slots__ = ("lease_id", "exit")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    exit: _lease_pb2.Exit
    def __init__(self, lease_id: _Optional[str] = ..., exit: _Optional[_Union[_lease_pb2.Exit, _Mapping]] = ...) -> None: ...

class RecordExitResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("ranks", "options", "caller")
    RANKS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    ranks: int
    options: _request_pb2.Options
    caller: _request_pb2.Caller
    def __init__(self, ranks: _Optional[int] = ..., options: _Optional[_Union[_request_pb2.Options, _Mapping]] = ..., caller: _Optional[_Union[_request_pb2.Caller, _Mapping]] = ...) -> None: ...

class PlanResponse(_message.Message):
    __slots__ = ("seats", "would_wait", "notices")
    SEATS_FIELD_NUMBER: _ClassVar[int]
    WOULD_WAIT_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    seats: _containers.RepeatedCompositeFieldContainer[PlannedSeat]
    would_wait: str
    notices: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, seats: _Optional[_Iterable[_Union[PlannedSeat, _Mapping]]] = ..., would_wait: _Optional[str] = ..., notices: _Optional[_Iterable[str]] = ...) -> None: ...

class PlannedSeat(_message.Message):
    __slots__ = ("seat", "reason")
    SEAT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    seat: _lease_pb2.Seat
    reason: str
    def __init__(self, seat: _Optional[_Union[_lease_pb2.Seat, _Mapping]] = ..., reason: _Optional[str] = ...) -> None: ...

class GetTopologyRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetDistancesRequest(_message.Message):
    __slots__ = ("lease_id", "rank")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    rank: int
    def __init__(self, lease_id: _Optional[str] = ..., rank: _Optional[int] = ...) -> None: ...

class GetDistancesResponse(_message.Message):
    __slots__ = ("devices",)
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[DeviceDistance]
    def __init__(self, devices: _Optional[_Iterable[_Union[DeviceDistance, _Mapping]]] = ...) -> None: ...

class DeviceDistance(_message.Message):
    __slots__ = ("gpu", "nic", "min_distance", "max_distance", "gpu_distance")
    GPU_FIELD_NUMBER: _ClassVar[int]
    NIC_FIELD_NUMBER: _ClassVar[int]
    MIN_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    MAX_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    GPU_DISTANCE_FIELD_NUMBER: _ClassVar[int]
    gpu: _topology_pb2.Gpu
    nic: _topology_pb2.Nic
    min_distance: _topology_pb2.Distance
    max_distance: _topology_pb2.Distance
    gpu_distance: _topology_pb2.Distance
    def __init__(self, gpu: _Optional[_Union[_topology_pb2.Gpu, _Mapping]] = ..., nic: _Optional[_Union[_topology_pb2.Nic, _Mapping]] = ..., min_distance: _Optional[_Union[_topology_pb2.Distance, str]] = ..., max_distance: _Optional[_Union[_topology_pb2.Distance, str]] = ..., gpu_distance: _Optional[_Union[_topology_pb2.Distance, str]] = ...) -> None: ...

class ListDeviceUsersRequest(_message.Message):
    __slots__ = ("gpu", "nic")
    GPU_FIELD_NUMBER: _ClassVar[int]
    NIC_FIELD_NUMBER: _ClassVar[int]
    gpu: str
    nic: str
    def __init__(self, gpu: _Optional[str] = ..., nic: _Optional[str] = ...) -> None: ...

class ListDeviceUsersResponse(_message.Message):
    __slots__ = ("users",)
    USERS_FIELD_NUMBER: _ClassVar[int]
    users: _containers.RepeatedCompositeFieldContainer[DeviceUser]
    def __init__(self, users: _Optional[_Iterable[_Union[DeviceUser, _Mapping]]] = ...) -> None: ...

class DeviceUser(_message.Message):
    __slots__ = ("lease_id", "seat")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    SEAT_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    seat: _lease_pb2.Seat
    def __init__(self, lease_id: _Optional[str] = ..., seat: _Optional[_Union[_lease_pb2.Seat, _Mapping]] = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ("gpus", "reason")
    GPUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    gpus: str
    reason: str
    def __init__(self, gpus: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class DrainResponse(_message.Message):
    __slots__ = ("gpus",)
    GPUS_FIELD_NUMBER: _ClassVar[int]
    gpus: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, gpus: _Optional[_Iterable[int]] = ...) -> None: ...

class ResumeRequest(_message.Message):
    __slots__ = ("gpus",)
    GPUS_FIELD_NUMBER: _ClassVar[int]
    gpus: str
    def __init__(self, gpus: _Optional[str] = ...) -> None: ...

class ResumeResponse(_message.Message):
    __slots__ = ("gpus",)
    GPUS_FIELD_NUMBER: _ClassVar[int]
    gpus: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, gpus: _Optional[_Iterable[int]] = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ("if_idle",)
    IF_IDLE_FIELD_NUMBER: _ClassVar[int]
    if_idle: bool
    def __init__(self, if_idle: bool = ...) -> None: ...

class StopResponse(_message.Message):
    __slots__ = ("leases",)
    LEASES_FIELD_NUMBER: _ClassVar[int]
    leases: int
    def __init__(self, leases: _Optional[int] = ...) -> None: ...
