"""A batch job of attention in Triton, as `../job.rs` commands it.

attention.py [priority | green SKIPPED SMS]
"""

import sys

import torch
import triton
import triton.language as tl
from protocol import now, take_commands

HEADS, TOKENS, WIDTH = 16, 8192, 128
QUERIES, KEYS = 128, 64
# Those of a step, which keep the GPU busy while the host looks at its clock.
LAUNCHES = 4


@triton.jit
def attend(q, k, v, out, tokens, width: tl.constexpr, rows: tl.constexpr, keys: tl.constexpr):
    head = tl.program_id(1) * tokens * width + tl.arange(0, width)[None, :]
    mine = head + (tl.program_id(0) * rows + tl.arange(0, rows))[:, None] * width
    queries = tl.load(q + mine)
    most = tl.full((rows,), -1e30, tl.float32)
    total, sums = tl.zeros((rows,), tl.float32), tl.zeros((rows, width), tl.float32)
    for first in range(0, tokens, keys):
        theirs = head + (first + tl.arange(0, keys))[:, None] * width
        scores = tl.dot(queries, tl.trans(tl.load(k + theirs))) * (1.44269504 / width**0.5)
        last, most = most, tl.maximum(most, tl.max(scores, 1))
        weights, scale = tl.exp2(scores - most[:, None]), tl.exp2(last - most)
        total = total * scale + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.float16), tl.load(v + theirs), sums * scale[:, None])
    tl.store(out + mine, (sums / total[:, None]).to(tl.float16))


class Attention:
    def __init__(self) -> None:
        torch.manual_seed(1)
        self.inputs = torch.randn(3, 1, HEADS, TOKENS, WIDTH, dtype=torch.float16, device="cuda")
        self.expected = torch.nn.functional.scaled_dot_product_attention(*self.inputs)
        self.outputs = torch.empty(LAUNCHES, *self.expected.shape).to(self.expected)
        self.run()

    def load(self, name: str) -> None:
        self.outputs.fill_(torch.nan)

    def run(self) -> list[float]:
        launch = attend[TOKENS // QUERIES, HEADS]
        for out in self.outputs:
            launch(*self.inputs, out, TOKENS, WIDTH, QUERIES, KEYS, num_warps=8, num_stages=3)
        torch.cuda.current_stream().synchronize()
        return [now()]

    def check(self) -> dict[str, object]:
        is_right = all(torch.allclose(it, self.expected, atol=2e-3) for it in self.outputs)
        sums = [it.view(torch.int16).sum().item() for it in self.outputs]
        return {"is_right": is_right, "values": sums}


if __name__ == "__main__":
    take_commands(Attention, sys.argv[1:])
