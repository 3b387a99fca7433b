"""Python's allocations, of known sizes."""

import multiprocessing
import sys

cache = []


def temporary(number):
    """These fill new arenas first, and leave their room to what is kept."""
    return [str(number) * 50 for _ in range(200)]


def kept(number):
    for _ in range(100):
        cache.append(bytes(400 + number % 2))


def in_worker():
    return len(bytes(80_000_000))


def objects():
    """Prints the bytes of what stays alive until Python shuts down."""
    for number in range(3000):
        temporary(number)
        kept(number)
    for _ in range(2):
        worker = multiprocessing.get_context("fork").Process(target=in_worker)
        worker.start()
        worker.join()
    print(sys.getsizeof(cache) + sum(map(sys.getsizeof, cache)))


def arrow(pyarrow):
    cache.append(pyarrow.allocate_buffer(80_000_000, resizable=True))
    cache[0].resize(240_000_000)
    pyarrow.allocate_buffer(100_000_000)


if sys.argv[1] == "arrow":
    import pyarrow

    arrow(pyarrow)
else:
    objects()
