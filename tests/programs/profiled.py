"""A script that was written for ROCm Systems Profiler."""

import sys

import rocprofsys


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@rocprofsys.noprofile
def unseen():
    fibonacci(5)


@rocprofsys.profile()
def run(n):
    with rocprofsys.user.region("marked"):
        unseen()
        return fibonacci(n)


def outside():
    return run(int(sys.argv[1]))


if __name__ == "__main__":
    print(outside())
