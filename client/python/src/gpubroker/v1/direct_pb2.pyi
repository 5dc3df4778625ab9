from gpubroker.v1 import broker_pb2 as _broker_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DirectReply(_message.Message):
    __slots__ = ("update", "error")
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    update: _broker_pb2.AcquireUpdate
    error: DirectError
    def __init__(self, update: _Optional[_Union[_broker_pb2.AcquireUpdate, _Mapping]] = ..., error: _Optional[_Union[DirectError, _Mapping]] = ...) -> None: ...

class DirectError(_message.Message):
    __slots__ = ("code", "message", "repeated", "unknown_size")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REPEATED_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_SIZE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    repeated: bool
    unknown_size: bool
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., repeated: bool = ..., unknown_size: bool = ...) -> None: ...
