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
        _agent.taut_begin_named(label.encode(errors="backslashreplace"))
    warn_if_idle()
    return int(not is_recording)


def pop_region(label: str = "") -> int:
    if is_recording:
        _agent.taut_end_named(label.encode(errors="backslashreplace"))
    return int(not is_recording)


def _trace_functions(is_on: bool, also_in_later_threads: bool) -> int:
    if is_recording:
        _agent.taut_trace_functions(is_on, also_in_later_threads)
    return int(not is_recording)


start_trace = functools.partial(_trace_functions, True, True)
stop_trace = functools.partial(_trace_functions, False, True)
start_thread_trace = functools.partial(_trace_functions, True, False)
stop_thread_trace = functools.partial(_trace_functions, False, False)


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
