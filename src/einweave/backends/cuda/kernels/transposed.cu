// Copies 16-bit floats between tensors whose fastest axes differ. Each thread reads a square of SIDE x SIDE
// in runs along one axis, turns it over in its registers, and writes it in runs along the other.

struct Plan {
  Nest inner, outer;
  long long a_pitch, c_pitch;  // from one of a square's runs to the next
};

using Line = Run<IS_ALIGNED ? SIDE : 1>[IS_ALIGNED ? 1 : SIDE];

extern "C" __global__ void __launch_bounds__(THREADS)
step(const Element* __restrict__ a, const void*, Element* __restrict__ c, const Plan plan) {
  const unsigned square = blockIdx.x * THREADS + threadIdx.x;
  if (square >= plan.inner.trips * plan.outer.trips) return;
  const Origin origin(plan.inner, plan.outer, square);
  union Words { Line runs; unsigned pairs[SIDE / 2]; } lines[SIDE];
  #pragma unroll
  for (int i = 0; i < SIDE; i++)
    #pragma unroll
    for (int n = 0; n < (IS_ALIGNED ? 1 : SIDE); n++) lines[i].runs[n] = (*(const Line*)(a + origin.a + i * plan.a_pitch))[n];
  #pragma unroll
  for (int j = 0; j < SIDE; j++) {
    Words line;
    #pragma unroll
    for (int i = 0; i < SIDE; i += 2)
      line.pairs[i / 2] = __byte_perm(lines[i].pairs[j / 2], lines[i + 1].pairs[j / 2], j % 2 ? 0x7632 : 0x5410);
    #pragma unroll
    for (int n = 0; n < (IS_ALIGNED ? 1 : SIDE); n++) (*(Line*)(c + origin.c + j * plan.c_pitch))[n] = line.runs[n];
  }
}
