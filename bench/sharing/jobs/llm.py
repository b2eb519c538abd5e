"""Decoding or training in stock PyTorch, as `../job.rs` commands it.

llm.py decoder|trainer [priority | green SKIPPED SMS]
"""

import math
import sys

import torch
from decoder import CONTEXT, Decoder
from protocol import now, take_commands, train

REQUEST_TOKENS = 32
# Requests start from these tokens in turn, so that none can pass on what the last one left.
PROMPTS = (1, 2)


class Decoding:
    def __init__(self) -> None:
        with torch.device("cuda"):
            self.model = Decoder().bfloat16().requires_grad_(False)
        self.model()
        self.graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.current_stream()
        is_default = stream == torch.cuda.default_stream()
        with torch.cuda.graph(self.graph, stream=None if is_default else stream):
            self.model()
        self.is_graphed = False
        self.answers: list[list[int]] = []

    def load(self, name: str) -> None:
        self.is_graphed = name == "graphed"
        self.answers.clear()

    def run(self) -> list[float]:
        self.model.token.fill_(PROMPTS[len(self.answers) % len(PROMPTS)])
        self.model.position.fill_(CONTEXT // 2)
        tokens, ends = [], []
        for _ in range(REQUEST_TOKENS):
            if self.is_graphed:
                self.graph.replay()
            else:
                self.model()
            tokens.append(self.model.token.item())
            ends.append(now())
        self.answers.append(tokens)
        return ends

    def check(self) -> dict[str, object]:
        firsts = self.answers[: len(PROMPTS)]
        is_right = all(it == firsts[i % len(PROMPTS)] for i, it in enumerate(self.answers))
        return {"is_right": is_right, "values": [token for it in firsts for token in it]}


class Training:
    """Each `load` starts again from the same weights, so every run has the same losses."""

    def __init__(self) -> None:
        size = train.SIZES["large"]
        with torch.device("cuda"):
            self.model = train.Transformer(size).bfloat16()
        self.weights = {name: it.clone() for name, it in self.model.state_dict().items()}
        self.batches = train.batches(size)
        self.eager = self.model.layers
        self.compiled = torch.nn.Sequential(*map(torch.compile, self.eager))
        self.losses: list[float] = []

    def load(self, name: str) -> None:
        self.model.layers = self.eager
        self.model.load_state_dict(self.weights)
        self.model.layers = self.compiled if name == "compiled" else self.eager
        self.optimizer = train.optimizer_for(self.model)
        torch.manual_seed(1)
        self.losses.clear()
        self.run()

    def run(self) -> list[float]:
        batch = self.batches[len(self.losses) % len(self.batches)]
        self.losses.append(train.step(self.model, self.optimizer, batch))
        return [now()]

    def check(self) -> dict[str, object]:
        # Other jobs have their turn next.
        torch.cuda.empty_cache()
        is_right = all(map(math.isfinite, self.losses))
        return {"is_right": is_right, "values": self.losses if is_right else []}


def main() -> None:
    role, *way = sys.argv[1:]
    torch.manual_seed(1)
    if role == "trainer":
        train.make_deterministic()
    take_commands(Decoding if role == "decoder" else Training, way)


if __name__ == "__main__":
    main()
