# Written by python/write_stubs.py; do not edit.
# ruff: noqa
# fmt: off

from steppe._core import (
    abs, add, astype, bitwise_and, bitwise_or, bitwise_xor, ceil, clip, cos, digamma, divide, equal,
    erf, erfinv, exp, expm1, floor, floor_divide, greater, greater_equal, invert, isclose, isfinite,
    isinf, isnan, left_shift, less, less_equal, lgamma, log, log10, log1p, log2, logaddexp,
    logical_and, logical_not, logical_or, logical_xor, maximum, minimum, multiply, nan_to_num,
    negative, not_equal, power, reciprocal, relu, remainder, right_shift, round, rsqrt, sigmoid,
    sign, sin, sqrt, square, subtract, tan, tanh, where
)

__all__ = [
    'abs', 'add', 'astype', 'bitwise_and', 'bitwise_or', 'bitwise_xor', 'ceil', 'clip', 'cos',
    'digamma', 'divide', 'equal', 'erf', 'erfinv', 'exp', 'expm1', 'floor', 'floor_divide',
    'greater', 'greater_equal', 'invert', 'isclose', 'isfinite', 'isinf', 'isnan', 'left_shift',
    'less', 'less_equal', 'lgamma', 'log', 'log10', 'log1p', 'log2', 'logaddexp', 'logical_and',
    'logical_not', 'logical_or', 'logical_xor', 'maximum', 'minimum', 'multiply', 'nan_to_num',
    'negative', 'not_equal', 'power', 'reciprocal', 'relu', 'remainder', 'right_shift', 'round',
    'rsqrt', 'sigmoid', 'sign', 'sin', 'sqrt', 'square', 'subtract', 'tan', 'tanh', 'where'
]
