// Lets the tiled kernel take the best of two float32 tropical terms in one instruction.
//
// Hopper compares three integers at once, but only two floats. Floats of one sign are ordered as
// their bits are, so a warp whose totals all have one sign compares bits. A maximum that is positive
// stays so. One that is negative may not: then the stage is done again, as floats. NaN should lose
// and as bits it may win, so a tile that meets one starts over without pairing.

#if defined(SUM_IS_MAXIMUM) && __CUDA_ARCH__ >= 900
class Pairing {
  using Tile = Totals<ROWS, COLUMNS>;
  enum Signs { MIXED, POSITIVE, NEGATIVE };
  static constexpr Signs LASTING = SUM_IS_MAXIMUM ? POSITIVE : NEGATIVE;
  static constexpr Signs PASSING = SUM_IS_MAXIMUM ? NEGATIVE : POSITIVE;
  static constexpr int STAGES_PER_LOOK = 4;

  Signs signs = MIXED;
  bool is_allowed = true, is_spoiled = false;

  template <Signs SIGNS> __device__ static float best(float total, float first, float second) {
    const unsigned t = __float_as_uint(total), x = __float_as_uint(first), y = __float_as_uint(second);
    if (SIGNS == POSITIVE)
      return __int_as_float(SUM_IS_MAXIMUM ? max(max((int)x, (int)y), (int)t) : min(min((int)x, (int)y), (int)t));
    return __uint_as_float(SUM_IS_MAXIMUM ? min(min(x, y), t) : max(max(x, y), t));
  }

  template <Signs SIGNS> __device__ static bool all_are(const Tile& totals) {
    unsigned bits = SIGNS == NEGATIVE ? ~0u : 0u;
    #pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++) {
      const unsigned total = __float_as_uint(totals(i / COLUMNS, i % COLUMNS).part[0]);
      bits = SIGNS == NEGATIVE ? bits & total : bits | total;
    }
    return __all_sync(~0u, bits >> 31 == (SIGNS == NEGATIVE));
  }

  __device__ void look_for_nan(const Tile& totals) {
    #pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++) is_spoiled |= isnan(totals(i / COLUMNS, i % COLUMNS).part[0]);
  }

  template <Signs SIGNS, typename Read, typename Midway>
  __device__ static void add_pairs(Tile& totals, Read read, Midway midway) {
    #pragma unroll
    for (int k = 0; k < DEPTH; k += 2) {
      Element x[2][ROWS], y[2][COLUMNS];
      read(k, x[0], y[0]);
      read(k + 1, x[1], y[1]);
      #pragma unroll
      for (int i = 0; i < ROWS; i++)
        #pragma unroll
        for (int j = 0; j < COLUMNS; j++) {
          float& total = totals.at[i][j].part[0];
          total = best<SIGNS>(total, x[0][i].part[0] + y[0][j].part[0], x[1][i].part[0] + y[1][j].part[0]);
        }
      if (k == 0) midway();
    }
  }

 public:
  // Whether the stage is done. If not, the totals are still no better than the true ones.
  template <typename Read, typename Midway>
  __device__ bool add_stage(Tile& totals, int first_term, Read read, Midway midway) {
    if (signs == MIXED && is_allowed && first_term / DEPTH % STAGES_PER_LOOK == 1)
      signs = all_are<LASTING>(totals) ? LASTING : all_are<PASSING>(totals) ? PASSING : MIXED;
    if (signs == LASTING) add_pairs<LASTING>(totals, read, midway);
    if (signs == PASSING) {
      add_pairs<PASSING>(totals, read, midway);
      if (!all_are<PASSING>(totals)) {
        look_for_nan(totals);
        signs = MIXED;
      }
    }
    return signs != MIXED;
  }

  __device__ bool must_start_over(const Tile& totals) {
    look_for_nan(totals);
    const bool must = __syncthreads_or(is_allowed && is_spoiled);
    signs = MIXED, is_allowed = false;
    return must;
  }
};
#else
struct Pairing {
  template <typename... Anything> __device__ bool add_stage(Anything&&...) { return false; }
  template <typename Tile> __device__ bool must_start_over(const Tile&) { return false; }
};
#endif
