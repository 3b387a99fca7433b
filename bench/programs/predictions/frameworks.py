"""The held-out programs in Python: `frameworks.py NAME`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from work import measured, other, target


def grpc() -> None:
    import grpc

    def answer(request: bytes, _: object) -> bytes:
        target(12)
        return request

    server = grpc.server(ThreadPoolExecutor(2))
    methods = {"answer": grpc.unary_unary_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bench", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        ask = channel.unary_unary("/bench/answer")
        ask(b"")
        with measured():
            for _ in range(60):
                ask(b"")
                other(4)
    server.stop(0)


def cost(point: Any) -> float:
    return float(target(6) + other(2) + point @ point)


def evolution() -> None:
    from scipy.optimize import differential_evolution

    with measured():
        differential_evolution(
            cost, [(-5, 5)] * 2, maxiter=7, tol=0, polish=False, workers=2, updating="deferred", rng=1
        )


class Images:
    def __len__(self) -> int:
        return 320

    def __getitem__(self, index: int) -> float:
        return target(4)


def loader() -> None:
    from torch.utils.data import DataLoader

    with measured():
        for _ in DataLoader(Images(), batch_size=8, num_workers=2):
            other(10)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
