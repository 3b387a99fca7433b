"""One worker by each of Python's start methods, and a region in each."""

import ctypes
import multiprocessing


def region(name):
    agent = ctypes.CDLL(None)
    agent.taut_begin(name.encode())
    agent.taut_end()


if __name__ == "__main__":
    region("parent")
    for method in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=region, args=(method,))
        worker.start()
        worker.join()
