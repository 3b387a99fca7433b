"""Two functions take 3,000 and 1,000 page faults in turn, ten times, and then it says how many timers it has."""

import mmap

PAGE = 4096


def fresh(pages):
    memory = mmap.mmap(-1, pages * PAGE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def many(memory):
    for offset in range(0, len(memory), PAGE):
        memory[offset] = 1


def few(memory):
    for offset in range(0, len(memory), PAGE):
        memory[offset] = 1


for _ in range(10):
    many(fresh(3000))
    few(fresh(1000))
with open("/proc/self/timers") as timers:
    print(timers.read().count("notify:"))
