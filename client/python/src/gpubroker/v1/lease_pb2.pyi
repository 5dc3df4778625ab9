from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TerminationCause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TERMINATION_CAUSE_UNSPECIFIED: _ClassVar[TerminationCause]
    TERMINATION_CAUSE_TIME_LIMIT: _ClassVar[TerminationCause]
    TERMINATION_CAUSE_CANCELLED: _ClassVar[TerminationCause]
    TERMINATION_CAUSE_IDLE: _ClassVar[TerminationCause]

class SeatState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SEAT_STATE_UNSPECIFIED: _ClassVar[SeatState]
    SEAT_STATE_HELD_BY_PROCESS: _ClassVar[SeatState]
    SEAT_STATE_HELD_BY_STREAM: _ClassVar[SeatState]
    SEAT_STATE_HELD_BY_TIME_TO_LIVE: _ClassVar[SeatState]
    SEAT_STATE_HELD_BY_DESCENDANTS: _ClassVar[SeatState]
    SEAT_STATE_ENDING: _ClassVar[SeatState]
    SEAT_STATE_ENDED: _ClassVar[SeatState]
TERMINATION_CAUSE_UNSPECIFIED: TerminationCause
TERMINATION_CAUSE_TIME_LIMIT: TerminationCause
TERMINATION_CAUSE_CANCELLED: TerminationCause
TERMINATION_CAUSE_IDLE: TerminationCause
SEAT_STATE_UNSPECIFIED: SeatState
SEAT_STATE_HELD_BY_PROCESS: SeatState
SEAT_STATE_HELD_BY_STREAM: SeatState
SEAT_STATE_HELD_BY_TIME_TO_LIVE: SeatState
SEAT_STATE_HELD_BY_DESCENDANTS: SeatState
SEAT_STATE_ENDING: SeatState
SEAT_STATE_ENDED: SeatState

class Lease(_message.Message):
    __slots__ = ("id", "name", "uid", "launcher", "parent_lease_id", "seats", "requested_at", "granted_at", "ended_at", "label", "time_limit", "termination", "activity", "exit", "reserved_ranks")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    LAUNCHER_FIELD_NUMBER: _ClassVar[int]
    PARENT_LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    SEATS_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_AT_FIELD_NUMBER: _ClassVar[int]
    GRANTED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    TERMINATION_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    RESERVED_RANKS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    uid: int
    launcher: str
    parent_lease_id: str
    seats: _containers.RepeatedCompositeFieldContainer[Seat]
    requested_at: _timestamp_pb2.Timestamp
    granted_at: _timestamp_pb2.Timestamp
    ended_at: _timestamp_pb2.Timestamp
    label: str
    time_limit: _duration_pb2.Duration
    termination: Termination
    activity: Activity
    exit: Exit
    reserved_ranks: int
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., uid: _Optional[int] = ..., launcher: _Optional[str] = ..., parent_lease_id: _Optional[str] = ..., seats: _Optional[_Iterable[_Union[Seat, _Mapping]]] = ..., requested_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., granted_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., ended_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., label: _Optional[str] = ..., time_limit: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., termination: _Optional[_Union[Termination, _Mapping]] = ..., activity: _Optional[_Union[Activity, _Mapping]] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ..., reserved_ranks: _Optional[int] = ...) -> None: ...

class Exit(_message.Message):
    __slots__ = ("status", "signal")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    status: int
    signal: int
    def __init__(self, status: _Optional[int] = ..., signal: _Optional[int] = ...) -> None: ...

class Termination(_message.Message):
    __slots__ = ("cause", "since", "cancelled_by")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_BY_FIELD_NUMBER: _ClassVar[int]
    cause: TerminationCause
    since: _timestamp_pb2.Timestamp
    cancelled_by: int
    def __init__(self, cause: _Optional[_Union[TerminationCause, str]] = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., cancelled_by: _Optional[int] = ...) -> None: ...

class Activity(_message.Message):
    __slots__ = ("step", "measured_gpu_seconds", "used_gpu_seconds", "idle_for", "idle_gpus", "ends_at")
    class IdleGpusEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: _duration_pb2.Duration
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...
    STEP_FIELD_NUMBER: _ClassVar[int]
    MEASURED_GPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    USED_GPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IDLE_FOR_FIELD_NUMBER: _ClassVar[int]
    IDLE_GPUS_FIELD_NUMBER: _ClassVar[int]
    ENDS_AT_FIELD_NUMBER: _ClassVar[int]
    step: _duration_pb2.Duration
    measured_gpu_seconds: _containers.RepeatedScalarFieldContainer[float]
    used_gpu_seconds: _containers.RepeatedScalarFieldContainer[float]
    idle_for: _duration_pb2.Duration
    idle_gpus: _containers.MessageMap[int, _duration_pb2.Duration]
    ends_at: _timestamp_pb2.Timestamp
    def __init__(self, step: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., measured_gpu_seconds: _Optional[_Iterable[float]] = ..., used_gpu_seconds: _Optional[_Iterable[float]] = ..., idle_for: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., idle_gpus: _Optional[_Mapping[int, _duration_pb2.Duration]] = ..., ends_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Seat(_message.Message):
    __slots__ = ("rank", "gpus", "nics", "cpus", "state", "processes", "ended_at", "asker", "joined_gpus")
    RANK_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    NICS_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    ENDED_AT_FIELD_NUMBER: _ClassVar[int]
    ASKER_FIELD_NUMBER: _ClassVar[int]
    JOINED_GPUS_FIELD_NUMBER: _ClassVar[int]
    rank: int
    gpus: _containers.RepeatedCompositeFieldContainer[SeatGpu]
    nics: _containers.RepeatedCompositeFieldContainer[SeatNic]
    cpus: str
    state: SeatState
    processes: _containers.RepeatedCompositeFieldContainer[Process]
    ended_at: _timestamp_pb2.Timestamp
    asker: Process
    joined_gpus: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, rank: _Optional[int] = ..., gpus: _Optional[_Iterable[_Union[SeatGpu, _Mapping]]] = ..., nics: _Optional[_Iterable[_Union[SeatNic, _Mapping]]] = ..., cpus: _Optional[str] = ..., state: _Optional[_Union[SeatState, str]] = ..., processes: _Optional[_Iterable[_Union[Process, _Mapping]]] = ..., ended_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., asker: _Optional[_Union[Process, _Mapping]] = ..., joined_gpus: _Optional[_Iterable[int]] = ...) -> None: ...

class SeatGpu(_message.Message):
    __slots__ = ("index", "bus_id", "uuid", "tile", "share", "tiles")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    BUS_ID_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    TILE_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    TILES_FIELD_NUMBER: _ClassVar[int]
    index: int
    bus_id: str
    uuid: str
    tile: int
    share: float
    tiles: int
    def __init__(self, index: _Optional[int] = ..., bus_id: _Optional[str] = ..., uuid: _Optional[str] = ..., tile: _Optional[int] = ..., share: _Optional[float] = ..., tiles: _Optional[int] = ...) -> None: ...

class SeatNic(_message.Message):
    __slots__ = ("name", "bus_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BUS_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    bus_id: str
    def __init__(self, name: _Optional[str] = ..., bus_id: _Optional[str] = ...) -> None: ...

class Process(_message.Message):
    __slots__ = ("pid", "name")
    PID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    pid: int
    name: str
    def __init__(self, pid: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...

class History(_message.Message):
    __slots__ = ("leases",)
    LEASES_FIELD_NUMBER: _ClassVar[int]
    leases: _containers.RepeatedCompositeFieldContainer[Lease]
    def __init__(self, leases: _Optional[_Iterable[_Union[Lease, _Mapping]]] = ...) -> None: ...
