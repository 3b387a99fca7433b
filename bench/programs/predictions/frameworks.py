"""The held-out programs in Python: `frameworks.py NAME`."""

import sys
from typing import Any

from work import measured, other, target


def ray() -> None:
    import ray

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False)
    produce, combine = ray.remote(lambda: target(40)), ray.remote(lambda *_: other(25))
    ray.get([produce.remote() for _ in range(8)] + [combine.remote() for _ in range(4)])
    with measured():
        for _ in range(8):
            ray.get(combine.remote(*[produce.remote() for _ in range(4)]))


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
