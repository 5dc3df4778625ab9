from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Visibility(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VISIBILITY_UNSPECIFIED: _ClassVar[Visibility]
    VISIBILITY_OWN: _ClassVar[Visibility]
    VISIBILITY_OWN_FIRST: _ClassVar[Visibility]
    VISIBILITY_LAUNCH: _ClassVar[Visibility]

class Bind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    BIND_UNSPECIFIED: _ClassVar[Bind]
    BIND_CORES: _ClassVar[Bind]
    BIND_KEEP: _ClassVar[Bind]
    BIND_NONE: _ClassVar[Bind]

class NicMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NIC_MODE_UNSPECIFIED: _ClassVar[NicMode]
    NIC_MODE_MPI: _ClassVar[NicMode]
    NIC_MODE_FABRIC: _ClassVar[NicMode]
    NIC_MODE_REPORT: _ClassVar[NicMode]

class Launcher(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAUNCHER_UNSPECIFIED: _ClassVar[Launcher]
    LAUNCHER_TORCHRUN: _ClassVar[Launcher]
    LAUNCHER_OPEN_MPI: _ClassVar[Launcher]
    LAUNCHER_HYDRA: _ClassVar[Launcher]
    LAUNCHER_MVAPICH: _ClassVar[Launcher]
    LAUNCHER_JSRUN: _ClassVar[Launcher]
    LAUNCHER_PALS: _ClassVar[Launcher]
    LAUNCHER_FLUX: _ClassVar[Launcher]
    LAUNCHER_SLURM: _ClassVar[Launcher]
    LAUNCHER_DEEP_SPEED: _ClassVar[Launcher]
    LAUNCHER_PARA_STATION: _ClassVar[Launcher]
VISIBILITY_UNSPECIFIED: Visibility
VISIBILITY_OWN: Visibility
VISIBILITY_OWN_FIRST: Visibility
VISIBILITY_LAUNCH: Visibility
BIND_UNSPECIFIED: Bind
BIND_CORES: Bind
BIND_KEEP: Bind
BIND_NONE: Bind
NIC_MODE_UNSPECIFIED: NicMode
NIC_MODE_MPI: NicMode
NIC_MODE_FABRIC: NicMode
NIC_MODE_REPORT: NicMode
LAUNCHER_UNSPECIFIED: Launcher
LAUNCHER_TORCHRUN: Launcher
LAUNCHER_OPEN_MPI: Launcher
LAUNCHER_HYDRA: Launcher
LAUNCHER_MVAPICH: Launcher
LAUNCHER_JSRUN: Launcher
LAUNCHER_PALS: Launcher
LAUNCHER_FLUX: Launcher
LAUNCHER_SLURM: Launcher
LAUNCHER_DEEP_SPEED: Launcher
LAUNCHER_PARA_STATION: Launcher

class AcquireRequest(_message.Message):
    __slots__ = ("options", "caller", "request_key", "reattach", "pid", "stream", "time_to_live", "launch", "command", "from_hook", "holder_is_job", "reader_pid", "reader_is_shell", "reservation")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_KEY_FIELD_NUMBER: _ClassVar[int]
    REATTACH_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    STREAM_FIELD_NUMBER: _ClassVar[int]
    TIME_TO_LIVE_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    FROM_HOOK_FIELD_NUMBER: _ClassVar[int]
    HOLDER_IS_JOB_FIELD_NUMBER: _ClassVar[int]
    READER_PID_FIELD_NUMBER: _ClassVar[int]
    READER_IS_SHELL_FIELD_NUMBER: _ClassVar[int]
    RESERVATION_FIELD_NUMBER: _ClassVar[int]
    options: Options
    caller: Caller
    request_key: str
    reattach: bool
    pid: int
    stream: bool
    time_to_live: _duration_pb2.Duration
    launch: Launch
    command: str
    from_hook: bool
    holder_is_job: bool
    reader_pid: int
    reader_is_shell: bool
    reservation: ReservationPart
    def __init__(self, options: _Optional[_Union[Options, _Mapping]] = ..., caller: _Optional[_Union[Caller, _Mapping]] = ..., request_key: _Optional[str] = ..., reattach: bool = ..., pid: _Optional[int] = ..., stream: bool = ..., time_to_live: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., launch: _Optional[_Union[Launch, _Mapping]] = ..., command: _Optional[str] = ..., from_hook: bool = ..., holder_is_job: bool = ..., reader_pid: _Optional[int] = ..., reader_is_shell: bool = ..., reservation: _Optional[_Union[ReservationPart, _Mapping]] = ...) -> None: ...

class ReservationPart(_message.Message):
    __slots__ = ("ranks", "id", "world_size", "waited")
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    WAITED_FIELD_NUMBER: _ClassVar[int]
    ranks: int
    id: int
    world_size: int
    waited: _duration_pb2.Duration
    def __init__(self, ranks: _Optional[int] = ..., id: _Optional[int] = ..., world_size: _Optional[int] = ..., waited: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ("gpus", "fraction", "gpu_memory_bytes", "ranks_per_gpu", "all_gpus", "visibility", "bind", "cores", "nic", "require_gdr", "timeout", "name", "fence", "min_gpu_memory_bytes", "threads", "time_limit", "priority", "uuids", "lease", "checked")
    GPUS_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    GPU_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    RANKS_PER_GPU_FIELD_NUMBER: _ClassVar[int]
    ALL_GPUS_FIELD_NUMBER: _ClassVar[int]
    FROM_FIELD_NUMBER: _ClassVar[int]
    VISIBILITY_FIELD_NUMBER: _ClassVar[int]
    BIND_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    NIC_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_GDR_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    FENCE_FIELD_NUMBER: _ClassVar[int]
    MIN_GPU_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    UUIDS_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    gpus: int
    fraction: Fraction
    gpu_memory_bytes: int
    ranks_per_gpu: int
    all_gpus: bool
    visibility: Visibility
    bind: Bind
    cores: int
    nic: NicMode
    require_gdr: bool
    timeout: _duration_pb2.Duration
    name: str
    fence: bool
    min_gpu_memory_bytes: int
    threads: bool
    time_limit: _duration_pb2.Duration
    priority: int
    uuids: bool
    lease: str
    checked: bytes
    def __init__(self, gpus: _Optional[int] = ..., fraction: _Optional[_Union[Fraction, _Mapping]] = ..., gpu_memory_bytes: _Optional[int] = ..., ranks_per_gpu: _Optional[int] = ..., all_gpus: bool = ..., visibility: _Optional[_Union[Visibility, str]] = ..., bind: _Optional[_Union[Bind, str]] = ..., cores: _Optional[int] = ..., nic: _Optional[_Union[NicMode, str]] = ..., require_gdr: bool = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., name: _Optional[str] = ..., fence: bool = ..., min_gpu_memory_bytes: _Optional[int] = ..., threads: bool = ..., time_limit: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., priority: _Optional[int] = ..., uuids: bool = ..., lease: _Optional[str] = ..., checked: _Optional[bytes] = ..., **kwargs) -> None: ...

class Fraction(_message.Message):
    __slots__ = ("numerator", "denominator")
    NUMERATOR_FIELD_NUMBER: _ClassVar[int]
    DENOMINATOR_FIELD_NUMBER: _ClassVar[int]
    numerator: int
    denominator: int
    def __init__(self, numerator: _Optional[int] = ..., denominator: _Optional[int] = ...) -> None: ...

class Caller(_message.Message):
    __slots__ = ("environment", "devices", "cpuset", "affinity", "network", "has_mps", "earlier_gpus", "kept_lease_ids", "started_gpus")
    class EnvironmentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    CPUSET_FIELD_NUMBER: _ClassVar[int]
    AFFINITY_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    HAS_MPS_FIELD_NUMBER: _ClassVar[int]
    EARLIER_GPUS_FIELD_NUMBER: _ClassVar[int]
    KEPT_LEASE_IDS_FIELD_NUMBER: _ClassVar[int]
    STARTED_GPUS_FIELD_NUMBER: _ClassVar[int]
    environment: _containers.ScalarMap[str, str]
    devices: DeviceFiles
    cpuset: _containers.RepeatedScalarFieldContainer[int]
    affinity: _containers.RepeatedScalarFieldContainer[int]
    network: Network
    has_mps: bool
    earlier_gpus: str
    kept_lease_ids: _containers.RepeatedScalarFieldContainer[str]
    started_gpus: str
    def __init__(self, environment: _Optional[_Mapping[str, str]] = ..., devices: _Optional[_Union[DeviceFiles, _Mapping]] = ..., cpuset: _Optional[_Iterable[int]] = ..., affinity: _Optional[_Iterable[int]] = ..., network: _Optional[_Union[Network, _Mapping]] = ..., has_mps: bool = ..., earlier_gpus: _Optional[str] = ..., kept_lease_ids: _Optional[_Iterable[str]] = ..., started_gpus: _Optional[str] = ...) -> None: ...

class Network(_message.Message):
    __slots__ = ("nics", "interfaces")
    NICS_FIELD_NUMBER: _ClassVar[int]
    INTERFACES_FIELD_NUMBER: _ClassVar[int]
    nics: _containers.RepeatedScalarFieldContainer[str]
    interfaces: _containers.RepeatedCompositeFieldContainer[Interface]
    def __init__(self, nics: _Optional[_Iterable[str]] = ..., interfaces: _Optional[_Iterable[_Union[Interface, _Mapping]]] = ...) -> None: ...

class Interface(_message.Message):
    __slots__ = ("name", "subnets")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SUBNETS_FIELD_NUMBER: _ClassVar[int]
    name: str
    subnets: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., subnets: _Optional[_Iterable[str]] = ...) -> None: ...

class DeviceFiles(_message.Message):
    __slots__ = ("openable", "under_sysfs_root")
    OPENABLE_FIELD_NUMBER: _ClassVar[int]
    UNDER_SYSFS_ROOT_FIELD_NUMBER: _ClassVar[int]
    openable: _containers.RepeatedScalarFieldContainer[str]
    under_sysfs_root: bool
    def __init__(self, openable: _Optional[_Iterable[str]] = ..., under_sysfs_root: bool = ...) -> None: ...

class Launch(_message.Message):
    __slots__ = ("claims", "ranks", "rank_variable", "failure", "world_size")
    CLAIMS_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    RANK_VARIABLE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    claims: _containers.RepeatedCompositeFieldContainer[LauncherClaim]
    ranks: int
    rank_variable: RankVariable
    failure: str
    world_size: int
    def __init__(self, claims: _Optional[_Iterable[_Union[LauncherClaim, _Mapping]]] = ..., ranks: _Optional[int] = ..., rank_variable: _Optional[_Union[RankVariable, _Mapping]] = ..., failure: _Optional[str] = ..., world_size: _Optional[int] = ...) -> None: ...

class RankVariable(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: int
    def __init__(self, name: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...

class LauncherClaim(_message.Message):
    __slots__ = ("launcher", "local_rank", "local_size", "world_size", "id", "offers_pmi", "problem", "global_rank", "pinning")
    LAUNCHER_FIELD_NUMBER: _ClassVar[int]
    LOCAL_RANK_FIELD_NUMBER: _ClassVar[int]
    LOCAL_SIZE_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    OFFERS_PMI_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    GLOBAL_RANK_FIELD_NUMBER: _ClassVar[int]
    PINNING_FIELD_NUMBER: _ClassVar[int]
    launcher: Launcher
    local_rank: RankVariable
    local_size: int
    world_size: int
    id: str
    offers_pmi: bool
    problem: str
    global_rank: int
    pinning: Pinning
    def __init__(self, launcher: _Optional[_Union[Launcher, str]] = ..., local_rank: _Optional[_Union[RankVariable, _Mapping]] = ..., local_size: _Optional[int] = ..., world_size: _Optional[int] = ..., id: _Optional[str] = ..., offers_pmi: bool = ..., problem: _Optional[str] = ..., global_rank: _Optional[int] = ..., pinning: _Optional[_Union[Pinning, _Mapping]] = ...) -> None: ...

class Pinning(_message.Message):
    __slots__ = ("chosen", "cpus", "wrapped", "may_oversubscribe")
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    WRAPPED_FIELD_NUMBER: _ClassVar[int]
    MAY_OVERSUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    chosen: bool
    cpus: str
    wrapped: bool
    may_oversubscribe: bool
    def __init__(self, chosen: bool = ..., cpus: _Optional[str] = ..., wrapped: bool = ..., may_oversubscribe: bool = ...) -> None: ...
