"""Regions, progress points and pauses for `taut record` and `taut causal`. Outside Taut they do nothing."""

import ctypes
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

__all__ = ["Region", "is_recording", "pause", "progress", "region", "resume"]

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A call through PyDLL keeps the interpreter's lock, so marking a region never lets another thread in.
_agent = ctypes.PyDLL(None) if sys.platform == "linux" else None


def is_recording() -> bool:
    """Whether this process runs under Taut."""
    return hasattr(_agent, "taut_range_start")


def _find(name: str, result: Any = None, *arguments: Any) -> Callable[..., Any]:
    if not is_recording():
        return lambda *_: 0
    function = getattr(_agent, name)
    function.restype, function.argtypes = result, arguments
    return cast(Callable[..., Any], function)


_begin, _end = _find("taut_begin", None, ctypes.c_char_p), _find("taut_end")
_start = _find("taut_range_start", ctypes.c_uint64, ctypes.c_char_p)
_stop = _find("taut_range_stop", None, ctypes.c_uint64)
_progress = _find("taut_progress", None, ctypes.c_char_p)
_pause, _resume = _find("taut_pause"), _find("taut_resume")

_SUSPENDABLE = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def _encode(name: str) -> bytes:
    return name.encode(errors="backslashreplace")


class Region:
    """What `region` returns for a name: a context manager, and a decorator."""

    def __init__(self, name: str) -> None:
        self._name = _encode(name)
        # Code that can be suspended does not nest on its thread, so it gets a range: by frame, those that are open.
        self._ranges: dict[int, list[int]] = {}

    def __enter__(self) -> None:
        caller = sys._getframe(1)
        if caller.f_code.co_flags & _SUSPENDABLE:
            self._ranges.setdefault(id(caller), []).append(_start(self._name))
        else:
            _begin(self._name)

    def __exit__(self, *_: object) -> None:
        caller = id(sys._getframe(1))
        if caller not in self._ranges:
            _end()
            return
        _stop(self._ranges[caller].pop())
        if not self._ranges[caller]:
            del self._ranges[caller]

    def __call__(self, function: _Function) -> _Function:
        if inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__qualname__} is an async generator. Put `with region(...)` inside it")
        # It wraps outside Taut too, so that the program's frames are the same in both.

        def call(*arguments: Any, **keywords: Any) -> Any:
            _begin(self._name)
            try:
                return function(*arguments, **keywords)
            finally:
                _end()

        async def await_it(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return await function(*arguments, **keywords)

        def iterate(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return (yield from function(*arguments, **keywords))

        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = await_it
        elif inspect.isgeneratorfunction(function):
            wrapper = iterate
        return cast(_Function, functools.wraps(function)(wrapper))


@overload
def region(name: str, /) -> Region: ...
@overload
def region(function: _Function, /) -> _Function: ...
def region(subject: Any, /) -> Any:
    """Marks a region: `with region("name"):`, `@region("name")`, or `@region` for the function's own name."""
    return Region(subject) if isinstance(subject, str) else Region(subject.__qualname__)(subject)


def progress(name: str = "progress") -> None:
    """Says that one unit of useful work, such as a step or a request, is done."""
    _progress(_encode(name))


def pause() -> None:
    """Leaves all threads of this process, and the children that it starts meanwhile, out of the recording."""
    _pause()


def resume() -> None:
    """Ends a pause of this process."""
    _resume()
