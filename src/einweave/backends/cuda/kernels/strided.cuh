// What the strided kernels share. They find their offsets by dividing, and so need no tables.

struct Axis { int extent, a, b, c; };
struct Offsets { int a, b, c; };

// Some of a step's axes, counted as one. The count goes through `piece` positions of the first axis,
// then all the others, and then the next piece. So a short stretch can follow two tensors at once.
struct Group { int first, axes, piece, count; };

// Finds the offsets of N indices, `gap` apart. They share the work of each axis's reciprocal.
// An index past the group's count gives the offsets of some index within it.
template <int N>
__device__ inline void find_offsets(Offsets (&at)[N], unsigned first, int gap, const Group& group, const Axis* axes) {
  unsigned index[N], within[N];
  const auto move = [&](int n, const Axis& axis, int position) {
    at[n] = {at[n].a + position * axis.a, at[n].b + position * axis.b, at[n].c + position * axis.c};
  };
  const auto next = [&](int n, unsigned extent) {
    const unsigned position = index[n] % extent;
    index[n] /= extent;
    return position;
  };
  axes += group.first;
  for (int n = 0; n < N; n++) at[n] = {}, index[n] = first + n * gap;
  if (group.axes > 1) {
    for (int n = 0; n < N; n++) within[n] = next(n, group.piece);
    #pragma unroll 1
    for (int i = 1; i < group.axes; i++)
      for (int n = 0; n < N; n++) move(n, axes[i], next(n, axes[i].extent));
    for (int n = 0; n < N; n++) index[n] = index[n] * group.piece + within[n];
  }
  for (int n = 0; n < N; n++) move(n, axes[0], min(index[n], axes[0].extent - 1u));
}

__device__ inline Offsets offsets_of(unsigned index, const Group& group, const Axis* axes) {
  Offsets at[1];
  find_offsets(at, index, 0, group, axes);
  return at[0];
}

// A tensor's memory. Where HALF names a kind of 16-bit float, users' arrays hold those.
struct Tensor {
  enum { NONE, FLOAT16, BFLOAT16 };
  void* address;
  bool is_half;

  __device__ Element load(int offset) const {
    if (HALF == NONE || !is_half) return ((const Element*)address)[offset];
    const unsigned short bits = ((const unsigned short*)address)[offset];
    float wide = __uint_as_float((unsigned)bits << 16);
    if (HALF == FLOAT16) asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return {{Scalar(wide)}};
  }

  __device__ void start_load(Element* shared, int offset) const {
    if constexpr (HALF == NONE && alignof(Element) == sizeof(Element)) {
      start_copy<true>(shared, (const Element*)address + offset);
    } else {
      *shared = load(offset);
    }
  }

  __device__ void store(int offset, Element value) const {
    if (HALF == NONE || !is_half) {
      ((Element*)address)[offset] = value;
      return;
    }
    const float wide = value.part[0];
    const unsigned word = __float_as_uint(wide);
    unsigned short bits = wide != wide ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    if (HALF == FLOAT16) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(wide));
    ((unsigned short*)address)[offset] = bits;
  }
};

// The sum may be cut into parts, each with thread blocks and a whole result of its own.
struct Parts { int terms, blocks, result_elements; };

// Fills a table with the offsets of some terms. Whoever read it last must be done.
__device__ inline void tabulate_terms(int2* table, int first, int count, const Group& terms, const Axis* axes) {
  for (int k = threadIdx.x; k < count; k += blockDim.x) {
    const Offsets at = offsets_of(first + k, terms, axes);
    table[k] = {at.a, at.b};
  }
  __syncthreads();
}
