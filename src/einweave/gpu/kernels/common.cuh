// What every kernel shares. The generated lines in front define Element, zero(), multiply_add(),
// Offset, and the constants that shape the kernel.

// A loop nest: the offset in each tensor, in elements, at each of its trips.
struct Nest {
  const Offset *a, *b, *c;
  long long trips;
};

// Where a block's share starts in each tensor. Two short tables stand for one long one.
struct Origin {
  Offset a, b, c;

  __device__ Origin(const Nest& inner, const Nest& outer, unsigned index) {
    const unsigned slow = index / (unsigned)inner.trips, fast = index - slow * (unsigned)inner.trips;
    a = __ldg(inner.a + fast) + __ldg(outer.a + slow);
    b = __ldg(inner.b + fast) + __ldg(outer.b + slow);
    c = __ldg(inner.c + fast) + __ldg(outer.c + slow);
  }
};

// The sums that one thread keeps in registers.
template <int HEIGHT, int LENGTH> struct Totals {
  Element at[HEIGHT][LENGTH];

  __device__ Totals() {
    #pragma unroll
    for (int i = 0; i < HEIGHT * LENGTH; i++) at[i / LENGTH][i % LENGTH] = zero();
  }

  __device__ void add_products(const Element (&x)[HEIGHT], const Element (&y)[LENGTH]) {
    #pragma unroll
    for (int i = 0; i < HEIGHT; i++)
      #pragma unroll
      for (int j = 0; j < LENGTH; j++) at[i][j] = multiply_add(at[i][j], x[i], y[j]);
  }
};
