"""Work for pytest to share among its workers: `pytest suite.py`. Every third item is slow."""

from typing import Any

from work import other, target


def pytest_generate_tests(metafunc: Any) -> None:
    metafunc.parametrize("number", range(36))


def test_work(number: int) -> None:
    assert (other(30) if number % 3 else target(150)) in (30, 150)
