// Lets the tiled kernel take the best of two tropical terms in one instruction.

// Goes through a panel two terms at a time. `add(i, j, x, y)` has each term's two lines of factors.
template <typename Read, typename Midway, typename Add> __device__ inline void for_pairs(Read read, Midway midway, Add add) {
  #pragma unroll
  for (int k = 0; k < DEPTH; k += 2) {
    Element x[2][ROWS], y[2][COLUMNS];
    read(k, x[0], y[0]);
    read(k + 1, x[1], y[1]);
    #pragma unroll
    for (int i = 0; i < ROWS; i++)
      #pragma unroll
      for (int j = 0; j < COLUMNS; j++) add(i, j, x, y);
    if (k == 0) midway();
  }
}

using RowPairs = Element[2][ROWS];
using ColumnPairs = Element[2][COLUMNS];

// Hopper compares three integers at once, but only two floats. Floats of one sign are ordered as
// their bits are, so a warp whose totals all have one sign compares bits. A maximum that is positive
// stays so. One that is negative may not: then the panel is done again, as floats. As bits, NaN
// beats every number in a maximum, which puts the tile in doubt. So a minimum is found as the
// maximum of the negated terms.

// Capabilities 11 and 12 have no such instruction.
#if defined(SUM_IS_MAXIMUM) && __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1100
class Pairing {
  using Tile = Totals<ROWS, COLUMNS>;
  enum Signs { MIXED, POSITIVE, NEGATIVE };  // of the totals of a maximum
  static constexpr int PANELS_PER_LOOK = 4;

  Signs signs = MIXED;

  __device__ static float oriented(float x) { return SUM_IS_MAXIMUM ? x : -x; }

  template <Signs SIGNS> __device__ static float best(float total, float first, float second) {
    const unsigned t = __float_as_uint(total), x = __float_as_uint(first), y = __float_as_uint(second);
    if (SIGNS == POSITIVE) return __int_as_float(max(max((int)x, (int)y), (int)t));
    return __uint_as_float(min(min(x, y), t));
  }

  __device__ static bool all_have_sign(const Tile& totals, bool is_negative) {
    unsigned bits = is_negative ? ~0u : 0u;
    #pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++) {
      const unsigned total = __float_as_uint(totals(i / COLUMNS, i % COLUMNS).part[0]);
      bits = is_negative ? bits & total : bits | total;
    }
    return __all_sync(~0u, bits >> 31 == is_negative);
  }

  // On the way from floats to bits, or back. The other way of comparing might lose a NaN.
  __device__ static void convert(Tile& totals) {
    #pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++) {
      Element& total = totals.at[i / COLUMNS][i % COLUMNS];
      totals.has_met_nan |= is_nan(total);
      total.part[0] = oriented(total.part[0]);
    }
  }

  template <Signs SIGNS, typename Read, typename Midway>
  __device__ static void add_pairs(Tile& totals, Read read, Midway midway) {
    for_pairs(read, midway, [&](int i, int j, const RowPairs& x, const ColumnPairs& y) {
      const auto term = [&](int n) { return oriented(x[n][i].part[0]) + oriented(y[n][j].part[0]); };
      float& total = totals.at[i][j].part[0];
      total = best<SIGNS>(total, term(0), term(1));
    });
  }

 public:
  // Whether the panel is done. If not, the totals are still no better than the true ones.
  template <typename Read, typename Midway>
  __device__ bool add_panel(Tile& totals, int first_term, Read read, Midway midway) {
    if (signs == MIXED && first_term / DEPTH % PANELS_PER_LOOK == 1) {
      signs = all_have_sign(totals, !SUM_IS_MAXIMUM) ? POSITIVE
            : all_have_sign(totals, SUM_IS_MAXIMUM) ? NEGATIVE : MIXED;
      if (signs != MIXED) convert(totals);
    }
    if (signs == POSITIVE) add_pairs<POSITIVE>(totals, read, midway);
    if (signs == NEGATIVE) {
      add_pairs<NEGATIVE>(totals, read, midway);
      if (!all_have_sign(totals, true)) finish(totals);
    }
    return signs != MIXED;
  }

  __device__ void finish(Tile& totals) {
    if (signs != MIXED) convert(totals);
    signs = MIXED;
  }
};
#elif defined(BEST_OF_THREE) && __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1100
// In int32, one instruction adds a term and compares it, but on a unit that works at half the rate.
// So some columns have their terms added by the unit that multiplies, and compared two at a time.
struct Pairing {
  static constexpr int MULTIPLIED = 5 * COLUMNS / 8;
  const int one = gridDim.y;  // The compiler must not know.

  template <typename Read, typename Midway>
  __device__ bool add_panel(Totals<ROWS, COLUMNS>& totals, int, Read read, Midway midway) const {
    for_pairs(read, midway, [&](int i, int j, const RowPairs& x, const ColumnPairs& y) {
      const auto term = [&](int n) {
        int sum;
        asm("mad.lo.s32 %0, %1, %2, %3;" : "=r"(sum) : "r"(x[n][i].part[0]), "r"(one), "r"(y[n][j].part[0]));
        return sum;
      };
      Element& total = totals.at[i][j];
      if (j < MULTIPLIED) total.part[0] = BEST_OF_THREE(total.part[0], term(0), term(1));
      else total = multiply_add(multiply_add(total, x[0][i], y[0][j]), x[1][i], y[1][j]);
    });
    return true;
  }

  template <typename Tile> __device__ void finish(Tile&) {}
};
#else
struct Pairing {
  template <typename... Anything> __device__ bool add_panel(Anything&&...) { return false; }
  template <typename Tile> __device__ void finish(Tile&) {}
};
#endif
