"""PyTorch: over 500 words, an LSTM's gradient fades until it is denormal."""

import sys

import torch

if "--fixed" in sys.argv:
    torch.set_flush_denormal(True)
torch.manual_seed(0)
lstm = torch.nn.LSTM(32, 100, batch_first=True)
words = torch.randn(32, 500, 32, requires_grad=True)
for _ in range(3):
    _, (hidden, _) = lstm(words)  # denormals
    hidden.sum().backward()
