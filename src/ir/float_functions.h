#pragma once

// The primitives that are a transcendental function of one float. A row makes the Op, the builder,
// the derivative, the Python function, and the kernels of the GPU and of the reference backend.
//
// X(enumerator, name, docstring,
//   value:      of `x`, in what both <cmath> and CUDA have;
//   length:     Short if a GPU should inline it for float32, and otherwise Long;
//   reads:      which of the arrays `x` and `y = f(x)` the derivative needs kept;
//   derivative: of that array and of `g`, the cotangent of `y`)
// clang-format off
#define STEPPE_FLOAT_FUNCTIONS(X)                                                      \
  X(Exp, exp, "e to the power `x`.",                                                   \
    exp(x), Short, y, g * y)                                                           \
  X(Expm1, expm1, "`exp(x) - 1`, accurate near 0.",                                    \
    expm1(x), Short, x, g * exp(x))                                                    \
  X(Log, log, "The natural logarithm.",                                                \
    log(x), Short, x, g / x)                                                           \
  X(Log1p, log1p, "`log(1 + x)`, accurate near 0.",                                    \
    log1p(x), Short, x, g / (1 + x))                                                   \
  X(Tanh, tanh, "The hyperbolic tangent.",                                             \
    tanh(x), Short, y, g * (1 - square(y)))                                            \
  X(Sigmoid, sigmoid, "`1 / (1 + exp(-x))` without overflow.",                         \
    1 / (1 + exp(-x)), Short, y, g * (y * (1 - y)))                                    \
  /* Beyond 30 the slope is 0 in every type, and the square could overflow. */         \
  X(Erf, erf, "The error function.",                                                   \
    erf(x), Short, x, g * (2 * inv_sqrtpi) * exp(-square(clip(x, -30, 30))))           \
  X(Erfinv, erfinv, "The inverse of `erf`: infinite at -1 and 1, and NaN beyond.",     \
    erfinv(x), Long, y, g * (0.5 / inv_sqrtpi) * exp(square(y)))                       \
  X(Lgamma, lgamma, "The logarithm of the magnitude of the gamma function.",           \
    lgamma(x), Long, x, g * digamma(x))                                                \
  X(Digamma, digamma, "The derivative of `lgamma`.",                                   \
    digamma(x), Long, x, g * trigamma(x))                                              \
  X(Sin, sin, "The sine of an angle in radians.",                                      \
    sin(x), Long, x, g * cos(x))                                                       \
  X(Cos, cos, "The cosine of an angle in radians.",                                    \
    cos(x), Long, x, -g * sin(x))
// clang-format on
