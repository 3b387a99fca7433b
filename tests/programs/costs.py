"""CPU time that a Python program's samples are apt to miscount. Prints the true seconds of its two functions."""

import os
import sys
import threading
import time

seconds = {"heavy": 0.0, "light": 0.0}


def heavy(count):
    for _ in range(count):
        pass


def light(count):
    for _ in range(count):
        pass


def timed(name, work, *arguments):
    before = time.thread_time()
    work(*arguments)
    seconds[name] += time.thread_time() - before


def in_one_call():
    os.getrandom(150 << 20)


def chain(depth, count):
    while True:
        if depth:
            yield from chain(depth - 1, count)
        yield heavy(int(count[0]))


def near_the_tick(ticks, rounds):
    """A loop that takes so many ticks. Half of it lies under 600 generators."""
    monotonic_coarse = 6
    period, count = ticks * time.clock_getres(monotonic_coarse), [100_000]
    generators = chain(600, count)
    for _ in range(rounds):
        before = time.thread_time()
        timed("heavy", next, generators)
        timed("light", light, int(count[0]))
        count[0] *= (period / (time.thread_time() - before)) ** 0.02


if sys.argv[1] == "tick":
    near_the_tick(float(sys.argv[2]), int(sys.argv[3]))
elif sys.argv[1] == "call":
    timed("heavy", in_one_call)
    timed("light", light, 10_000_000)
else:
    for _ in range(int(sys.argv[2])):
        thread = threading.Thread(target=timed, args=("heavy", heavy, 40_000))
        thread.start()
        thread.join()
        timed("light", light, 13_000)
print(*seconds.values())
