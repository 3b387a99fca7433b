"""Python whose true answers are known: `snake.py SCENE`. A comment names each line that a test looks for."""

import asyncio
import ctypes
import multiprocessing
import sys
import threading
import time


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(i * i for i in range(2000))


class Solver:
    def long(self):
        end = time.thread_time() + 0.6
        while time.thread_time() < end:
            for i in range(20000):
                i = i * i % 7  # LONG  # fmt: skip

    def short(self):
        spin(0.2)


def größe():
    time.sleep(0.9)  # SLEEP


def shares():
    Solver().long()
    Solver().short()
    waiter = threading.Thread(target=größe)
    waiter.start()
    waiter.join()


def inner():
    spin(0.3)


def outer():
    library = ctypes.CDLL("./bridge.so")
    library.start_idle_threads(200)
    library.bridge(ctypes.CFUNCTYPE(None)(inner))


def get_ready():
    # PR_SET_PTRACER_ANY, for where Yama is on.
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))
    threading.Thread(target=idle, daemon=True).start()
    print("ready", flush=True)


def generate():
    def squares():
        for number in range(10**12):
            yield number * number

    get_ready()
    sum(squares())


def serve():
    get_ready()
    while True:
        Solver().long()
        Solver().short()


def idle():
    time.sleep(1000)


def worker():
    spin(0.2)
    größe()


def workers():
    contexts = map(multiprocessing.get_context, ["fork", "spawn", "forkserver"])
    processes = [context.Process(target=worker) for context in contexts]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def three():
    yield from range(3)


def fail():
    raise ValueError


def descend(depth):
    return depth and descend(depth - 1) + 1


def calls():
    print(fibonacci(15), list(three()))
    for _ in range(5):
        try:
            fail()
        except ValueError:
            Solver().short()


def deep():
    sys.setrecursionlimit(100_000)
    print(descend(50_000 if sys.version_info >= (3, 11) else 5000), fibonacci(15))


def ground():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        pass


def rung(depth):
    return [Step(), rung][depth % 10 > 0](depth - 1) if depth else ground()


class Step:
    def __call__(self, depth):
        return rung(depth)


def ladder():
    """Its frames cross many pages, and every tenth call is made from native code."""
    rung(700)


def compiled():
    library = ctypes.PyDLL("./evaluator.so")

    def install(depth):
        return install(depth - 1) if depth else library.install()

    # At this depth Taut has given up its own evaluator, and means to put it back.
    install(300)
    before = library.frames_seen()
    fibonacci(15)
    print(library.frames_seen() - before)


def small_stack():
    threading.stack_size(64 << 10)
    thread = threading.Thread(target=lambda: print(descend(150)))
    thread.start()
    thread.join()


def generated():
    for number in range(4):
        names = {"time": time}
        loop = "end = time.thread_time() + 0.2\n while time.thread_time() < end: sum(range(1000))"
        exec(f"def made_{number}():\n {loop}", names)
        names.popitem()[1]()


def marked():
    import tautprof

    @tautprof.region
    def decorated():
        with tautprof.region("inside"):
            time.sleep(0.01)

    @tautprof.region("task")
    async def task(seconds):
        await asyncio.sleep(seconds)

    async def tasks():
        await asyncio.gather(task(0.05), task(0.2))

    for _ in range(3):
        decorated()
        tautprof.progress("rounds")
    asyncio.run(tasks())
    tautprof.pause()
    decorated()
    Solver().long()
    tautprof.resume()
    Solver().short()
    print(tautprof.is_recording(), list(tautprof.region(three)()))


def launch(driver):
    for _ in range(3):
        # Triton's launchers are made from strings too.
        eval("driver.stand_in_launch()")  # LAUNCH


def gpu():
    from torch.autograd import backward

    driver = ctypes.CDLL("./libcupti.so.13")
    driver.stand_in_start()
    launch(driver)
    backward(driver)  # BACKWARD


if __name__ == "__main__":
    globals()[sys.argv[1]]()
