"""Work of a known length for Python programs. `LESS` is how many percent less work `target` does."""

import contextlib
import os
import time
from collections.abc import Iterator

import tautprof

SCALE = 1 - float(os.environ.get("LESS", "0")) / 100


def work(milliseconds: float) -> None:
    """By the thread's own clock, since a virtual machine's speed drifts."""
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        sum(range(3000))


def target(milliseconds: float) -> float:
    work(milliseconds * SCALE)
    return milliseconds


def other(milliseconds: float) -> float:
    work(milliseconds)
    return milliseconds


@contextlib.contextmanager
def measured(prints: bool = True) -> Iterator[None]:
    """The part of a program after its imports. It is a region, and its length is printed."""
    start = time.monotonic()
    with tautprof.region("measured"):
        yield
    if prints:
        print(time.monotonic() - start)
