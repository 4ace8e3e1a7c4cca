// Adds up float32 partial sums in order, and rounds each total to 16 bits. A thread has one output.

#include "mma.cuh"

struct Nests { Nest parts, inner, outer; };

extern "C" __global__ void __launch_bounds__(THREADS)
step(const float* __restrict__ partial, const void*, Scalar* __restrict__ c, const Nests nests) {
  const unsigned output = blockIdx.x * THREADS + threadIdx.x;
  if (output >= nests.inner.trips * nests.outer.trips) return;
  const Origin origin(nests.inner, nests.outer, output);
  float total = 0;
  #pragma unroll 8
  for (int part = 0; part < (int)nests.parts.trips; part++) total += partial[origin.a + __ldg(nests.parts.a + part)];
  c[origin.c] = narrowed(total, 0);
}
