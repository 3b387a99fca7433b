"""Regions that a script marks itself."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

# A call through PyDLL keeps the interpreter's lock.
_agent = ctypes.PyDLL(None)
is_recording = hasattr(_agent, "taut_warn")


@functools.cache
def warn(text: str) -> None:
    """Says it once: in the recording, or if there is none on standard error."""
    if is_recording:
        _agent.taut_warn(text.encode())
    else:
        print(f"taut: warning: {text}", file=sys.stderr)


def warn_if_idle() -> None:
    if not is_recording:
        warn("nothing is recorded. Start the script as `rocprof-sys-python -b -- SCRIPT`")


def push_region(label: str) -> int:
    if is_recording:
        _agent.taut_begin(label.encode(errors="backslashreplace"))
    warn_if_idle()
    return int(not is_recording)


def pop_region(label: str = "") -> int:
    if is_recording:
        _agent.taut_end()
    return int(not is_recording)


def start_trace() -> int:
    return int(not is_recording)


def stop_trace() -> int:
    warn("rocprofsys.user.stop_trace and stop_thread_trace are not honoured, so tracing went on")
    return int(not is_recording)


start_thread_trace, stop_thread_trace = start_trace, stop_trace


class Region(contextlib.ContextDecorator):
    """A `with` block, or a decorator."""

    def __init__(self, label: str) -> None:
        self._label = label

    def start(self) -> None:
        push_region(self._label)

    def stop(self) -> None:
        pop_region(self._label)

    def __enter__(self) -> "Region":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


region: Callable[[str], Any] = Region
