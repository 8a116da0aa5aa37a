#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace anychip {

std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> sets;
#if defined(__x86_64__)
  unsigned eax, ebx, ecx, edx;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (f16c && __builtin_cpu_supports("avx2")) {
    if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vnni"))
      sets.push_back(&avx512vbmi);
    sets.push_back(&avx2);
    // It gains little, and the processors that lack VBMI lower their clock for it.
    if (__builtin_cpu_supports("avx512bw")) sets.push_back(&avx512);
  }
#elif defined(__aarch64__)
  sets.push_back(&neon);  // part of every 64-bit Arm processor
#endif
  sets.push_back(&portable);
  return sets;
}

}  // namespace anychip
