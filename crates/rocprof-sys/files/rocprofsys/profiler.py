"""Every Python call as a region, for as long as a `profile` is in force."""

import dataclasses
import functools
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from . import user

_FOLDER = os.path.dirname(__file__) + os.sep
_SHOWN_CHARACTERS = 80
_SKIPPED_FILES = ("encoder.py", "decoder.py", "threading.py", "contextlib.py")


@dataclasses.dataclass
class Config:
    trace_c: bool = False
    include_args: bool = False
    include_line: bool = False
    include_filename: bool = False
    full_filepath: bool = False
    include_internal: bool = False
    annotate_trace: bool = False
    verbosity: int = 0
    include_functions: list[str] = dataclasses.field(default_factory=list)
    exclude_functions: list[str] = dataclasses.field(default_factory=list)
    restrict_functions: list[str] = dataclasses.field(default_factory=list)
    include_modules: list[str] = dataclasses.field(default_factory=list)
    exclude_modules: list[str] = dataclasses.field(default_factory=list)
    restrict_modules: list[str] = dataclasses.field(default_factory=list)

    def takes(self, name: str, file: str) -> bool:
        def has(patterns: list[str], text: str) -> bool:
            return any(re.search(pattern, text) for pattern in patterns)

        for only, text in (self.restrict_functions, name), (self.restrict_modules, file):
            if only and not has(only, text):
                return False
        if has(self.include_functions, name) or has(self.include_modules, file):
            return True
        is_skipped = name.startswith("<") or file.startswith("<") or file.endswith(_SKIPPED_FILES)
        return not (is_skipped or has(self.exclude_functions, name) or has(self.exclude_modules, file))


config = Config()


class _Thread(threading.local):
    def __init__(self) -> None:
        # The calls that have a region open, and the hooks that blocks have replaced.
        self.calls: list[tuple[FrameType, bool, str]] = []
        self.hooks: list[tuple[Any, int]] = []


_thread = _Thread()


@functools.lru_cache(maxsize=1 << 16)
def _takes(code: CodeType, file: str, builtin: str | None) -> bool:
    return not file.startswith(_FOLDER) and config.takes(builtin or code.co_name, file)


def _show(value: Any) -> str:
    """Showing other values would run the program's code, which may fail or have effects."""
    if type(value) is str:
        return repr(value[:_SHOWN_CHARACTERS])
    is_plain = type(value) in (float, bool, type(None)) or (type(value) is int and value.bit_length() <= 128)
    return repr(value) if is_plain else type(value).__name__


def _label(frame: FrameType, builtin: str | None) -> str:
    code = frame.f_code
    name = builtin or code.co_name
    if config.include_args and not builtin:
        arguments = inspect.getargvalues(frame)
        name += "(" + ", ".join(f"{each}={_show(arguments.locals.get(each))}" for each in arguments.args) + ")"
    line = f":{frame.f_lineno}" if config.include_line else ""
    if not config.include_filename:
        return name + line
    return f"[{name}][{code.co_filename if config.full_filepath else os.path.basename(code.co_filename)}{line}]"


def _on_event(frame: FrameType, event: str, argument: Any) -> None:
    is_builtin = event.startswith("c_")
    if is_builtin and not config.trace_c:
        return
    if event.endswith("call"):
        builtin = argument.__name__ if is_builtin else None
        if _takes(frame.f_code, frame.f_code.co_filename, builtin):
            label = _label(frame, builtin)
            _thread.calls.append((frame, is_builtin, label))
            user.push_region(label)
    elif _thread.calls and _thread.calls[-1][:2] == (frame, is_builtin):
        user.pop_region(_thread.calls.pop()[2])


class Profiler:
    """A `with` block or a decorator, with or without brackets."""

    _is_on = True

    def __new__(cls, function: Any = None, **_: Any) -> Any:
        profiler = super().__new__(cls)
        return profiler(function) if callable(function) else profiler

    def start(self) -> None:
        if config.annotate_trace:
            user.warn("the annotations of Python's calls are not recorded")
        user.warn_if_idle()
        if not _thread.hooks:
            _takes.cache_clear()
        _thread.hooks.append((sys.getprofile(), len(_thread.calls)))
        sys.setprofile(_on_event if self._is_on and user.is_recording else None)

    def stop(self) -> None:
        if _thread.hooks:
            hook, depth = _thread.hooks.pop()
            sys.setprofile(hook)
            while len(_thread.calls) > depth:
                user.pop_region(_thread.calls.pop()[2])

    def __enter__(self) -> "Profiler":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def runcall(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self:
            return function(*arguments, **keywords)

    def runctx(self, source: str | CodeType, globals: dict[str, Any], locals: dict[str, Any]) -> "Profiler":
        self.runcall(exec, source, globals, locals)
        return self

    def run(self, source: str) -> "Profiler":
        names = vars(sys.modules["__main__"])
        return self.runctx(source, names, names)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return self.runcall(function, *arguments, **keywords)

        return call


class FakeProfiler(Profiler):
    """Leaves what it encloses out."""

    _is_on = False


def trace_new_threads() -> None:
    threading.setprofile(_on_event)
