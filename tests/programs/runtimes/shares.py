"""`heavy` takes three times as long as `light`. An argument names what they run under."""

import sys
import threading

if "numba" in sys.argv:
    from numba import njit as compiled
else:

    def compiled(function):
        return function


@compiled
def heavy(n):
    x = 1
    for i in range(n):
        x = (x * 31 + i) % 1000003  # HOT
    return x


@compiled
def light(n):
    x = 2
    for i in range(n):
        x = (x * 31 + i) % 1000003
    return x


@compiled
def driver(n):
    return heavy(3 * n) + light(n)


def rounds():
    for _ in range(20):
        driver(2_500_000 if "numba" in sys.argv else 250_000)


if "greenlet" in sys.argv:
    import greenlet

    greenlet.greenlet(rounds).switch()
elif "thread" in sys.argv:
    threading.Thread(target=rounds).start()
else:
    rounds()
