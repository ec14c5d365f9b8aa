// What CUDA adds to <math.h>. The fast intrinsics are as exact as the functions that they stand for.
#pragma once

// The C library declares these names for its own use, and does not export them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
// Newer C libraries have some of these, and older ones do not.
#define rsqrtf gpudbg_cpu_rsqrtf
#define rsqrt gpudbg_cpu_rsqrt
#define sinpif gpudbg_cpu_sinpif
#define cospif gpudbg_cpu_cospif

inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
template <class T> auto rsqrt(T x) { return 1 / sqrt(x); }
inline float sinpif(float x) { return sin(M_PI * remainder(x, 2.0)); }
inline float cospif(float x) { return cos(M_PI * remainder(x, 2.0)); }
inline float rcbrtf(float x) { return 1 / cbrt(double(x)); }
inline float normcdff(float x) { return erfc(-x * M_SQRT1_2) / 2; }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define GPUDBG_CPU_ROUNDED(prefix, T)                 \
  inline T prefix##add_rn(T a, T b) { return a + b; } \
  inline T prefix##sub_rn(T a, T b) { return a - b; } \
  inline T prefix##mul_rn(T a, T b) { return a * b; } \
  inline T prefix##div_rn(T a, T b) { return a / b; } \
  inline T prefix##rcp_rn(T x) { return 1 / x; }      \
  inline T prefix##sqrt_rn(T x) { return sqrt(x); }
GPUDBG_CPU_ROUNDED(__f, float)
GPUDBG_CPU_ROUNDED(__d, double)
#undef GPUDBG_CPU_ROUNDED

// Plain overloads, as CUDA's are, so that they win over std::min after `using namespace std`.
#define GPUDBG_CPU_EXTREMES(A, B, T)                                     \
  inline T min(A a, B b) { return (T)a < (T)b || b != b ? (T)a : (T)b; } \
  inline T max(A a, B b) { return (T)a > (T)b || b != b ? (T)a : (T)b; }
#define GPUDBG_CPU_PAIR(Narrow, Wide)         \
  GPUDBG_CPU_EXTREMES(Narrow, Narrow, Narrow) \
  GPUDBG_CPU_EXTREMES(Narrow, Wide, Wide)     \
  GPUDBG_CPU_EXTREMES(Wide, Narrow, Wide)     \
  GPUDBG_CPU_EXTREMES(Wide, Wide, Wide)
GPUDBG_CPU_PAIR(int, unsigned)
GPUDBG_CPU_PAIR(long, unsigned long)
GPUDBG_CPU_PAIR(long long, unsigned long long)
GPUDBG_CPU_PAIR(float, double)
#undef GPUDBG_CPU_PAIR
#undef GPUDBG_CPU_EXTREMES
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }

// Conversions to integers saturate, and NaN gives 0.
#define GPUDBG_CPU_TO_INTEGER(name, rounding, T, lowest, highest) \
  inline T name(double x) { return x != x ? 0 : x <= lowest ? lowest : x >= highest ? highest : (T)rounding(x); }
#define GPUDBG_CPU_TO_INTEGERS(name, ...)              \
  GPUDBG_CPU_TO_INTEGER(name##_rn, rint, __VA_ARGS__)  \
  GPUDBG_CPU_TO_INTEGER(name##_rz, trunc, __VA_ARGS__) \
  GPUDBG_CPU_TO_INTEGER(name##_rd, floor, __VA_ARGS__) \
  GPUDBG_CPU_TO_INTEGER(name##_ru, ceil, __VA_ARGS__)
GPUDBG_CPU_TO_INTEGERS(__float2int, int, INT_MIN, INT_MAX)
GPUDBG_CPU_TO_INTEGERS(__float2uint, unsigned, 0, UINT_MAX)
GPUDBG_CPU_TO_INTEGERS(__float2ll, long long, LLONG_MIN, LLONG_MAX)
GPUDBG_CPU_TO_INTEGERS(__double2int, int, INT_MIN, INT_MAX)
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __double2float_rn(double x) { return x; }
inline double __int2double_rn(int x) { return x; }

#define GPUDBG_CPU_SAME_BITS(name, From, To) \
  inline To name(From from) {                \
    To to;                                   \
    __builtin_memcpy(&to, &from, sizeof to); \
    return to;                               \
  }
GPUDBG_CPU_SAME_BITS(__float_as_int, float, int)
GPUDBG_CPU_SAME_BITS(__float_as_uint, float, unsigned)
GPUDBG_CPU_SAME_BITS(__int_as_float, int, float)
GPUDBG_CPU_SAME_BITS(__uint_as_float, unsigned, float)
GPUDBG_CPU_SAME_BITS(__double_as_longlong, double, long long)
GPUDBG_CPU_SAME_BITS(__longlong_as_double, long long, double)
#undef GPUDBG_CPU_SAME_BITS

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) << by % 32 >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) >> by % 32;
}

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned picked = 0;
  for (int i = 0; i < 4; i++) picked |= ((uint64_t(high) << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  return picked;
}
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * uint8_t(b >> shift);
  return sum;
}

#define GPUDBG_CPU_BY_BYTES(name, result)                                       \
  inline unsigned name(unsigned left, unsigned right) {                         \
    unsigned packed = 0;                                                        \
    for (int shift = 0; shift < 32; shift += 8) {                               \
      const int a = int8_t(left >> shift), b = int8_t(right >> shift);          \
      packed |= unsigned(uint8_t(result)) << shift;                             \
    }                                                                           \
    return packed;                                                              \
  }
GPUDBG_CPU_BY_BYTES(__vadd4, a + b)
GPUDBG_CPU_BY_BYTES(__vsub4, a - b)
GPUDBG_CPU_BY_BYTES(__vaddss4, min(max(a + b, -128), 127))
GPUDBG_CPU_BY_BYTES(__vsubss4, min(max(a - b, -128), 127))
#undef GPUDBG_CPU_BY_BYTES
inline unsigned __sad(int a, int b, unsigned sum) { return sum + (max(a, b) - min(a, b)); }

inline long long clock64() { return clock(); }
