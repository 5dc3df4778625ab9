from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from gpubroker.v1 import broker_pb2 as _broker_pb2
from gpubroker.v1 import request_pb2 as _request_pb2
from gpubroker.v1 import status_pb2 as _status_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ReserveRequest(_message.Message):
    __slots__ = ("ranks", "ranks_per_node", "options", "command", "caller", "request_key", "place", "start_within", "dry_run", "answers_checks")
    RANKS_FIELD_NUMBER: _ClassVar[int]
    RANKS_PER_NODE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_KEY_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    START_WITHIN_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_CHECKS_FIELD_NUMBER: _ClassVar[int]
    ranks: int
    ranks_per_node: int
    options: _request_pb2.Options
    command: str
    caller: _request_pb2.Caller
    request_key: str
    place: Place
    start_within: _duration_pb2.Duration
    dry_run: bool
    answers_checks: bool
    def __init__(self, ranks: _Optional[int] = ..., ranks_per_node: _Optional[int] = ..., options: _Optional[_Union[_request_pb2.Options, _Mapping]] = ..., command: _Optional[str] = ..., caller: _Optional[_Union[_request_pb2.Caller, _Mapping]] = ..., request_key: _Optional[str] = ..., place: _Optional[_Union[Place, _Mapping]] = ..., start_within: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., dry_run: bool = ..., answers_checks: bool = ...) -> None: ...

class ReserveUpdate(_message.Message):
    __slots__ = ("place", "waiting", "reservation", "check")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    RESERVATION_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    place: Place
    waiting: _broker_pb2.Waiting
    reservation: Reservation
    check: Check
    def __init__(self, place: _Optional[_Union[Place, _Mapping]] = ..., waiting: _Optional[_Union[_broker_pb2.Waiting, _Mapping]] = ..., reservation: _Optional[_Union[Reservation, _Mapping]] = ..., check: _Optional[_Union[Check, _Mapping]] = ...) -> None: ...

class Check(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Place(_message.Message):
    __slots__ = ("id", "since", "priority")
    ID_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    id: str
    since: _timestamp_pb2.Timestamp
    priority: int
    def __init__(self, id: _Optional[str] = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., priority: _Optional[int] = ...) -> None: ...

class Reservation(_message.Message):
    __slots__ = ("id", "hosts", "environment")
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    hosts: _containers.RepeatedCompositeFieldContainer[Host]
    environment: _containers.ScalarMap[str, str]
    def __init__(self, id: _Optional[str] = ..., hosts: _Optional[_Iterable[_Union[Host, _Mapping]]] = ..., environment: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Host(_message.Message):
    __slots__ = ("name", "ranks")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    name: str
    ranks: int
    def __init__(self, name: _Optional[str] = ..., ranks: _Optional[int] = ...) -> None: ...

class GetQueueRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Queue(_message.Message):
    __slots__ = ("waiters", "waiter_count", "coordinator")
    WAITERS_FIELD_NUMBER: _ClassVar[int]
    WAITER_COUNT_FIELD_NUMBER: _ClassVar[int]
    COORDINATOR_FIELD_NUMBER: _ClassVar[int]
    waiters: _containers.RepeatedCompositeFieldContainer[_status_pb2.Waiter]
    waiter_count: int
    coordinator: str
    def __init__(self, waiters: _Optional[_Iterable[_Union[_status_pb2.Waiter, _Mapping]]] = ..., waiter_count: _Optional[int] = ..., coordinator: _Optional[str] = ...) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class NodeReport(_message.Message):
    __slots__ = ("hardware", "out_of_service", "kept", "leases")
    HARDWARE_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_SERVICE_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    hardware: NodeHardware
    out_of_service: _containers.RepeatedScalarFieldContainer[int]
    kept: _containers.RepeatedScalarFieldContainer[int]
    leases: _containers.RepeatedCompositeFieldContainer[ReportedLease]
    def __init__(self, hardware: _Optional[_Union[NodeHardware, _Mapping]] = ..., out_of_service: _Optional[_Iterable[int]] = ..., kept: _Optional[_Iterable[int]] = ..., leases: _Optional[_Iterable[_Union[ReportedLease, _Mapping]]] = ...) -> None: ...

class NodeHardware(_message.Message):
    __slots__ = ("inventory", "pool", "excluded_nics", "simulated")
    INVENTORY_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    EXCLUDED_NICS_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_FIELD_NUMBER: _ClassVar[int]
    inventory: str
    pool: _containers.RepeatedScalarFieldContainer[int]
    excluded_nics: _containers.RepeatedScalarFieldContainer[int]
    simulated: bool
    def __init__(self, inventory: _Optional[str] = ..., pool: _Optional[_Iterable[int]] = ..., excluded_nics: _Optional[_Iterable[int]] = ..., simulated: bool = ...) -> None: ...

class ReportedLease(_message.Message):
    __slots__ = ("id", "uid", "name", "label", "age", "time_limit", "is_reservation", "shares")
    class SharesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    AGE_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    IS_RESERVATION_FIELD_NUMBER: _ClassVar[int]
    SHARES_FIELD_NUMBER: _ClassVar[int]
    id: int
    uid: int
    name: str
    label: str
    age: _duration_pb2.Duration
    time_limit: _duration_pb2.Duration
    is_reservation: bool
    shares: _containers.ScalarMap[int, int]
    def __init__(self, id: _Optional[int] = ..., uid: _Optional[int] = ..., name: _Optional[str] = ..., label: _Optional[str] = ..., age: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., time_limit: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., is_reservation: bool = ..., shares: _Optional[_Mapping[int, int]] = ...) -> None: ...
