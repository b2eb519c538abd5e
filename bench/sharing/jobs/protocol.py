"""A Python job's end of the protocol that `../job.rs` describes."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import torch

sys.path += [str(Path(__file__).parents[2] / it) for it in ("common", "training")]
import train


def now() -> float:
    return time.monotonic_ns() / 1e3


class Work(Protocol):
    def load(self, name: str) -> None: ...
    def run(self) -> list[float]:
        """Does one request or step. Returns when each part of it ended."""

    def check(self) -> dict[str, object]: ...


def serve(work: Work, deadline: float, arrivals: list[float]) -> dict[str, object]:
    begins, parts = [], []
    for arrival in arrivals:
        while now() < arrival:
            pass
        if now() > deadline:
            break
        begins.append(now())
        parts.append(work.run())
    return {"begins": begins, "ends": [it[-1] for it in parts], "parts": parts}


def repeat(work: Work, deadline: float) -> dict[str, object]:
    marks = [now()]
    while now() < deadline:
        marks += work.run()
    return {"marks": marks}


def obey(work: Work, words: list[str]) -> dict[str, object]:
    match words:
        case ["load", name]:
            work.load(name)
            return {"bytes": 0}
        case ["serve", deadline, *arrivals]:
            return serve(work, float(deadline), [float(it) for it in arrivals])
        case ["repeat", deadline]:
            return repeat(work, float(deadline))
        case ["check"]:
            return work.check()
    raise ValueError(f"cannot obey {words}")


def take_commands(make: Callable[[], Work], way: list[str]) -> None:
    with torch.cuda.stream(train.stream_for(way)):
        work = make()
        torch.cuda.synchronize()
        print("{}", flush=True)
        for line in sys.stdin:
            print(json.dumps(obey(work, line.split())), flush=True)
