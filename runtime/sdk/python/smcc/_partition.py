"""Partitions, and the streams that are bound to them."""

from __future__ import annotations

import threading
from ctypes import byref, c_uint, c_void_p
from typing import Literal, Protocol, TypeAlias, TypeVar, get_args

from ._library import SmccError, call


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _ProtocolStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


# In the order of `smcc_class`.
Kind: TypeAlias = Literal["fixed", "latency", "batch"]
Stream: TypeAlias = _TorchStream | _ProtocolStream | int

_AnyStream = TypeVar("_AnyStream", bound=Stream)


class Partition:
    """SMs of one GPU, which hold the work of the streams that are bound to them.

    They are kept until `close`, the end of a `with` block, or the end of the process. Threads may
    share a partition.
    """

    def __init__(
        self, sms: int, *, kind: Kind = "fixed", name: str | None = None, device: int = 0
    ) -> None:
        """Takes `sms` free SMs of the GPU with that CUDA ordinal. `smcc set` knows it by `name`."""
        self._lock = threading.Lock()
        self._handle = c_void_p()
        encoded = None if name is None else name.encode()
        terms = _natural("device", device), _natural("sms", sms), _class(kind)
        call("smcc_partition_create", byref(self._handle), encoded, *terms)

    @property
    def sms(self) -> int:
        """The partition's size. The device still reports all its SMs."""
        sms = c_uint()
        with self._lock:
            call("smcc_partition_sms", self._open(), byref(sms))
        return sms.value

    def bind(self, stream: _AnyStream) -> _AnyStream:
        """Holds later launches in `stream` on this partition, and returns the stream."""
        with self._lock:
            call("smcc_stream_bind", _address(stream), self._open())
        return stream

    def resize(self, sms: int) -> None:
        """Acts at once on a running twin, and on other work from its next launch."""
        with self._lock:
            call("smcc_partition_resize", self._open(), _natural("sms", sms))

    def set_class(self, kind: Kind) -> None:
        """Changes whether the partition lends or borrows."""
        with self._lock:
            call("smcc_partition_set_class", self._open(), _class(kind))

    def set_slowdown(self, percent: float) -> None:
        """Sets what neighbours may add to a latency partition's time. It starts as 5."""
        with self._lock:
            call("smcc_partition_set_slowdown", self._open(), percent)

    def close(self) -> None:
        """Waits for the partition's work, unbinds its streams, and frees its SMs, if it is open."""
        with self._lock:
            handle, self._handle = self._handle, c_void_p()
        if handle:
            call("smcc_partition_destroy", handle)

    def __enter__(self) -> Partition:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> c_void_p:
        if not self._handle:
            raise SmccError("the partition is closed")
        return self._handle


def unbind(stream: Stream) -> None:
    """Lets later launches in `stream` run where they would if it had never been bound."""
    call("smcc_stream_bind", _address(stream), None)


def _address(stream: object) -> int:
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    if hasattr(stream, "__cuda_stream__"):
        _version, address = stream.__cuda_stream__()
        return int(address)
    raise TypeError(f"{stream!r} is no CUDA stream: give a torch.cuda.Stream or a stream's address")


def _class(kind: Kind) -> int:
    kinds = get_args(Kind)
    if kind not in kinds:
        raise ValueError(f"{kind!r} is no class: give one of {', '.join(kinds)}")
    return kinds.index(kind)


def _natural(name: str, value: int) -> int:
    """ctypes would silently wrap a number that does not fit."""
    if not 0 <= value < 2**31:
        raise ValueError(f"{name} cannot be {value}")
    return value
