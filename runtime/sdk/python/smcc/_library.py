"""The functions of smcc.h.

The library takes the program's calls to the driver by standing ahead of libc and libcuda. An import
is too late to put it there, so this module only looks for it in the process.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int, c_uint, c_void_p

_PARAMETERS: dict[str, list[type]] = {
    "smcc_partition_create": [POINTER(c_void_p), c_char_p, c_int, c_uint, c_int],
    "smcc_partition_destroy": [c_void_p],
    "smcc_partition_resize": [c_void_p, c_uint],
    "smcc_partition_set_class": [c_void_p, c_int],
    "smcc_partition_set_slowdown": [c_void_p, c_double],
    "smcc_partition_sms": [c_void_p, POINTER(c_uint)],
    "smcc_stream_bind": [c_void_p, c_void_p],
}
_PROCESS = ctypes.CDLL(None)


class SmccError(RuntimeError):
    """What smcc could not do, and why."""


def is_loaded() -> bool:
    return hasattr(_PROCESS, "smcc_last_error")


def call(name: str, *arguments: object) -> None:
    if not is_loaded():
        raise SmccError("libsmcc.so must be loaded as Python starts: run `python -m smcc SCRIPT`")
    function = ctypes.CFUNCTYPE(c_int, *_PARAMETERS[name])((name, _PROCESS))
    if function(*arguments) != 0:
        last_error = ctypes.CFUNCTYPE(c_char_p)(("smcc_last_error", _PROCESS))
        raise SmccError(last_error().decode(errors="replace"))
