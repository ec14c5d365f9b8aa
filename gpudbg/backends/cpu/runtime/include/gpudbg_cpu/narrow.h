// A 16-bit float and its pair. Included once for half and once for bfloat16, with these macros set:
//   _ONE, _TWO, _RAW        the structs' names
//   _FRACTION               the bits after the point
//   _NAMED(before, after)   an intrinsic's name
#include <type_traits>

#ifndef GPUDBG_CPU_NARROW
#define GPUDBG_CPU_NARROW
namespace gpudbg_cpu {

unsigned short narrow(double value, int fraction_bits);

inline float widen(unsigned short bits, int fraction_bits) {
  if (fraction_bits == 7) return __uint_as_float(unsigned(bits) << 16);
  const unsigned sign = (bits & 0x8000u) << 16, magnitude = (bits & 0x7FFFu) << 13;
  if (magnitude >= 0x7C00 << 13) return __uint_as_float(sign | magnitude | 0x7F800000);
  // The product corrects the exponent's bias, for subnormals too.
  return __uint_as_float(sign | magnitude) * 0x1p112f;
}

}  // namespace gpudbg_cpu
#endif

struct _RAW {
  unsigned short x;
};

struct _ONE {
  unsigned short __x;

  _ONE() = default;
  constexpr _ONE(_RAW raw) : __x(raw.x) {}
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  _ONE(Number value) : __x(gpudbg_cpu::narrow(value, _FRACTION)) {}
  template <class = void> _ONE(const volatile _ONE& other) : __x(other.__x) {}
  template <class = void> void operator=(const _ONE& other) volatile { __x = other.__x; }
  operator float() const volatile { return gpudbg_cpu::widen(__x, _FRACTION); }
  operator _RAW() const { return {__x}; }
};

struct alignas(4) _TWO {
  _ONE x, y;

  _TWO() = default;
  constexpr _TWO(const _ONE& x, const _ONE& y) : x(x), y(y) {}
};

// The operator is for two narrow operands. With any other number, and in comparisons, they convert to float.
#define GPUDBG_CPU_ARITHMETIC(sign, name)                                         \
  template <class T, std::enable_if_t<std::is_same_v<T, _ONE>, int> = 0>           \
  _ONE operator sign(T a, T b) { return float(a) sign float(b); }                  \
  inline _TWO operator sign(_TWO a, _TWO b) { return {a.x sign b.x, a.y sign b.y}; } \
  inline _ONE& operator sign##=(_ONE& a, _ONE b) { return a = a sign b; }            \
  inline _TWO& operator sign##=(_TWO& a, _TWO b) { return a = a sign b; }            \
  inline _ONE name(_ONE a, _ONE b) { return a sign b; }                              \
  inline _ONE name##_rn(_ONE a, _ONE b) { return a sign b; }                         \
  inline _TWO name##2(_TWO a, _TWO b) { return a sign b; }
GPUDBG_CPU_ARITHMETIC(+, __hadd)
GPUDBG_CPU_ARITHMETIC(-, __hsub)
GPUDBG_CPU_ARITHMETIC(*, __hmul)
GPUDBG_CPU_ARITHMETIC(/, __hdiv)
#undef GPUDBG_CPU_ARITHMETIC
inline _TWO __h2div(_TWO a, _TWO b) { return a / b; }
inline _ONE operator-(_ONE a) { return -float(a); }
inline _TWO operator-(_TWO a) { return {-a.x, -a.y}; }
inline bool operator==(_TWO a, _TWO b) { return a.x == b.x && a.y == b.y; }
inline _ONE __hfma(_ONE a, _ONE b, _ONE c) { return double(a) * double(b) + double(c); }
inline _TWO __hfma2(_TWO a, _TWO b, _TWO c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; }
inline _ONE __hmax(_ONE a, _ONE b) { return fmaxf(a, b); }
inline _ONE __hmin(_ONE a, _ONE b) { return fminf(a, b); }
inline _TWO __hmax2(_TWO a, _TWO b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }
inline _TWO __hmin2(_TWO a, _TWO b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }
inline bool __hisnan(_ONE a) { return a != a; }
inline int __hisinf(_ONE a) { return __builtin_isinf_sign(float(a)); }

#define GPUDBG_CPU_COMPARISON(sign, name)             \
  inline bool name(_ONE a, _ONE b) { return a sign b; } \
  inline _TWO name##2(_TWO a, _TWO b) { return {a.x sign b.x, a.y sign b.y}; }
GPUDBG_CPU_COMPARISON(==, __heq)
GPUDBG_CPU_COMPARISON(!=, __hneu)
GPUDBG_CPU_COMPARISON(<, __hlt)
GPUDBG_CPU_COMPARISON(<=, __hle)
GPUDBG_CPU_COMPARISON(>, __hgt)
GPUDBG_CPU_COMPARISON(>=, __hge)
#undef GPUDBG_CPU_COMPARISON
inline bool __hne(_ONE a, _ONE b) { return a < b || a > b; }

#define GPUDBG_CPU_FUNCTION(one, two, result)                  \
  inline _ONE one(_ONE a) { const double x = a; return result; } \
  inline _TWO two(_TWO a) { return {one(a.x), one(a.y)}; }
GPUDBG_CPU_FUNCTION(__hneg, __hneg2, -x)
GPUDBG_CPU_FUNCTION(__habs, __habs2, fabs(x))
GPUDBG_CPU_FUNCTION(hrcp, h2rcp, 1 / x)
GPUDBG_CPU_FUNCTION(hrsqrt, h2rsqrt, 1 / sqrt(x))
GPUDBG_CPU_FUNCTION(hsqrt, h2sqrt, sqrt(x))
GPUDBG_CPU_FUNCTION(hexp, h2exp, exp(x))
GPUDBG_CPU_FUNCTION(hexp2, h2exp2, exp2(x))
GPUDBG_CPU_FUNCTION(hlog, h2log, log(x))
GPUDBG_CPU_FUNCTION(hlog2, h2log2, log2(x))
GPUDBG_CPU_FUNCTION(hsin, h2sin, sin(x))
GPUDBG_CPU_FUNCTION(hcos, h2cos, cos(x))
GPUDBG_CPU_FUNCTION(htanh, h2tanh, tanh(x))
GPUDBG_CPU_FUNCTION(hfloor, h2floor, floor(x))
GPUDBG_CPU_FUNCTION(hceil, h2ceil, ceil(x))
GPUDBG_CPU_FUNCTION(htrunc, h2trunc, trunc(x))
GPUDBG_CPU_FUNCTION(hrint, h2rint, rint(x))
#undef GPUDBG_CPU_FUNCTION

inline _ONE _NAMED(__float2, )(float x) { return x; }
inline _ONE _NAMED(__float2, _rn)(float x) { return x; }
inline _ONE _NAMED(__double2, )(double x) { return x; }
inline _ONE _NAMED(__int2, _rn)(int x) { return x; }
inline _ONE _NAMED(__uint2, _rn)(unsigned x) { return x; }
inline _ONE _NAMED(__short2, _rn)(short x) { return x; }
inline _ONE _NAMED(__ushort2, _rn)(unsigned short x) { return x; }
inline _ONE _NAMED(__float2, _rz)(float x) {
  _ONE nearest = x;
  nearest.__x -= fabsf(nearest) > fabsf(x);
  return nearest;
}
inline float _NAMED(__, 2float)(_ONE a) { return a; }
inline int _NAMED(__, 2int_rn)(_ONE a) { return __float2int_rn(a); }
inline int _NAMED(__, 2int_rz)(_ONE a) { return __float2int_rz(a); }
inline _ONE _NAMED(__ushort_as_, )(unsigned short bits) { return _RAW{bits}; }
inline _ONE _NAMED(__short_as_, )(short bits) { return _RAW{(unsigned short)bits}; }
inline unsigned short _NAMED(__, _as_ushort)(_ONE a) { return a.__x; }
inline short _NAMED(__, _as_short)(_ONE a) { return a.__x; }

inline _TWO _NAMED(make_, 2)(_ONE x, _ONE y) { return {x, y}; }
inline _TWO _NAMED(__halves2, 2)(_ONE x, _ONE y) { return {x, y}; }
inline _TWO _NAMED(__floats2, 2_rn)(float x, float y) { return {x, y}; }
inline _TWO _NAMED(__float2, 2_rn)(float x) { return {x, x}; }
inline _TWO _NAMED(__float22, 2_rn)(float2 pair) { return {pair.x, pair.y}; }
inline _TWO _NAMED(__low2, 2)(_TWO a) { return {a.x, a.x}; }
inline _TWO _NAMED(__high2, 2)(_TWO a) { return {a.y, a.y}; }
inline _TWO _NAMED(__lows2, 2)(_TWO a, _TWO b) { return {a.x, b.x}; }
inline _TWO _NAMED(__highs2, 2)(_TWO a, _TWO b) { return {a.y, b.y}; }
inline _TWO __lowhigh2highlow(_TWO a) { return {a.y, a.x}; }
inline float2 _NAMED(__, 22float2)(_TWO a) { return {a.x, a.y}; }
inline _ONE _NAMED(__low2, )(_TWO a) { return a.x; }
inline _ONE _NAMED(__high2, )(_TWO a) { return a.y; }
inline float __low2float(_TWO a) { return a.x; }
inline float __high2float(_TWO a) { return a.y; }

#undef _ONE
#undef _TWO
#undef _RAW
#undef _FRACTION
#undef _NAMED
