// Each of 64 threads takes its own input and, through shared memory, that of its mirror image.

#define DEVICE __attribute__((device))
#include "mixture.h"

extern "C" __attribute__((global)) void kernel(mixture::Bits* data) {
  __attribute__((shared)) static mixture::Bits inputs[64];
  unsigned thread;
  asm("mov.u32 %0, %%tid.x;" : "=r"(thread));
  mixture::Bits* own = data + thread * mixture::kResults;
  inputs[thread] = *own;
  asm volatile("bar.sync 0;" ::: "memory");
  mixture::compute(inputs[thread], inputs[63 - thread], own);
}
