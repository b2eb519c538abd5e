"""Trains a transformer on English text, in stock PyTorch's deterministic mode.

    train.py small|large [stream | priority | green SKIPPED SMS]

It prints a JSON object with each step's loss and milliseconds.
"""

import json
import os
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

STEPS, HEAD_WIDTH = 24, 128


class Size(NamedTuple):
    layers: int
    width: int
    words: int
    sequences: int
    tokens: int


# They have about 60 and 550 million parameters.
SIZES = {"small": Size(4, 1024, 4096, 8, 512), "large": Size(16, 1536, 32768, 8, 1024)}


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(0.1),
        )

    def forward(self, state: Tensor) -> Tensor:
        heads = self.heads(state).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        state = state + self.merge(attended.transpose(1, 2).flatten(2))
        return state + self.perceptron(state)


class Transformer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.words = nn.Embedding(size.words, size.width)
        self.positions = nn.Parameter(0.1 * torch.randn(size.tokens, size.width))
        self.layers = nn.Sequential(*(Layer(size.width) for _ in range(size.layers)))
        self.head = nn.Sequential(nn.LayerNorm(size.width), nn.Linear(size.width, size.words))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.layers(self.words(tokens) + self.positions))


def batches(size: Size) -> Tensor:
    """The bytes of Python's own language reference, which every installation has."""
    text = torch.frombuffer(bytearray("".join(topics.values()), "utf-8"), dtype=torch.uint8)
    length = STEPS * size.sequences * (size.tokens + 1)
    return text[:length].view(size.sequences, STEPS, -1).transpose(0, 1).long().cuda()


def optimizer_for(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)


def step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: Tensor) -> float:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        scores = model(batch[:, :-1]).flatten(0, 1).float()
    loss = functional.cross_entropy(scores, batch[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.detach())


def train(size: Size) -> dict[str, list[float]]:
    with torch.device("cuda"):
        model = Transformer(size).bfloat16()
    optimizer = optimizer_for(model)
    losses, milliseconds = [], []
    for batch in batches(size):
        start = time.perf_counter()
        losses.append(step(model, optimizer, batch))
        milliseconds.append(1e3 * (time.perf_counter() - start))
    return {"losses": losses, "milliseconds": milliseconds}


def stream_for(way: list[str]) -> torch.cuda.Stream:
    if not way:
        return torch.cuda.current_stream()
    if way == ["stream"]:
        return torch.cuda.Stream()
    if way == ["priority"]:
        return torch.cuda.Stream(priority=torch.cuda.Stream.priority_range()[1])
    sys.path.append(str(Path(__file__).parents[1] / "common"))
    from green import call, driver, green_stream

    torch.cuda.synchronize()
    return green_stream(call(driver.cuDeviceGet, 0), *map(int, way[1:]))


def make_deterministic() -> None:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False


def main() -> None:
    size, *way = sys.argv[1:]
    make_deterministic()
    torch.manual_seed(1)
    with torch.cuda.stream(stream_for(way)):
        run = train(SIZES[size])
    # JSON has no NaN.
    print(json.dumps(run).replace("NaN", "null").replace("Infinity", "null"))


if __name__ == "__main__":
    main()
