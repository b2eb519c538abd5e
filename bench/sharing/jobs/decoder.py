"""A Llama-style decoder of 1.1 billion parameters, with random weights and a static cache."""

import torch
from torch import Tensor, nn
from torch.nn import functional

LAYERS, WIDTH, HIDDEN, WORDS = 22, 2048, 5632, 32000
HEADS, SHARED_HEADS, HEAD_WIDTH = 32, 4, 64
CONTEXT = 256


def rotate(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    return heads * cosines + torch.cat((-second, first), dim=-1) * sines


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.perceptron_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.heads = nn.Linear(WIDTH, (HEADS + 2 * SHARED_HEADS) * HEAD_WIDTH, bias=False)
        self.merge = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 2 * HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        # As a prompt would have left them.
        self.keys = nn.Buffer(torch.randn(1, SHARED_HEADS, CONTEXT, HEAD_WIDTH))
        self.values = nn.Buffer(torch.randn(1, SHARED_HEADS, CONTEXT, HEAD_WIDTH))

    def forward(self, state: Tensor, position: Tensor, angles: Tensor, mask: Tensor) -> Tensor:
        heads = self.heads(self.attention_norm(state)).view(1, -1, 1, HEAD_WIDTH)
        rotated = rotate(heads[:, :-SHARED_HEADS], *angles)
        self.keys.index_copy_(2, position, rotated[:, HEADS:])
        self.values.index_copy_(2, position, heads[:, -SHARED_HEADS:])
        queries = rotated[:, :HEADS].view(1, SHARED_HEADS, -1, HEAD_WIDTH)
        attended = functional.scaled_dot_product_attention(queries, self.keys, self.values, mask)
        state = state + self.merge(attended.reshape(1, WIDTH))
        gate, up = self.up(self.perceptron_norm(state)).chunk(2, dim=-1)
        return state + self.down(functional.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False))
        frequencies = 1e4 ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = torch.outer(torch.arange(CONTEXT), frequencies).repeat(1, 2)
        self.angles = nn.Buffer(torch.stack((angles.cos(), angles.sin())))
        self.masks = nn.Buffer(torch.full((CONTEXT, CONTEXT), -torch.inf).triu(1))
        self.token = nn.Buffer(torch.zeros(1, dtype=torch.long))
        self.position = nn.Buffer(torch.zeros(1, dtype=torch.long))

    def forward(self) -> None:
        """Replaces the token by the likeliest next one."""
        state = self.words(self.token)
        angles, mask = self.angles[:, self.position], self.masks[self.position]
        for layer in self.layers:
            state = layer(state, self.position, angles, mask)
        self.token.copy_(self.head(state).argmax(-1))
        self.position += 1
