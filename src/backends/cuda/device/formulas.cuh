// The elementwise primitives of `ir/op.h`, each under its name there with `op_` in front.

#include "ir/float_functions.h"

#define UNARY(name, formula) \
  template <class T>         \
  INLINE T op_##name(T a) {  \
    return (T)(formula);     \
  }
#define BINARY(name, formula)    \
  template <class T>             \
  INLINE T op_##name(T a, T b) { \
    return (T)(formula);         \
  }
#define COMPARISON(name, formula)   \
  template <class T>                \
  INLINE bool op_##name(T a, T b) { \
    return formula;                 \
  }
#define Short INLINE
#define Long OUTLINE
#define MATH(length, name, formula)                            \
  length float op_##name(float x) { return (float)(formula); } \
  OUTLINE double op_##name(double x) { return formula; }

/// The type in which a signed integer wraps.
template <class T>
INLINE T wrapping(T a) {
  return a;
}
INLINE u32 wrapping(i32 a) { return (u32)a; }
INLINE u64 wrapping(i64 a) { return (u64)a; }

template <class T>
constexpr bool kSigned = (T)-1 < (T)0;

UNARY(copy, a)
UNARY(negative, -wrapping(a))
UNARY(abs, a < (T)0 ? op_negative(a) : a)
INLINE float op_abs(float a) { return fabsf(a); }
INLINE double op_abs(double a) { return fabs(a); }
UNARY(sign, a > (T)0 ? (T)1 : (a < (T)0 ? (T)-1 : a))
UNARY(relu, a < (T)0 ? (T)0 : a)
UNARY(invert, ~a)
INLINE bool op_invert(bool a) { return !a; }
MATH(Short, floor, floor(x))
MATH(Short, ceil, ceil(x))
MATH(Short, round, rint(x))
MATH(Short, sqrt, sqrt(x))

INLINE double digamma(double x) {
  constexpr double kPi = 3.141592653589793;
  double sum = 0;
  if (x < 0) {
    const double rest = x - rint(x);
    if (rest == 0) return rest / rest;
    sum = -kPi * cos(kPi * rest) / sin(kPi * rest);
    x = 1 - x;
  }
  for (; x < 16; x += 1) sum -= 1 / x;
  const double z = 1 / (x * x);
  return sum + log(x) - 0.5 / x -
         z * (1.0 / 12 - z * (1.0 / 120 - z * (1.0 / 252 - z * (1.0 / 240 - z / 132))));
}

#define FLOAT_FUNCTION(op, name, doc, value, length, ...) MATH(length, name, value)
STEPPE_FLOAT_FUNCTIONS(FLOAT_FUNCTION)
#undef Short
#undef Long

BINARY(add, wrapping(a) + wrapping(b))
BINARY(subtract, wrapping(a) - wrapping(b))
BINARY(multiply, wrapping(a) * wrapping(b))
BINARY(divide, a / b)
BINARY(maximum, a != a || a > b ? a : b)
BINARY(minimum, a != a || a < b ? a : b)
BINARY(bitwise_and, a& b)
BINARY(bitwise_or, a | b)
BINARY(bitwise_xor, a ^ b)
BINARY(left_shift, (u64)b < 8 * sizeof(T) ? wrapping(a) << b : 0)
BINARY(right_shift, (u64)b < 8 * sizeof(T) ? a >> b : (a < (T)0 ? (T)-1 : (T)0))
COMPARISON(equal, a == b)
COMPARISON(not_equal, a != b)
COMPARISON(less, a < b)
COMPARISON(less_equal, a <= b)

template <class T>
INLINE T op_where(bool condition, T a, T b) {
  return condition ? a : b;
}

template <class T>
OUTLINE T op_remainder(T a, T b) {
  if (b == 0 || (kSigned<T> && b == (T)-1)) return 0;
  const T rest = a % b;
  return rest != 0 && (rest < (T)0) != (b < (T)0) ? rest + b : rest;
}
OUTLINE double op_remainder(double a, double b) {
  const double rest = fmod(a, b);
  if (rest == 0) return copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
INLINE float op_remainder(float a, float b) { return (float)op_remainder((double)a, (double)b); }

template <class T>
OUTLINE T op_floor_divide(T a, T b) {
  if (b == 0) return 0;
  if (kSigned<T> && b == (T)-1) return op_negative(a);
  return a / b - (a % b != 0 && (a < (T)0) != (b < (T)0) ? 1 : 0);
}
OUTLINE double op_floor_divide(double a, double b) {
  if (b == 0) return a / b;
  const double rest = fmod(a, b);
  const double whole = round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return whole == 0 ? copysign(0.0, a / b) : whole;
}
INLINE float op_floor_divide(float a, float b) {
  return (float)op_floor_divide((double)a, (double)b);
}

template <class T>
OUTLINE T op_power(T base, T exponent) {
  if (exponent < (T)0 && base != 1 && base != (T)-1) return 0;
  u64 result = 1;
  u64 square = (u64)base;
  for (u64 bits = (u64)exponent; bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return (T)result;
}
OUTLINE float op_power(float a, float b) { return powf(a, b); }
OUTLINE double op_power(double a, double b) { return pow(a, b); }

INLINE i64 op_threefry(i64 key, i64 counter) {
  const u32 high = (u32)((u64)key >> 32);
  const u32 k[3] = {high, (u32)key, high ^ (u32)key ^ 0x1BD11BDAu};
  const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  u32 x0 = (u32)((u64)counter >> 32) + k[0];
  u32 x1 = (u32)counter + k[1];
#pragma unroll
  for (int round = 0; round < 20; ++round) {
    x0 += x1;
    x1 = rotate_left(x1, rotations[round % 8]) ^ x0;
    if (round % 4 == 3) {
      const int injection = round / 4 + 1;
      x0 += k[injection % 3];
      x1 += k[(injection + 1) % 3] + injection;
    }
  }
  return (i64)((u64)x0 << 32 | x1);
}

/// A float as an integer from `lowest` to `highest`. NaN gives 0.
template <class To, class From>
INLINE To saturate(From a, To lowest, To highest) {
  if (a != a) return 0;
  return a <= (From)lowest ? lowest : (a >= (From)highest ? highest : (To)a);
}
