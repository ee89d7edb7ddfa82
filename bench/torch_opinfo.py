"""Runs PyTorch's own operator samples through `steppe.torch.jit`, values and gradients.

Usage: torch_opinfo.py [--samples N] [--dtypes float32,int64] [NAME ...]
Needs PyTorch and expecttest. Each entry's methods, operators, aliases and forms that work in place
run too. Exits with 1 if a sample compiles and differs from PyTorch.
"""

import argparse
import collections
import functools
import itertools
import math
import sys
import warnings
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import steppe.torch
from steppe.torch._table import TABLE
from steppe.torch._tracer import Tracer

TOLERANCES = {torch.float64: 1e-7, torch.bfloat16: 3e-2, torch.float16: 5e-3}
UNINITIALISED = ("empty", "empty_like", "new_empty")


def run(function: Any, sample: Any, widen: bool = False) -> tuple[list[Any], list[Any]]:
    """The results, and the gradients of a fixed random sum of them."""

    def fresh(x: Any) -> Any:
        dtype = torch.float64 if widen and x.is_floating_point() else x.dtype
        return x.detach().to(dtype, copy=True).requires_grad_(x.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, fresh, ((sample.input, *sample.args), sample.kwargs))
    leaves = [x for x in tree_leaves((args, kwargs)) if getattr(x, "requires_grad", False)]
    results = tree_leaves(function(*args, **kwargs))
    tracked = [y for y in results if getattr(y, "requires_grad", False)]
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in tracked]
    grads = (
        torch.autograd.grad(tracked, leaves, seeds, allow_unused=True)
        if tracked
        else [None] * len(leaves)
    )
    return results, [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, grads)]


def copying(op: Any) -> Any:
    """A function that returns a view of its argument would fall back."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return tree_map_only(torch.Tensor, torch.clone, op(*args, **kwargs))

    return function


def on_a_copy(op: Any) -> Any:
    def function(x: Any, *args: Any, **kwargs: Any) -> Any:
        op(x := x.clone(), *args, **kwargs)
        return x

    return function


def other_spellings(op: Any) -> list[Any]:
    plain = [op.method_variant, op.operator_variant]
    in_place = [op.inplace_variant, op.inplace_operator_variant]
    for alias in op.aliases:
        plain += [alias.op, alias.method_variant]
        in_place.append(alias.inplace_variant)
    return [*filter(None, plain), *map(on_a_copy, filter(None, in_place))]


def watch_rules() -> set[Any]:
    """Gains each rule of the table that accepts its arguments."""
    used, apply = set[Any](), Tracer.apply

    def noting(self: Tracer, entry: Any, args: Any, kwargs: Any) -> Any:
        result = apply(self, entry, args, kwargs)
        used.add(entry.rule)
        return result

    Tracer.apply = noting  # type: ignore[method-assign]
    return used


def judge(op: Any, function: Any, sample: Any, dtype: Any) -> str:
    """One of "same", "random" and "skipped", or what went wrong."""
    before = torch.get_rng_state()
    try:
        expected = run(function, sample)
    except Exception:
        return "skipped"
    is_random = not torch.equal(before, torch.get_rng_state()) or op.name in UNINITIALISED
    tolerance = TOLERANCES.get(dtype, 1e-4)
    try:
        found = run(steppe.torch.jit(copying(function), strict=True), sample)
        if is_random:
            for ours, theirs in zip(found[0], expected[0], strict=True):
                assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            return "random"
        if op.name == "topk" and not dtype.is_floating_point:
            # The order of ties is unspecified.
            found, expected = found[0][0], expected[0][0]
        compare = functools.partial(
            torch.testing.assert_close, found, rtol=tolerance, atol=tolerance, equal_nan=True
        )
        try:
            compare(expected)
        except AssertionError:
            # The rounding error may be PyTorch's.
            compare(expected, rtol=0, atol=math.inf)
            compare(run(function, sample, widen=True), check_dtype=False)
    except steppe.torch.FallbackError as error:
        return f"fell back: {str(error).split(': ', 1)[1]}"
    except Exception as error:
        return f"WRONG: {' '.join(str(error).split())[:230]} in {sample.summary()[:230]}"
    return "same"


def spread(samples: list[Any], count: int) -> list[Any]:
    return (
        samples
        if len(samples) <= count
        else [samples[i * len(samples) // count] for i in range(count)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=8, help="for each entry and type")
    parser.add_argument("--dtypes", default="float32,int64")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # Seeding cannot be traced, and draws are compared by shape and type alone.
    torch.testing._internal.common_methods_invocations.wrapper_set_seed = lambda f, *a, **k: f(
        *a, **k
    )
    entries, samples, spellings = (collections.Counter[str]() for _ in range(3))
    used = watch_rules()
    for op in op_db:
        if options.names and op.name not in options.names:
            continue
        verdicts = []
        for dtype in (getattr(torch, name) for name in options.dtypes.split(",")):
            if not op.supports_dtype(dtype, "cpu"):
                continue
            tracks = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
            given = list(op.sample_inputs("cpu", dtype, requires_grad=tracks, set_seed=False))
            for sample in spread(given, options.samples):
                verdicts.append(judge(op, op.op, sample, dtype))
                if "not in the table" in verdicts[-1]:
                    break
            else:
                for function, sample in itertools.product(other_spellings(op), spread(given, 2)):
                    verdict = judge(op, function, sample, dtype)
                    spellings[verdict.split(":")[0]] += 1
                    if verdict.startswith("WRONG"):
                        verdicts.append(verdict)
        kinds = collections.Counter(verdict.split(":")[0] for verdict in verdicts)
        if not kinds["WRONG"] and not kinds["same"] and not kinds["random"]:
            entries["not compiled"] += 1
            if verdicts and "not in the table" not in verdicts[-1]:
                print(f"{op.full_name}: none compiled; {verdicts[-1][:160]}")
            continue
        samples += kinds
        entries["wrong" if kinds["WRONG"] else "partly" if kinds["fell back"] else "wholly"] += 1
        notes = sorted({verdict for verdict in verdicts if ":" in verdict})
        for note in notes[:2]:
            print(f"{op.full_name}: {dict(kinds)} {note}", flush=True)
    print(f"entries: {dict(entries)}\nsamples of those that compile: {dict(samples)}")
    print(f"samples in other spellings: {dict(spellings)}")
    unused = {entry.rule: entry.name for entry in TABLE.values() if entry.rule not in used}
    print(f"rules that no sample reaches, beside {len(used)}: {' '.join(sorted(unused.values()))}")
    sys.exit(entries["wrong"] > 0)


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
