// The tensor cores' instructions. A warp multiplies 16 rows by WIDTH columns, and its sums lie as
// the PTX manual has them: lane 4g + t holds rows g and g + 8, at columns 2t and 2t + 1 of every eight.

constexpr int WARPGROUP = 128;  // threads
constexpr int SCALARS = sizeof(Element) / sizeof(Scalar);
constexpr bool IS_HALF = sizeof(Scalar) == 2, IS_SPLIT = sizeof(Scalar) == 4;

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Reads 16 x 16 of a panel's 16-bit floats as four words a lane: eight rows and the next, at each eight terms.
template <typename Panel>
__device__ inline void read_matrices(unsigned (&words)[4], Panel& panel, unsigned row, unsigned term) {
  const unsigned lane = threadIdx.x % 32, line = lane % 8;
  row += lane & 8, term += lane / 16 * 8;
  #define READ(HOW, FROM) \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" HOW ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(shared_address(FROM)) : "memory")
  if constexpr (Panel::IS_TRANSPOSED) READ(".trans", panel.at(row, term + line));
  else READ("", panel.at(row + line, term));
}

// Tells Hopper's tensor cores how a panel lies, as "Matrix Descriptor Format" in the PTX manual has it.
__device__ constexpr unsigned long long layout_of(unsigned leading_bytes, unsigned stride_bytes, bool is_swizzled) {
  return (unsigned long long)(is_swizzled << 30 | stride_bytes / 16) << 32 | leading_bytes / 16 << 16;
}

#define FOUR(KIND, i) KIND(sums[i][0]), KIND(sums[i][1]), KIND(sums[i][2]), KIND(sums[i][3])
#define SUMS_16(i) FOUR("+f", i), FOUR("+f", i + 1)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 2)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 4)
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_96 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_128 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// Adds the products of sixteen terms to the sums, or starts the sums with them. On Hopper four warps
// do that together, in the background, between `begin_products` and `finish_products`.
template <bool STARTS, int EIGHTS, typename B>
__device__ inline void add_products(float (&sums)[EIGHTS][4], const unsigned (&a)[4], B& b, unsigned term) {
  #define EITHER_FORMAT(RUN, ...) \
    { if constexpr (IS_FLOAT16) RUN("f16.f16", __VA_ARGS__); else RUN("bf16.bf16", __VA_ARGS__); }
  if constexpr (HAS_WGMMA) {
    const unsigned long long descriptor = B::LAYOUT | shared_address(b.at(0, term)) / 16;
    #define WGMMA(FORMATS, N, INPUTS, ...) \
      asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." FORMATS " {" NAMES_##N "}, " INPUTS ";" \
                   : __VA_ARGS__ \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor), "n"(int(!STARTS)), "n"(int(B::IS_TRANSPOSED)))
    #define OF_WIDTH(N, ...) if constexpr (8 * EIGHTS == N) EITHER_FORMAT(WGMMA, N, __VA_ARGS__)
    OF_WIDTH(16, "{%8, %9, %10, %11}, %12, %13, 1, 1, %14", SUMS_16(0))
    OF_WIDTH(32, "{%16, %17, %18, %19}, %20, %21, 1, 1, %22", SUMS_32(0))
    OF_WIDTH(48, "{%24, %25, %26, %27}, %28, %29, 1, 1, %30", SUMS_32(0), SUMS_16(4))
    OF_WIDTH(64, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", SUMS_64(0))
    OF_WIDTH(96, "{%48, %49, %50, %51}, %52, %53, 1, 1, %54", SUMS_64(0), SUMS_32(8))
    OF_WIDTH(128, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70", SUMS_64(0), SUMS_64(8))
  } else {
    #define MMA(FORMATS, i) \
      asm("mma.sync.aligned.m16n8k16.row.col.f32." FORMATS ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
          : FOUR("+f", i) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(words[i % 2]), "r"(words[i % 2 + 2]))
    unsigned words[4];
    #pragma unroll
    for (int i = 0; i < EIGHTS; i++) {
      if (i % 2 == 0) read_matrices(words, b, 8 * i, term);
      if (STARTS) sums[i][0] = sums[i][1] = sums[i][2] = sums[i][3] = 0;
      EITHER_FORMAT(MMA, i)
    }
  }
}

// Hopper's tensor cores see what threads have written to shared memory only after this.
__device__ inline void publish_panels() {
  if constexpr (HAS_WGMMA) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Keeps the compiler from moving any use of these registers past this point.
template <typename T, int N> __device__ inline void pin(T (&values)[N]) {
  #pragma unroll
  for (int i = 0; i < N; i++) {
    if constexpr (sizeof(T) > 4) pin(values[i]);
    else if constexpr (T(0.5) == 0) asm volatile("" : "+r"(values[i]) :: "memory");
    else asm volatile("" : "+f"(values[i]) :: "memory");
  }
}

template <typename Sums, typename A> __device__ inline void begin_products(Sums& sums, A& a) {
  if constexpr (HAS_WGMMA) {
    pin(sums), pin(a);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
}

template <typename Sums> __device__ inline void finish_products(Sums& sums) {
  if constexpr (HAS_WGMMA) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
  }
}

// Adds eight terms in float64, rounding as plain arithmetic does. Lane 4g + t brings terms t and t + 4:
// of rows g and g + 8, and of column g.
__device__ inline void add_products(double (&sums)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
  #pragma unroll
  for (int i = 0; i < 4; i++)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[i % 2 * 2]), "+d"(sums[i % 2 * 2 + 1]) : "d"(a[i]), "d"(b[i / 2]));
#endif
}

// Rounds two floats to 16 bits each.
__device__ inline unsigned narrowed(float low, float high) {
  unsigned word;
  if constexpr (IS_FLOAT16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

// A float32 is exactly the sum of three bfloat16, and six of their nine products reach its last bit. Two such
// PARTS, in three products, keep 16 bits. Tensor cores truncate as they add, so each panel's sum starts from
// zero and joins the total by an ordinary addition (Ootomo and Yokota, 2022).

// Scaled by this, no part of a subnormal float is lost. What overflows instead is computed again.
constexpr float SCALE = 0x1p16f;

// Splits two floats into their parts, largest first.
__device__ inline void split(float x, float y, unsigned (&parts)[PARTS][4], int word) {
  x *= SCALE, y *= SCALE;
  #pragma unroll
  for (int part = 0; part < PARTS; part++) {
    const unsigned both = parts[part][word] = narrowed(x, y);
    x -= __uint_as_float(both << 16), y -= __uint_as_float(both & 0xffff0000);
  }
}

// One part of a panel of float32 that has been split, as 8 x 8 matrices of bfloat16.
template <int SIDE, int TERMS> struct PartPanel {
  static constexpr bool IS_TRANSPOSED = false;
  static constexpr auto LAYOUT = layout_of(16 * SIDE, 128, false);
  alignas(128) unsigned short runs[TERMS / 8][SIDE][8];

  __device__ void* at(unsigned side, unsigned term) { return &runs[term / 8][side][term % 8]; }
};

// Gives the sums of a panel, whose terms come in STEPS sixteens, times the square of SCALE.
template <int STEPS, typename Sums, typename B>
__device__ inline void multiply_parts(Sums& sums, unsigned (&parts)[STEPS][PARTS][4], B& b_parts) {
  begin_products(sums, parts);
  #pragma unroll
  for (int order = PARTS - 1; order >= 0; order--)  // The smallest come first, before truncation could lose them.
    #pragma unroll
    for (int i = 0; i < STEPS * (order + 1); i++) {
      if (order == PARTS - 1 && i == 0) add_products<true>(sums, parts[0][0], b_parts[order], 0);
      else add_products<false>(sums, parts[i % STEPS][i / STEPS], b_parts[order - i / STEPS], i % STEPS * 16);
    }
  finish_products(sums);
}

template <int THREADS> __device__ inline void synchronise(unsigned barrier) {
  asm volatile("bar.sync %0, %1;" :: "r"(barrier), "n"(THREADS) : "memory");
}
