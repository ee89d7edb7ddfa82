"""PyTorch: for words that no longer occur, RMSprop's averages fade until they are denormal."""

import sys

import torch

if "--fixed" in sys.argv:
    torch.set_flush_denormal(True)
table = torch.nn.Embedding(2000, 64)
optimizer = torch.optim.RMSprop(table.parameters(), alpha=0.8)
for step in range(800):
    optimizer.zero_grad()
    words = torch.arange(2000) if step == 0 else torch.randint(20, (32,))
    table(words).square().mean().backward()
    optimizer.step()  # denormals
