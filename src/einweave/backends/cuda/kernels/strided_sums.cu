// The strided kernel for any step. Each output has one thread, or several that share out its sum.
// A thread works on EACH outputs at once, which keeps more loads in flight.

#include "strided.cuh"

struct alignas(8) Step {
  int halves, is_unary;  // The first has a bit for each tensor that is in 16-bit floats.
  int lane_bits, lanes_are_neighbours;  // An output's threads are its lanes.
  Parts parts;
  Group kept, terms;
  Axis axes[MAX_AXES];
};

__device__ inline Element careful_add(Element total, Element term) {
  return SPREADS_NAN && is_nan(total) ? total : SPREADS_NAN && is_nan(term) ? term : add(total, term);
}

extern "C" __global__ void __launch_bounds__(THREADS)
step(void* a_address, void* b_address, void* c_address, const __grid_constant__ Step step) {
  __shared__ int2 table[TABLE_TERMS];
  __shared__ Element shares[EACH][THREADS];
  const Tensor a{a_address, bool(step.halves & 1)}, b{b_address, bool(step.halves & 2)};
  const int lanes = 1 << step.lane_bits, outputs = THREADS >> step.lane_bits;
  const int lane_gap = step.lanes_are_neighbours ? 1 : outputs;
  const int lane = threadIdx.x >> __ffs(lane_gap) - 1 & lanes - 1;
  const int mine = step.lanes_are_neighbours ? threadIdx.x >> step.lane_bits : threadIdx.x & outputs - 1;
  const int part = blockIdx.x / step.parts.blocks;
  const unsigned index = (blockIdx.x - part * step.parts.blocks) * outputs * EACH + mine;
  Offsets at[EACH];
  find_offsets(at, index, outputs, step.kept, step.axes);

  Element totals[EACH];
  for (Element& total : totals) total = zero();
  const int start = part * step.parts.terms, stop = start + min(step.parts.terms, step.terms.count - start);
  for (int first = start; first < stop; first += TABLE_TERMS) {
    const int count = min(TABLE_TERMS, stop - first);
    if (first > start) __syncthreads();
    tabulate_terms(table, first, count, step.terms, step.axes);
    if (step.is_unary) {
      #pragma unroll UNROLL
      for (int k = lane; k < count; k += lanes)
        for (int n = 0; n < EACH; n++) totals[n] = careful_add(totals[n], a.load(at[n].a + table[k].x));
    } else {
      #pragma unroll UNROLL
      for (int k = lane; k < count; k += lanes)
        for (int n = 0; n < EACH; n++)
          totals[n] = careful_multiply_add(totals[n], a.load(at[n].a + table[k].x), b.load(at[n].b + table[k].y));
    }
  }
  for (int half = lanes / 2; half; half /= 2) {
    if (lane >= half && lane < 2 * half)
      for (int n = 0; n < EACH; n++) shares[n][threadIdx.x] = totals[n];
    __syncthreads();
    if (lane < half)
      for (int n = 0; n < EACH; n++) totals[n] = careful_add(totals[n], shares[n][threadIdx.x + half * lane_gap]);
  }
  const Tensor c{c_address, bool(step.halves & 4)};
  for (int n = 0; n < EACH; n++)
    if (lane == 0 && index + n * outputs < step.kept.count) c.store(part * step.parts.result_elements + at[n].c, totals[n]);
}
