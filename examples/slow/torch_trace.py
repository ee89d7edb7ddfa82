"""PyTorch: as in Pyro's JIT, a hidden Markov model's loop over time is traced step by step."""

import sys

import torch

FIXED = "--fixed" in sys.argv


def log_likelihood(move, evidence):
    belief = torch.zeros(8)
    for t in range(100):
        belief = (belief[:, None] + move).logsumexp(0) + evidence[t]  # unrolled_loop
    return belief.logsumexp(0)


move, evidence = torch.randn(8, 8, requires_grad=True), torch.randn(100, 8)
if FIXED:
    compiled = torch.jit.script(log_likelihood)
else:
    compiled = torch.jit.trace(log_likelihood, (move, evidence), check_trace=False)
for _ in range(4):
    compiled(move, evidence).backward()
