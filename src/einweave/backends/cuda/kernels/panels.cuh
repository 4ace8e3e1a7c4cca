// Brings panels of an operand into shared memory, for tensor_cores.cu. A panel is DEPTH terms of a
// tile's rows or columns. It keeps the direction that the operand has, so that it is copied in runs.

// Its lines of 128 bytes run along the fast direction. They are swizzled, so that a warp reads its share
// from separate banks: for 16-bit floats, in the way that Hopper's tensor cores expect.
template <int SIDE, bool IS_ALONG_TERMS> struct Panel {
  static constexpr unsigned SIZE = sizeof(Element);
  static constexpr int FAST = IS_ALONG_TERMS ? DEPTH : SIDE, SLOW = IS_ALONG_TERMS ? SIDE : DEPTH;
  static constexpr bool IS_TRANSPOSED = !IS_ALONG_TERMS;
  static constexpr auto LAYOUT = layout_of(IS_ALONG_TERMS ? 16 : 128 * SLOW, 1024, true);
  alignas(1024) char lines[(FAST * SIZE + 127) / 128][SLOW][128];

  __device__ char* at(unsigned side, unsigned term) {
    const unsigned fast = (IS_ALONG_TERMS ? term : side) * SIZE, slow = IS_ALONG_TERMS ? side : term;
    const unsigned swizzle = SIZE == 2 ? slow % 8 : IS_ALONG_TERMS ? slow % 4 * 2 + slow / 4 % 2 : slow * SIZE / 8 % 4 * 2;
    return &lines[fast / 128][slow][fast % 128 ^ swizzle * 16];
  }

  // The next two count in scalars, of which a complex term has two.
  __device__ Scalar scalar(unsigned side, unsigned k) { return ((Scalar*)at(side, k / SCALARS))[k % SCALARS]; }

  template <int COUNT> __device__ void read(Scalar (&values)[COUNT], unsigned side, unsigned k) {
    constexpr int LENGTH = IS_ALONG_TERMS ? (COUNT < 4 ? COUNT : 4) / SCALARS : 1;
    #pragma unroll
    for (int i = 0; i < COUNT; i += LENGTH * SCALARS) {
      const Run<LENGTH> run = *(Run<LENGTH>*)at(side, (k + i) / SCALARS);
      #pragma unroll
      for (int j = 0; j < LENGTH * SCALARS; j++) values[i + j] = run.at[j / SCALARS].part[j % SCALARS];
    }
  }
};

template <int BYTES> __device__ inline void start_copy_or_zero(void* to, const void* from, bool is_there) {
  #define COPY(LEVEL) \
    asm volatile("cp.async." LEVEL ".shared.global.L2::128B [%0], [%1], %2, %3;" \
                 :: "r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(is_there ? BYTES : 0))
  if constexpr (BYTES == 16) COPY("cg");
  else COPY("ca");
}

// One thread's share of a panel, which a warpgroup copies in runs of LENGTH elements. The lanes that
// copy the same rows or columns each hold a few of their offsets, and pass them around.
template <int SIDE, bool IS_ALONG_TERMS, int LENGTH> struct Copier {
  static constexpr int BYTES = LENGTH * sizeof(Element), RUNS = (IS_ALONG_TERMS ? DEPTH : SIDE) / LENGTH;
  static constexpr int ACROSS = BYTES == 16 || RUNS <= 8 ? 8 : 16, DOWN = WARPGROUP / ACROSS;
  static constexpr int SIDE_GAP = IS_ALONG_TERMS ? DOWN : ACROSS * LENGTH;
  static constexpr int TERM_GAP = IS_ALONG_TERMS ? ACROSS * LENGTH : DOWN;
  static constexpr int PLACES = (SIDE + SIDE_GAP - 1) / SIDE_GAP, TERMS = (DEPTH + TERM_GAP - 1) / TERM_GAP;
  static constexpr int SHARERS = IS_ALONG_TERMS ? ACROSS : 32 / ACROSS, LANE_GAP = IS_ALONG_TERMS ? 1 : ACROSS;
  // No asynchronous copy is as short as two bytes, so batches of those pass through registers.
  static constexpr int BATCH = BYTES >= 4 ? 1 : 32 / TERMS < PLACES ? 32 / TERMS : PLACES;

  Offset places[(PLACES + SHARERS - 1) / SHARERS], terms[TERMS];

  __device__ static unsigned across() { return threadIdx.x % ACROSS * LENGTH; }
  __device__ static unsigned down() { return threadIdx.x % WARPGROUP / ACROSS; }
  __device__ static unsigned side(unsigned i) { return (IS_ALONG_TERMS ? down() : across()) + i * SIDE_GAP; }
  __device__ static unsigned term(unsigned k) { return (IS_ALONG_TERMS ? across() : down()) + k * TERM_GAP; }
  __device__ static unsigned sharer() { return threadIdx.x / LANE_GAP % SHARERS; }

  // A tile that is not full repeats its last run.
  __device__ void look_up_side(const Offset* table, unsigned count) {
    #pragma unroll
    for (int i = 0; i < PLACES; i += SHARERS)
      places[i / SHARERS] = __ldg(table + min(side(i + sharer()), count - (IS_ALONG_TERMS ? 1 : LENGTH)));
  }

  __device__ void look_up_terms(const Offset* table) {
    #pragma unroll
    for (int k = 0; k < TERMS; k++) terms[k] = __ldg(table + term(k) % DEPTH);
  }

  // Past so many terms, the panel is filled with zeros.
  template <typename Panel> __device__ void start(Panel& panel, const Element* origin, unsigned count) const {
    #pragma unroll
    for (int first = 0; first < PLACES; first += BATCH) {
      Scalar values[BATCH][TERMS];
      #pragma unroll
      for (int pass = BYTES >= 4; pass < 2; pass++)
        #pragma unroll
        for (int i = first; i < first + BATCH && i < PLACES; i++) {
          const unsigned holder = i % SHARERS * LANE_GAP + threadIdx.x % LANE_GAP;
          const Element* line = opaque(origin + __shfl_sync(~0u, places[i / SHARERS], holder, SHARERS * LANE_GAP));
          #pragma unroll
          for (int k = 0; k < TERMS; k++) {
            if ((SIDE % SIDE_GAP && side(i) >= SIDE) || (DEPTH % TERM_GAP && term(k) >= DEPTH)) continue;
            char* to = panel.at(side(i), term(k));
            const Element* from = line + terms[k];
            if constexpr (BYTES >= 4) start_copy_or_zero<BYTES>(to, from, term(k) < count);
            else if (pass == 0) values[i - first][k] = term(k) < count ? __ldg(from->part) : 0;
            else *(Scalar*)to = values[i - first][k];
          }
        }
    }
  }
};

// Lets threads wait until so many others have arrived, round after round.
struct Barrier {
  unsigned long long state;

  __device__ void expect(unsigned arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" :: "r"(shared_address(this)) : "memory");
  }

  // The round then lasts until this thread's copies have landed too.
  __device__ void arrive_with_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(shared_address(this)) : "memory");
    arrive();
  }

  __device__ void wait(unsigned round) {
    #define WAIT(HOW) \
      asm volatile("{ .reg .pred is_over; again: mbarrier." HOW ".parity.shared.b64 is_over, [%0], %1; @!is_over bra again; }" \
                   :: "r"(shared_address(this)), "r"(round % 2) : "memory")
    if constexpr (__CUDA_ARCH__ >= 900) WAIT("try_wait");
    else WAIT("test_wait");
  }
};
