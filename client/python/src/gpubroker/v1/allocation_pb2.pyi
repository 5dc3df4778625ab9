from google.protobuf import duration_pb2 as _duration_pb2
from gpubroker.v1 import reservation_pb2 as _reservation_pb2
from gpubroker.v1 import status_pb2 as _status_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PartNews(_message.Message):
    __slots__ = ("part", "gathered", "fits", "failed", "goes_alone")
    PART_FIELD_NUMBER: _ClassVar[int]
    GATHERED_FIELD_NUMBER: _ClassVar[int]
    FITS_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    GOES_ALONE_FIELD_NUMBER: _ClassVar[int]
    part: int
    gathered: PartGathered
    fits: bool
    failed: str
    goes_alone: bool
    def __init__(self, part: _Optional[int] = ..., gathered: _Optional[_Union[PartGathered, _Mapping]] = ..., fits: bool = ..., failed: _Optional[str] = ..., goes_alone: bool = ...) -> None: ...

class PartGathered(_message.Message):
    __slots__ = ("launch", "local_size", "world_size", "waits", "age")
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    LOCAL_SIZE_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    AGE_FIELD_NUMBER: _ClassVar[int]
    launch: str
    local_size: int
    world_size: int
    waits: bool
    age: _duration_pb2.Duration
    def __init__(self, launch: _Optional[str] = ..., local_size: _Optional[int] = ..., world_size: _Optional[int] = ..., waits: bool = ..., age: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class PartDecision(_message.Message):
    __slots__ = ("part", "turn", "go", "abort", "go_alone", "pause", "with_sequencer")
    PART_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    GO_FIELD_NUMBER: _ClassVar[int]
    ABORT_FIELD_NUMBER: _ClassVar[int]
    GO_ALONE_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    WITH_SEQUENCER_FIELD_NUMBER: _ClassVar[int]
    part: int
    turn: bool
    go: bool
    abort: str
    go_alone: bool
    pause: bool
    with_sequencer: bool
    def __init__(self, part: _Optional[int] = ..., turn: bool = ..., go: bool = ..., abort: _Optional[str] = ..., go_alone: bool = ..., pause: bool = ..., with_sequencer: bool = ...) -> None: ...

class AllocationStatus(_message.Message):
    __slots__ = ("nodes", "queue")
    NODES_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[NodeStatus]
    queue: _reservation_pb2.Queue
    def __init__(self, nodes: _Optional[_Iterable[_Union[NodeStatus, _Mapping]]] = ..., queue: _Optional[_Union[_reservation_pb2.Queue, _Mapping]] = ...) -> None: ...

class NodeStatus(_message.Message):
    __slots__ = ("name", "status", "problem")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    name: str
    status: _status_pb2.Status
    problem: str
    def __init__(self, name: _Optional[str] = ..., status: _Optional[_Union[_status_pb2.Status, _Mapping]] = ..., problem: _Optional[str] = ...) -> None: ...
