// What every kernel shares. The generated lines in front define Element, zero(), add(),
// multiply_add(), Offset, and the constants that shape the kernel.

// Whether one instruction gives a maximum that keeps NaN, and that is all that it takes to spread it.
constexpr bool HAS_MAX_NAN = __CUDA_ARCH__ >= 800 && SPREADS_NAN && sizeof(Element) == sizeof(float);

template <bool KEEPS_NAN> __device__ inline Scalar extreme(bool is_max, Scalar x, Scalar y) {
  if constexpr (KEEPS_NAN) {
    float best;
    if (is_max) asm("max.NaN.f32 %0, %1, %2;" : "=f"(best) : "f"(float(x)), "f"(float(y)));
    else asm("min.NaN.f32 %0, %1, %2;" : "=f"(best) : "f"(float(x)), "f"(float(y)));
    return best;
  }
  // Only y can be NaN unless the tile is in doubt, and in float64 ruling that out takes time.
  if constexpr (SPREADS_NAN && sizeof(Scalar) == 8) return (is_max ? y > x : y < x) ? y : x;
  return is_max ? max(x, y) : min(x, y);
}

__device__ inline bool is_nan(Element x) { return x.part[0] != x.part[0]; }

// In either factor, by one comparison. A step on one tensor has only the first.
__device__ inline bool has_nan(Element a, Element b) {
  const Scalar x = a.part[0], y = (IS_UNARY ? a : b).part[0];
  return !(x <= y || x > y);
}

// Spreads an operand's NaN where the semiring asks for that, and still drops infinity less infinity.
__device__ inline Element careful_multiply_add(Element total, Element a, Element b) {
  const bool is_spoiled = SPREADS_NAN && (is_nan(total) | has_nan(a, b));
  total = multiply_add(total, a, b);
  for (Scalar& part : total.part) part = is_spoiled ? Scalar(nanf("")) : part;
  return total;
}

// A loop nest: the offset in each tensor, in elements, at each of its trips.
struct Nest {
  const Offset *a, *b, *c;
  long long trips;
};

// Where a thread block's task starts in each tensor. Two short tables stand for one long one.
struct Origin {
  Offset a, b, c;

  __device__ Origin(const Nest& inner, const Nest& outer, unsigned index) {
    const unsigned slow = index / (unsigned)inner.trips, fast = index - slow * (unsigned)inner.trips;
    a = __ldg(inner.a + fast) + __ldg(outer.a + slow);
    b = __ldg(inner.b + fast) + __ldg(outer.b + slow);
    c = __ldg(inner.c + fast) + __ldg(outer.c + slow);
  }
};

// The sums that one thread keeps in registers. Care for NaN in every term would double the work. So
// one sum in each row and column watches for it, and a tile in doubt is done again with care.
template <int HEIGHT, int LENGTH, bool IS_EVEN = HEIGHT % 2 == 0 && LENGTH % 2 == 0> struct Totals {
  Element at[HEIGHT][LENGTH];
  bool has_met_nan = false;

  __device__ static constexpr bool watches(int i, int j) {
    return SPREADS_NAN && (HEIGHT < LENGTH ? j % HEIGHT == i : i % LENGTH == j);
  }

  __device__ Totals() {
    #pragma unroll
    for (int i = 0; i < HEIGHT * LENGTH; i++) at[i / LENGTH][i % LENGTH] = zero();
  }

  __device__ void add_products(const Element (&x)[HEIGHT], const Element (&y)[LENGTH]) {
    #pragma unroll
    for (int i = 0; i < HEIGHT; i++)
      #pragma unroll
      for (int j = 0; j < LENGTH; j++) {
        Element& total = at[i][j];
        total = watches(i, j) ? multiply_add<HAS_MAX_NAN>(total, x[i], y[j]) : multiply_add(total, x[i], y[j]);
        if (watches(i, j) && !HAS_MAX_NAN) has_met_nan |= has_nan(x[i], y[j]);
      }
  }

  __device__ bool is_in_doubt() const {
    bool doubt = has_met_nan;
    #pragma unroll
    for (int i = 0; i < HEIGHT * LENGTH; i++)
      if (HAS_MAX_NAN && watches(i / LENGTH, i % LENGTH)) doubt |= is_nan(at[i / LENGTH][i % LENGTH]);
    return doubt;
  }

  // `read(k, x, y)` gives the factors of term k.
  template <typename Read> __device__ void add_with_care(int term, int terms, Read read) {
    #pragma unroll 1
    for (; term < terms; term++) {
      Element x[HEIGHT], y[LENGTH];
      read(term, x, y);
      #pragma unroll
      for (int i = 0; i < HEIGHT; i++)
        #pragma unroll
        for (int j = 0; j < LENGTH; j++) at[i][j] = careful_multiply_add(at[i][j], x[i], y[j]);
    }
  }

  __device__ Element operator()(int i, int j) const { return at[i][j]; }
};

#if defined(MULTIPLY_ADD_PAIRS) && __CUDA_ARCH__ >= 900
// Hopper takes two 16-bit tropical terms in one instruction. Each square of four sums is kept as
// its two diagonals, which needs only the pairs of y turned round, and no element spread over a pair.
template <int HEIGHT, int LENGTH> struct Totals<HEIGHT, LENGTH, true> {
  unsigned diagonals[HEIGHT / 2][LENGTH];

  __device__ static unsigned pair(Element low, Element high) {
    unsigned word;
    asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(low.part[0]), "h"(high.part[0]));
    return word;
  }

  __device__ Totals() {
    #pragma unroll
    for (int i = 0; i < HEIGHT / 2 * LENGTH; i++) diagonals[i / LENGTH][i % LENGTH] = pair(zero(), zero());
  }

  __device__ void add_products(const Element (&x)[HEIGHT], const Element (&y)[LENGTH]) {
    #pragma unroll
    for (int j = 0; j < LENGTH; j++) {
      const unsigned straight = pair(y[j & ~1], y[j | 1]);
      const unsigned ys = j % 2 ? __byte_perm(straight, 0, 0x1032) : straight;
      #pragma unroll
      for (int i = 0; i < HEIGHT / 2; i++)
        diagonals[i][j] = MULTIPLY_ADD_PAIRS(pair(x[2 * i], x[2 * i + 1]), ys, diagonals[i][j]);
    }
  }

  __device__ bool is_in_doubt() const { return false; }  // Integers have no NaN.
  template <typename Read> __device__ void add_with_care(int, int, Read) {}

  __device__ Element operator()(int i, int j) const {
    return {{Scalar(diagonals[i / 2][j ^ i % 2] >> 16 * (i % 2))}};
  }
};
#endif

// Elements that move in one instruction.
template <int LENGTH> struct alignas(LENGTH * sizeof(Element)) Run { Element at[LENGTH]; };

// Tables are padded so that they can be read four entries at a time.
struct alignas(16) Four { Offset at[4]; };

__device__ inline Four four(const Offset* entries) { return *(const Four*)entries; }

template <int LENGTH> __device__ inline bool starts_run(const Element* address) {
  return (unsigned long long)address % sizeof(Run<LENGTH>) == 0;
}

// The same address in global memory, but one that the compiler cannot see through. It would
// otherwise take a sum apart and redo it at every use.
template <typename T> __device__ inline T* opaque(T* address) {
  size_t bits = __cvta_generic_to_global(address);
  asm volatile("" : "+l"(bits));
  return (T*)__cvta_global_to_generic(bits);
}

// Copies into shared memory, without waiting where the GPU can. Neighbours of what is read may be
// read next, and then it should pass through the first-level cache.
template <bool IS_CACHED = false, typename T> __device__ inline void start_copy(T* to, const T* from) {
#if __CUDA_ARCH__ >= 800
  const unsigned shared = __cvta_generic_to_shared(to);
  if constexpr (sizeof(T) == 16 && !IS_CACHED)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(shared), "l"(from));
  else if constexpr (sizeof(T) >= 4)
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: "r"(shared), "l"(from), "n"(sizeof(T)));
  else
#endif
    *to = *from;
}

__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}
