#pragma once

#define _ONE __nv_bfloat16
#define _TWO __nv_bfloat162
#define _RAW __nv_bfloat16_raw
#define _FRACTION 7
#define _NAMED(before, after) before##bfloat16##after
#include "gpudbg_cpu/narrow.h"

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 a) { return {a, a}; }
