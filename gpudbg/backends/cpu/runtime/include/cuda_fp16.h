#pragma once

#define _ONE __half
#define _TWO __half2
#define _RAW __half_raw
#define _FRACTION 10
#define _NAMED(before, after) before##half##after
#include "gpudbg_cpu/narrow.h"

typedef __half half;
typedef __half2 half2;
inline __half2 __half2half2(__half a) { return {a, a}; }
