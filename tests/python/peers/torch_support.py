"""Holds compiled PyTorch code against the same code run eagerly."""

import copy

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import steppe.torch


def tensors_of(result):
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def outcome(function, args, kwargs):
    """The results, the gradients of a fixed random sum of them, and the state afterwards."""
    args, kwargs = copy.deepcopy((args, kwargs))
    is_module = isinstance(function, torch.nn.Module)
    given = tensors_of((args, kwargs))
    leaves = [x for x in [*given, *(function.parameters() if is_module else ())] if x.requires_grad]
    results = tensors_of(function(*args, **kwargs))
    generator = torch.Generator().manual_seed(0)
    tracked = [y for y in results if y.requires_grad]
    seeds = [torch.randn(y.shape, generator=generator).to(y) for y in tracked]
    grads = torch.autograd.grad(tracked, leaves, seeds, allow_unused=True) if tracked else ()
    buffers = list(function.buffers()) if is_module else []
    return results, [y.requires_grad for y in results], grads, given, buffers


def assert_same(compiled, eager, *args, tolerance=1e-5, **kwargs):
    ours, theirs = outcome(compiled, args, kwargs), outcome(eager, args, kwargs)
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)


def check(function, *args, strict=True, tolerance=1e-5, **kwargs):
    """Compiles a function, or a copy of a module, and compares one call."""
    compiled = steppe.torch.jit(copy.deepcopy(function), strict=strict)
    assert_same(compiled, function, *args, tolerance=tolerance, **kwargs)
    return compiled


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 3))


def rand(*shape, **options):
    return torch.randn(shape, **options).requires_grad_()
