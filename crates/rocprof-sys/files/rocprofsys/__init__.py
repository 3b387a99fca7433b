"""The Python interface of ROCm Systems Profiler, as Taut provides it."""

from . import user
from .profiler import FakeProfiler, Profiler, config

__all__ = ["FakeProfiler", "Profiler", "config", "noprofile", "profile", "user"]

profile, noprofile = Profiler, FakeProfiler
_is_finalized = False


def initialize(*_: object) -> None:
    """The recording began with the process."""
    user.warn_if_idle()


def finalize() -> None:
    """The files are written once the process has ended."""
    global _is_finalized
    _is_finalized = True


def is_initialized() -> bool:
    return user.is_recording


def is_finalized() -> bool:
    return _is_finalized
