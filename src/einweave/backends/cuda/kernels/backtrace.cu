// Traces optima back through a subtree, as schedule/subtree.py describes. Each optimum has a thread,
// or a whole thread block that searches its sums TOGETHER.

struct Axis { Offset extent, a, b, c; };
struct Head { Offset made, a, b, terms, kept, summed; };
struct Tensor { const Element* elements; const int* argmax; };
struct Term { Offset a, b; };

__device__ inline Term term_of(size_t number, const Head& step, const Axis* summed, Term at) {
  for (int i = 0; i < step.summed; i++) {
    const Offset along = i + 1 < step.summed ? number % summed[i].extent : number;
    if (i + 1 < step.summed) number /= summed[i].extent;
    at = {at.a + along * summed[i].a, at.b + along * summed[i].b};
  }
  return at;
}

extern "C" __global__ void __launch_bounds__(THREADS)
step(const Offset* __restrict__ words, const Tensor* __restrict__ tensors, Offset* offsets, Element* values, Offset count) {
  __shared__ unsigned long long earliest;
  const Offset mine = TOGETHER ? blockIdx.x : Offset(blockIdx.x) * THREADS + threadIdx.x;
  const int lane = TOGETHER ? threadIdx.x : 0, lanes = TOGETHER ? THREADS : 1;
  if (mine >= count) return;
  const Head* next = (const Head*)(words + 2);
  for (Offset left = words[0]; left; left--) {
    const Head step = *next;
    const Axis *kept = (const Axis*)(next + 1), *summed = kept + step.kept;
    next = (const Head*)(summed + step.summed);
    const Tensor made = tensors[step.made];
    const Element *a = tensors[step.a].elements, *b = tensors[step.b].elements;
    if (TOGETHER && lane == 0) earliest = step.terms;
    if (TOGETHER) __syncthreads();

    size_t rest = offsets[step.made * count + mine], row = 0, number = step.terms;
    const Scalar optimum = made.elements[rest].part[0];
    Term start = {};
    for (int i = step.kept - 1; i >= 0; i--) {
      const Offset along = rest / kept[i].c;
      rest -= along * kept[i].c;
      row = row * kept[i].extent + along;
      start = {start.a + along * kept[i].a, start.b + along * kept[i].b};
    }
    if (made.argmax) number = made.argmax[row];
    for (size_t k = lane; !made.argmax && k < number; k += lanes) {
      const Term at = term_of(k, step, summed, start);
      if ((step.a == step.b ? a[at.a] : multiply_add(zero(), a[at.a], b[at.b])).part[0] == optimum) number = k;
      else if (TOGETHER && *(volatile unsigned long long*)&earliest < k) break;
    }
    if (TOGETHER) {
      if (number < step.terms) atomicMin(&earliest, number);
      __syncthreads();
    }
    if (lane == 0) {
      if (TOGETHER) number = earliest;
      const Term at = term_of(number < step.terms ? number : 0, step, summed, start);
      offsets[step.b * count + mine] = at.b, values[step.b * count + mine] = b[at.b];  // b may be a.
      offsets[step.a * count + mine] = at.a, values[step.a * count + mine] = a[at.a];
    }
  }
}
