// The same GEMM for AMD's CDNA GPUs: MFMA and 64-lane waves.
#define USE_HIP
#include "tile_gemm.cu"
