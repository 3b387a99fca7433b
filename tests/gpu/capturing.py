"""For 15 s it launches kernels from two threads, captures graphs, and replays an old one. Checks every result."""

import threading
import time

import torch


def add_up(total):
    for _ in range(50):
        total += 1


def captured(total):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        add_up(total)
    return graph


def beside():
    with torch.cuda.stream(torch.cuda.Stream()):
        own, rounds = torch.zeros(1, device="cuda", dtype=torch.int64), 0
        while time.monotonic() < end:
            add_up(own)
            rounds += 1
            time.sleep(0.002)
        results.append(own.item() == 50 * rounds)


total = torch.zeros(1, device="cuda", dtype=torch.int64)
add_up(total)
first, results, end, rounds = captured(total), [], time.monotonic() + 15, 1
(other := threading.Thread(target=beside)).start()
while time.monotonic() < end:
    add_up(total)
    (first if rounds % 100 else captured(total)).replay()
    results.append(total.item() == 50 + 100 * rounds)
    rounds += 1
other.join()
print("right" if all(results) else "wrong")
