"""Pure Python: `pure.py loop COUNT [DEPTH]` or `pure.py calls COUNT` prints the nanoseconds for each turn."""

import sys
import time


def leaf(number: int) -> int:
    return number + 1


def calls(count: int) -> None:
    for number in range(count):
        leaf(number)


def loop(count: int, depth: int = 30) -> None:
    if depth > 0:
        return loop(count, depth - 1)
    value = 3
    for _ in range(count):
        value = (value * value + 1) % 32749


start = time.perf_counter()
{"loop": loop, "calls": calls}[sys.argv[1]](*map(int, sys.argv[2:]))  # type: ignore[operator]
print((time.perf_counter() - start) * 1e9 / int(sys.argv[2]))
