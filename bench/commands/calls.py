"""Prints the microseconds of each of the Python module's calls, five times."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import smcc


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{name}: {(time.perf_counter() - start) * 1e6:.0f}")


# The driver stays started for as long as one partition lives.
with smcc.Partition(8):
    for _ in range(5):
        with timed("smcc.Partition"):
            partition = smcc.Partition(32)
        with timed("Partition.resize"):
            partition.resize(64)
        assert partition.sms == 64
        with timed("Partition.close"):
            partition.close()
