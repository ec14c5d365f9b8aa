// One thread runs at a time, so an atomic is a plain update, and a fence or a cache hint is nothing.
#pragma once

namespace gpudbg_cpu {
// Keeps an argument out of deduction, so that `atomicAdd(floats, 1)` converts the 1.
template <class T> struct Same { using Type = T; };
}  // namespace gpudbg_cpu

#define GPUDBG_CPU_ATOMIC(name, updated)                                                                 \
  template <class T> T name(T* address, typename gpudbg_cpu::Same<T>::Type value) {                      \
    const T old = *address;                                                                              \
    *address = updated;                                                                                  \
    return old;                                                                                          \
  }                                                                                                      \
  template <class T, class Value> T name##_block(T* address, Value value) { return name(address, value); } \
  template <class T, class Value> T name##_system(T* address, Value value) { return name(address, value); }
GPUDBG_CPU_ATOMIC(atomicAdd, old + value)
GPUDBG_CPU_ATOMIC(atomicSub, old - value)
GPUDBG_CPU_ATOMIC(atomicExch, value)
GPUDBG_CPU_ATOMIC(atomicMin, value < old ? value : old)
GPUDBG_CPU_ATOMIC(atomicMax, value > old ? value : old)
GPUDBG_CPU_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
GPUDBG_CPU_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
GPUDBG_CPU_ATOMIC(atomicAnd, old & value)
GPUDBG_CPU_ATOMIC(atomicOr, old | value)
GPUDBG_CPU_ATOMIC(atomicXor, old ^ value)
#undef GPUDBG_CPU_ATOMIC

template <class T>
T atomicCAS(T* address, typename gpudbg_cpu::Same<T>::Type expected, typename gpudbg_cpu::Same<T>::Type value) {
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __nanosleep(unsigned) {}

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> T __ldcv(const T* address) { return *address; }
template <class T> T __ldlu(const T* address) { return *address; }
template <class T> void __stwb(T* address, typename gpudbg_cpu::Same<T>::Type value) { *address = value; }
template <class T> void __stwt(T* address, typename gpudbg_cpu::Same<T>::Type value) { *address = value; }
template <class T> void __stcg(T* address, typename gpudbg_cpu::Same<T>::Type value) { *address = value; }
template <class T> void __stcs(T* address, typename gpudbg_cpu::Same<T>::Type value) { *address = value; }
