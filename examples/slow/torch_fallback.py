"""PyTorch under `steppe.torch.jit`: a branch on a tensor's value cannot be traced."""

import sys

import torch

import steppe.torch

FIXED = "--fixed" in sys.argv


@steppe.torch.jit
def settle(x):
    for _ in range(20):
        x = 0.5 * x + 0.25 * x * x.abs() - 0.125 * x * x * x
    size = x.abs().max()
    if FIXED:
        return torch.where(size > 1, x / size, x)
    return x / size if size > 1 else x  # fallback


for _ in range(30):
    settle(torch.rand(256, 1024))
