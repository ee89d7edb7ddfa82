"""Long loops, and recurrent layers that differ a little from the usual one."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import numpy as np

import compile_time
import steppe as sp
import steppe.nn.functional as F
from cliffs.twins import INDEPENDENT, compare, normal, ratio_line
from report import Case, Line, Target, duration
from steppe import nn, prob
from timing import take_turns, time_in_turn
from with_steppe import Reviews, State, cell, first_state, map_step
from worker import in_fresh_process
from workloads import BATCH, DROPOUT, EMBEDDING, LENGTH, STATE


def unrolled_cell() -> Iterator[Line]:
    """A recurrent cell in a Python loop is compiled with its gradient, for more and more steps."""

    def seconds_a_step(steps: int) -> float:
        run = in_fresh_process(compile_time.first_call, compile_time.recurrent, steps)
        return run.compile_seconds / steps

    lengths = [100, 1000, 10_000]
    short, *longer = take_turns([partial(seconds_a_step, steps) for steps in lengths])
    for steps, times in zip(lengths[1:], longer):
        yield ratio_line(f"compiling a step of {steps:,} or of 100", times, short, INDEPENDENT)


def scalar_scan() -> Iterator[Line]:
    """The gradient of a 10,000-step scan whose body is 30 scalar operations."""
    steps, rounds, operations_a_round = 10_000, 6, 5

    def loss(rate: sp.Array, xs: sp.Array) -> sp.Array:
        def body(state: sp.Array, x: sp.Array) -> tuple[sp.Array, None]:
            for _ in range(rounds):
                state = sp.tanh(rate * state + x) - 0.5 * state
            return state, None

        last: sp.Array = sp.scan(body, sp.zeros(()), xs)[0]
        return last

    gradient = partial(sp.jit(sp.grad(loss)), sp.asarray(0.9, sp.float32), normal(steps))
    [times] = time_in_turn(gradient)
    # Each operation runs, and so does its derivative, which is counted as one more.
    each = median(times) / (2 * steps * rounds * operations_a_round)
    detail = f"{duration(median(times))} a call"
    yield Line(
        "an operation of a scalar scan's gradient", each * 1e9, "ns", Target("<", 20), detail
    )


def fading_lstm() -> Iterator[Line]:
    """The gradient of an LSTM fades through the denormals, or comes anew on every step."""
    lstm, x = nn.LSTM(EMBEDDING, STATE), normal(LENGTH, BATCH // 4, EMBEDDING)
    gradient = sp.jit(sp.grad(lambda weight: (lstm(x)[0] * weight).sum(), wrt=lstm))
    steady = sp.ones((LENGTH, 1, 1))
    fading = sp.zeros_like(steady).at[-1].set(1)
    program, twin = (partial(gradient, weight) for weight in (fading, steady))
    yield compare("LSTM gradient that fades over 500 steps", program, twin, 1.1)


def recurrent_dropout() -> Iterator[Line]:
    """An LSTM drops part of its recurrent state: the same part on each step, or a new one."""

    def read(fresh: bool, lstm: nn.LSTM, x: sp.Array) -> sp.Array:
        state = first_state(x)
        mask = F.dropout(sp.ones_like(state[0]), DROPOUT)

        def body(state: State, x: sp.Array) -> tuple[State, None]:
            h, memory = state
            return cell(lstm, (F.dropout(h, DROPOUT) if fresh else h * mask, memory), x), None

        last: State = sp.scan(body, state, x.swapaxes(0, 1))[0]
        return last[0]

    plain = Reviews()
    for name, fresh in [("one mask", False), ("a mask a step", True)]:
        yield compare(f"recurrent dropout, {name}", Reviews(partial(read, fresh)), plain, 1.2)


def true_lengths() -> Iterator[Line]:
    """An LSTM is given each sequence's length, or takes the padding for data."""

    def read(lengths: sp.Array, lstm: nn.LSTM, x: sp.Array) -> sp.Array:
        h: sp.Array = lstm(x, lengths=lengths)[1][0]
        return h[-1]

    padded = Reviews()
    for least in (1, LENGTH * 3 // 4):
        lengths = sp.asarray(np.random.default_rng(0).integers(least, LENGTH + 1, BATCH))
        name = f"LSTM with lengths of {least} to {LENGTH}, or padded"
        yield compare(name, Reviews(partial(read, lengths)), padded, 1)


def small_batches() -> Iterator[Line]:
    """An LSTM's gradient on a few rows, against its forward pass, which is a third of the work."""
    for batch, width in [(1, 128), (4, 256), (16, 768)]:
        lstm, x = nn.LSTM(width // 2, width), normal(100, batch, width // 2)

        def loss(x: sp.Array, lstm: nn.LSTM = lstm) -> sp.Array:
            total: sp.Array = lstm(x)[0].sum()
            return total

        program, twin = (partial(sp.jit(f), x) for f in (sp.grad(loss, wrt=lstm), loss))
        yield compare(f"LSTM of {width} at batch {batch}, gradient or forward", program, twin, 3.5)


def enumerated_chain() -> Iterator[Line]:
    """A 3-state HMM over 2,000 symbols is enumerated, or summed by hand under `scan`."""

    def tables() -> tuple[sp.Array, sp.Array]:
        move = prob.sample("move", prob.Dirichlet(sp.ones((3, 3))).to_event(1))
        return move, prob.sample("emit", prob.Dirichlet(sp.ones((3, 10))).to_event(1))

    def in_a_loop(symbols: sp.Array) -> None:
        move, emit = tables()
        state: sp.Array | int = 0
        for t in prob.markov(range(len(symbols))):
            state = prob.sample(f"x{t}", prob.Categorical(move[state]), enumerate=True)
            prob.sample(f"y{t}", prob.Categorical(emit[state]), obs=symbols[t])

    def in_a_scan(symbols: sp.Array) -> None:
        move, emit = tables()

        def step(state: sp.Array, symbol: sp.Array) -> tuple[sp.Array, None]:
            state = prob.sample("x", prob.Categorical(move[state]), enumerate=True)
            prob.sample("y", prob.Categorical(emit[state]), obs=symbol)
            return state, None

        sp.scan(step, 0, symbols)

    def by_hand(symbols: sp.Array) -> None:
        move, emit = map(sp.log, tables())
        seen = emit.T[symbols]

        def step(alpha: sp.Array, now: sp.Array) -> tuple[sp.Array, None]:
            return sp.logsumexp(alpha[:, None] + move, 0) + now, None

        prob.factor("y", sp.logsumexp(sp.scan(step, move[0] + seen[0], seen[1:])[0]))

    symbols = sp.asarray(np.random.default_rng(0).integers(10, size=2000))
    for name, model in [("a loop", in_a_loop), ("a scan", in_a_scan)]:
        title = f"HMM enumerated in {name}, or summed by hand"
        yield compare(title, map_step(model, symbols), map_step(by_hand, symbols), 2)


CASES: list[Case] = [
    unrolled_cell,
    scalar_scan,
    fading_lstm,
    recurrent_dropout,
    true_lengths,
    small_batches,
    enumerated_chain,
]
