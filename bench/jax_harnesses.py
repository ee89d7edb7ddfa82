"""Runs JAX's own examples of its primitives through `steppe.jax.jit`.

Usage: jax_harnesses.py [--dtypes float32,int32,bool] [GROUP ...]
Each example runs as it is, and then under `vmap` at a batch size that was not traced. Needs JAX and
absl-py. Exits with 1 if an example compiles and differs from `jax.jit`; docs/performance.md lists
those that are known to.
"""

import argparse
import collections
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.internal_test_util.test_harnesses import all_harnesses

import steppe.jax

TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
QUICKLY = {"xla_backend_optimization_level": 0}


def judge(function: Callable[..., Any], calls: Sequence[Sequence[Any]]) -> str:
    """Compares the last call: "same", "skipped", or what went wrong."""
    varying = dict.fromkeys(range(len(calls[0])), 0) if len(calls) > 1 else {}
    ours = steppe.jax.jit(function, varying_axes=varying, strict=True)
    try:
        jax.eval_shape(function, *calls[-1])
    except Exception:
        return "skipped"
    try:
        found = [ours(*arguments) for arguments in calls][-1]
        expected = jax.jit(function, compiler_options=QUICKLY)(*calls[-1])
        for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            assert a.aval == b.aval, f"{a.aval} is not {b.aval}"
            if jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key):
                a, b = jax.random.key_data(a), jax.random.key_data(b)
            tolerance = TOLERANCES.get(b.dtype.name, 0)
            a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
            # A sum's error is relative to its terms, for which the typical result stands.
            scale = np.median(np.append(abs(b[np.isfinite(b)]), 1))
            np.testing.assert_allclose(a, b, tolerance, tolerance * scale)
    except steppe.jax.FallbackError as error:
        return f"fell back: {str(error).split(': ', 1)[1].partition(';')[0]}"
    except Exception as error:
        return f"WRONG: {' '.join(str(error).split())[:300]}"
    return "same"


def judge_both(harness: Any) -> list[str]:
    rng = np.random.RandomState(0)
    verdicts = [judge(harness.dyn_fun, [harness.dyn_args_maker(rng)])]
    examples = [harness.dyn_args_maker(rng) for _ in range(3)]
    if verdicts == ["same"] and jax.tree.leaves(examples):
        batches = [jax.tree.map(lambda *x: np.stack(x), *examples[:size]) for size in (2, 3)]
        verdicts.append(judge(jax.vmap(harness.dyn_fun), batches))
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*")
    parser.add_argument("--dtypes", default="float32,int32,bool")
    options = parser.parse_args()
    dtypes = [jax.numpy.dtype(name) for name in options.dtypes.split(",")]
    warnings.simplefilter("ignore")
    counts = collections.Counter[str]()
    reasons = collections.Counter[str]()
    for harness in all_harnesses:
        is_chosen = harness.group_name in (options.groups or [harness.group_name])
        if not (is_chosen and harness.dtype in dtypes and harness.filter("cpu")):
            continue
        for form, verdict in zip(["plain", "vmap"], judge_both(harness)):
            kind, _, reason = verdict.partition(": ")
            counts[f"{form}, {kind}"] += 1
            if kind == "WRONG":
                print(f"{harness.fullname}, {form}: {reason}", flush=True)
            elif reason:
                reasons[reason[:120]] += 1
    for name, count in [*reasons.most_common(), *sorted(counts.items())]:
        print(f"{count:5} {name}")
    sys.exit(any("WRONG" in name for name in counts))


if __name__ == "__main__":
    main()
