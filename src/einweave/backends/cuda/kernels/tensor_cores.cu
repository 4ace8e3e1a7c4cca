// The kernel for sums of products on tensor cores, in any layout. A thread block stays on its
// multiprocessor and takes one tile of the result after another. Its warpgroups form a pipeline: one
// copies panels into shared memory, one splits b's if they are float32, and GROUPS of them multiply.
//
// A complex product is a real one with twice the terms and columns, in which b's element x + iy is the
// matrix (x, y; -y, x).

#include "mma.cuh"
#include "panels.cuh"

constexpr int ROWS = 64 * GROUPS, WIDTH = SCALARS * COLUMNS, MULTIPLIERS = GROUPS * WARPGROUP;
constexpr int THREADS = MULTIPLIERS + (IS_SPLIT ? 2 : 1) * WARPGROUP;

template <bool IS_FIRST, typename First, typename Second> struct Either { using Type = Second; };
template <typename First, typename Second> struct Either<true, First, Second> { using Type = First; };

using Sums = Either<sizeof(Scalar) == 8, double, float>::Type[WIDTH / 8][4];

struct Plan {
  Nest rows, columns, terms;
  Nest written, positions;  // the rows in the order in which they are written, and each one's place in it
  Nest inner, outer;
  long long height, width;  // how much of a tile is used
};

struct Tile { Offset a, b, c; unsigned row, column; };

// The result leaves through shared memory, OUT_COLUMNS at a time, so that it is written in runs. The
// warpgroups of a team do that together, and one team can multiply while another writes.
constexpr int TEAM_ROWS = 64 * TEAM_GROUPS, TEAM = WARPGROUP * TEAM_GROUPS;
constexpr int OUT_FAST = C_ALONG_ROWS ? TEAM_ROWS : OUT_COLUMNS, OUT_SLOW = C_ALONG_ROWS ? OUT_COLUMNS : TEAM_ROWS;
constexpr int OUT_PADDING = C_ALONG_ROWS ? SCALARS * 16 / sizeof(Element) : 8 / SCALARS;  // spreads a warp over the banks

struct Outgoing {
  alignas(16) Element elements[OUT_SLOW][OUT_FAST + OUT_PADDING];
  Offset rows[TEAM_ROWS], columns[COLUMNS];

  // A warp's rows may be far apart in the order of writing, so their runs are swizzled.
  __device__ Element& at(unsigned row, unsigned column) {
    constexpr unsigned RUN = 16 / sizeof(Element);
    return C_ALONG_ROWS ? elements[column][row ^ row / (8 * RUN) % 8 * RUN] : elements[row][column];
  }
};

// Panels take the slots in turn, and each barrier has a round for each turn.
struct Shared {
  Panel<ROWS, A_ALONG_TERMS> a[SLOTS];
  Panel<COLUMNS, B_ALONG_TERMS> b[SLOTS];
  Either<IS_SPLIT, PartPanel<WIDTH, SCALARS * DEPTH>, char>::Type b_parts[SPLIT_SLOTS][PARTS];
  Outgoing out[GROUPS / TEAM_GROUPS];
  Tile tiles[SLOTS];
  Barrier is_copied[SLOTS], is_split[SPLIT_SLOTS], is_used[SLOTS];

  __device__ void wait_until_copied(unsigned panel) { is_copied[panel % SLOTS].wait(panel / SLOTS); }
  __device__ void wait_until_used(unsigned panel) { is_used[panel % SLOTS].wait(panel / SLOTS); }
  __device__ void wait_until_ready(unsigned panel) {
    if (IS_SPLIT) is_split[panel % SPLIT_SLOTS].wait(panel / SPLIT_SLOTS);
    else wait_until_copied(panel);
  }
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch must allow for all of this");

// Tiles are taken in bands of rows, so that those under way share their panels in the cache.
// The last tile along a side moves back to end where the side ends.
struct Tiles {
  static constexpr unsigned BAND = 8;
  const Plan& plan;
  const unsigned down = unsigned(plan.rows.trips + plan.height - 1) / unsigned(plan.height);
  const unsigned across = unsigned(plan.columns.trips + plan.width - 1) / unsigned(plan.width);
  const unsigned count = down * across * unsigned(plan.inner.trips * plan.outer.trips);

  // The first six lanes each look up one part of the origin: in a, b and c, by the inner nest and the outer.
  struct Lookup {
    Offset part;
    unsigned row, column;

    __device__ Tile tile() const {
      const Offset whole = part + __shfl_down_sync(~0u, part, 3);
      return {__shfl_sync(~0u, whole, 0), __shfl_sync(~0u, whole, 1), __shfl_sync(~0u, whole, 2), row, column};
    }
  };

  __device__ Lookup look_up(unsigned index) const {
    const unsigned task = index / (down * across), within = index - task * down * across;
    const unsigned band = within / (BAND * across) * BAND, rest = within - band * across, rows = min(BAND, down - band);
    const unsigned lane = threadIdx.x % 32, slow = task / unsigned(plan.inner.trips);
    const Nest& nest = lane < 3 ? plan.inner : plan.outer;
    const Offset* table = lane % 3 == 0 ? nest.a : lane % 3 == 1 ? nest.b : nest.c;
    return {__ldg(table + (lane < 3 ? task - slow * unsigned(plan.inner.trips) : slow)),
            min((band + rest % rows) * unsigned(plan.height), unsigned(plan.rows.trips - plan.height)),
            min(rest / rows * unsigned(plan.width), unsigned(plan.columns.trips - plan.width))};
  }
};

// Each thread takes eight scalars of a column at a time.
template <typename B, typename Parts> __device__ inline void split_panel(B& b, Parts& b_parts) {
  constexpr int ITEMS = WIDTH * SCALARS * DEPTH / 8;
  #pragma unroll
  for (int first = 0; first < ITEMS; first += WARPGROUP) {
    const unsigned item = first + threadIdx.x % WARPGROUP, column = item % WIDTH, k = item / WIDTH * 8;
    if (ITEMS % WARPGROUP && item >= ITEMS) break;
    Scalar values[8];
    unsigned parts[PARTS][4];
    b.read(values, column / SCALARS, k);
    #pragma unroll
    for (int i = 0; i < 4; i++) {
      const float x = values[2 * i], y = values[2 * i + 1];
      if (SCALARS == 1) split(x, y, parts, i);
      else split(column % 2 ? y : x, column % 2 ? x : -y, parts, i);
    }
    #pragma unroll
    for (int i = 0; i < PARTS; i++) *(uint4*)b_parts[i].at(column, k) = {parts[i][0], parts[i][1], parts[i][2], parts[i][3]};
  }
}

// A load waits for all earlier copies, so each panel is looked up before the last one's copies start.
__device__ inline void copy_panels(const Element* a, const Element* b, const Plan& plan, Shared& shared) {
  const Tiles tiles{plan};
  const unsigned terms = plan.terms.trips;
  Copier<ROWS, A_ALONG_TERMS, A_RUN> next_a;
  Copier<COLUMNS, B_ALONG_TERMS, B_RUN> next_b;
  Tiles::Lookup next;
  unsigned index = blockIdx.x, first = 0;
  const auto look_up = [&] {
    if (first == 0) {
      next = tiles.look_up(min(index, tiles.count - 1));
      next_a.look_up_side(plan.rows.a + next.row, plan.height);
      next_b.look_up_side(plan.columns.b + next.column, plan.width);
    }
    next_a.look_up_terms(plan.terms.a + first);
    next_b.look_up_terms(plan.terms.b + first);
  };

  look_up();
  #pragma unroll 1
  for (unsigned panel = 0; index < tiles.count; panel++) {
    const auto from_a = next_a;
    const auto from_b = next_b;
    const Tile tile = next.tile();
    const unsigned count = terms - first, slot = panel % SLOTS;
    if ((first += DEPTH) >= terms) first = 0, index += gridDim.x;
    look_up();
    if (panel >= SLOTS) shared.wait_until_used(panel - SLOTS);
    if (threadIdx.x % WARPGROUP == 0) shared.tiles[slot] = tile;
    from_a.start(shared.a[slot], opaque(a + tile.a), count);
    from_b.start(shared.b[slot], opaque(b + tile.b), count);
    shared.is_copied[slot].arrive_with_copies();
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

template <typename Memory> __device__ inline void split_panels(const Plan& plan, Memory& shared) {
  const unsigned tiles = (Tiles{plan}.count - blockIdx.x + gridDim.x - 1) / gridDim.x;
  const unsigned panels = tiles * (unsigned(plan.terms.trips + DEPTH - 1) / DEPTH);
  #pragma unroll 1
  for (unsigned panel = 0; panel < panels; panel++) {
    shared.wait_until_copied(panel);
    if (panel >= SPLIT_SLOTS) shared.wait_until_used(panel - SPLIT_SLOTS);
    if constexpr (IS_SPLIT) split_panel(shared.b[panel % SLOTS], shared.b_parts[panel % SPLIT_SLOTS]);
    publish_panels();
    shared.is_split[panel % SPLIT_SLOTS].arrive();
  }
}

// A multiplying thread has this row and the eighth after it.
__device__ inline unsigned first_row() { return threadIdx.x / 32 * 16; }
__device__ inline unsigned my_row() { return first_row() + threadIdx.x % 32 / 4; }
__device__ inline unsigned my_column(int output) {
  return SCALARS == 2 ? 4 * output + threadIdx.x % 4 : output / 2 * 8 + threadIdx.x % 4 * 2 + output % 2;
}

template <typename T> __device__ inline auto& sum_of(T& sums, int half, int output, int part) {
  const int scalar = SCALARS * output + part;
  return sums[scalar / 2][2 * half + scalar % 2];
}

template <typename T, typename A, typename B> __device__ inline void add_half_panel(T& totals, A& a, B& b) {
  publish_panels();
  unsigned words[DEPTH / 16][4];
  #pragma unroll
  for (int i = 0; i < DEPTH / 16; i++) read_matrices(words[i], a, first_row(), 16 * i);
  begin_products(totals, words);
  #pragma unroll
  for (int i = 0; i < DEPTH / 16; i++) add_products<false>(totals, words[i], b, 16 * i);
  finish_products(totals);
}

template <typename T, typename A, typename B> __device__ inline void add_split_panel(T& totals, A& a, B& b_parts) {
  unsigned parts[2][PARTS][4];
  #pragma unroll
  for (int i = 0; i < 8; i++) {
    Scalar pair[2];
    a.read(pair, my_row() + i % 2 * 8, i / 2 * 8 + threadIdx.x % 4 * 2);
    split(pair[0], pair[1], parts[i / 4], i % 4);
  }
  T sums;
  multiply_parts(sums, parts, b_parts);
  #pragma unroll
  for (int i = 0; i < WIDTH / 2; i++) totals[i / 4][i % 4] = fmaf(sums[i / 4][i % 4], 1 / SCALE / SCALE, totals[i / 4][i % 4]);
}

template <typename T, typename A, typename B> __device__ inline void add_float64_panel(T& totals, A& a, B& b, unsigned terms) {
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const unsigned other_part = SCALARS == 2 ? g % 2 : 0, sign = SCALARS == 2 ? t % 2 * (1 - g % 2) << 31 : 0;
  #pragma unroll
  for (int k = 0; k < SCALARS * DEPTH; k += 8) {
    if (k >= SCALARS * terms) break;
    double x[4], y[2];
    #pragma unroll
    for (int i = 0; i < 4; i++) x[i] = a.scalar(my_row() + i % 2 * 8, k + i / 2 * 4 + t);
    #pragma unroll
    for (int j = 0; j < WIDTH / 8; j++) {
      #pragma unroll
      for (int i = 0; i < 2; i++) {
        const double value = b.scalar((8 * j + g) / SCALARS, k + 4 * i + (t ^ other_part));
        y[i] = __hiloint2double(__double2hiint(value) ^ sign, __double2loint(value));
      }
      add_products(totals[j], x, y);
    }
  }
}

// Splitting turns an infinity into NaN and overflows early, so plain arithmetic redoes what is not finite.
template <typename T>
__device__ inline void repair(T& totals, const Element* a, const Element* b, const Plan& plan, const Tile& tile) {
  constexpr int OUTPUTS = COLUMNS / 4, AT_ONCE = OUTPUTS % 8 ? (OUTPUTS % 4 ? 2 : 4) : 8;
  float zeros[4] = {};
  #pragma unroll
  for (int i = 0; i < WIDTH / 2; i++) zeros[i % 4] = fmaf(totals[i / 4][i % 4], 0, zeros[i % 4]);
  if (zeros[0] + zeros[1] + zeros[2] + zeros[3] == 0) return;
  #pragma unroll 1
  for (int first = 0; first < OUTPUTS; first += AT_ONCE) {
    Offset rows[2], columns[AT_ONCE];
    for (int i = 0; i < 2; i++) rows[i] = plan.rows.a[tile.row + min(my_row() + 8 * i, unsigned(plan.height) - 1)];
    for (int j = 0; j < AT_ONCE; j++) columns[j] = plan.columns.b[tile.column + min(my_column(first + j), unsigned(plan.width) - 1)];
    Totals<2, AT_ONCE> plain;
    #pragma unroll 2
    for (int k = 0; k < int(plan.terms.trips); k++) {
      const Element *a_term = a + tile.a + __ldg(plan.terms.a + k), *b_term = b + tile.b + __ldg(plan.terms.b + k);
      Element x[2], y[AT_ONCE];
      for (int i = 0; i < 2; i++) x[i] = a_term[rows[i]];
      for (int j = 0; j < AT_ONCE; j++) y[j] = b_term[columns[j]];
      plain.add_products(x, y);
    }
    #pragma unroll
    for (int i = 0; i < 2 * OUTPUTS; i++) {
      const int half = i % 2, output = i / 2;
      const bool is_finite = isfinite(sum_of(totals, half, output, 0)) && isfinite(sum_of(totals, half, output, SCALARS - 1));
      #pragma unroll
      for (int part = 0; part < SCALARS; part++)
        if (output / AT_ONCE * AT_ONCE == first && !is_finite)
          sum_of(totals, half, output, part) = plain(half, output % AT_ONCE).part[part];
    }
  }
}

__device__ inline Element element_of(Sums& totals, int half, int output) {
  if constexpr (IS_HALF) return {{Scalar(narrowed(sum_of(totals, half, output, 0), 0))}};
  Element element;
  for (int part = 0; part < SCALARS; part++) element.part[part] = sum_of(totals, half, output, part);
  return element;
}

// Writes those of the outgoing elements that are among so many rows and columns. Neighbouring threads
// take OUT_PIECE elements along the fast direction, and then go along the other.
__device__ inline void write_out(Element* c, Outgoing& out, int first, int rows, int columns) {
  constexpr int RUNS = OUT_PIECE / C_RUN, ITEMS = OUT_FAST / OUT_PIECE * RUNS * OUT_SLOW;
  constexpr int TURNS = (ITEMS + TEAM - 1) / TEAM, MOST = C_RUN * sizeof(Element) * GROUPS > 32 ? 4 : 8;
  #pragma unroll 2
  for (int start = 0; start < TURNS; start += MOST) {
    Run<C_RUN> runs[MOST];
    Offset offsets[MOST];
    bool is_there[MOST];
    #pragma unroll
    for (int i = 0; i < MOST && i < TURNS; i++) {  // All are read first, so that their waits overlap.
      const unsigned item = (start + i) * TEAM + threadIdx.x % TEAM, slow = item / RUNS % OUT_SLOW;
      const unsigned fast = item % ITEMS / (RUNS * OUT_SLOW) * OUT_PIECE + item % RUNS * C_RUN;
      const int row = C_ALONG_ROWS ? fast : slow, column = C_ALONG_ROWS ? slow : fast;
      runs[i] = (Run<C_RUN>&)out.at(row, column);
      offsets[i] = out.rows[row] + out.columns[first + column];
      is_there[i] = item < ITEMS && row < rows && first + column < columns;
    }
    __syncwarp();
    #pragma unroll
    for (int i = 0; i < MOST && i < TURNS; i++)
      if (is_there[i]) *(Run<C_RUN>*)(c + offsets[i]) = runs[i];
  }
}

// These come from long sums, so they may as well go straight from the registers.
__device__ inline void write_partial_sums(Sums& totals, float* c, const Plan& plan, const Tile& tile) {
  #pragma unroll
  for (int i = 0; i < COLUMNS / 2; i++) {
    const unsigned row = my_row() + i % 2 * 8, column = my_column(i / 2);
    if (row < plan.height && column < plan.width)
      c[__ldg(plan.rows.c + tile.row + row) + __ldg(plan.columns.c + tile.column + column)] = sum_of(totals, i % 2, i / 2, 0);
  }
}

template <typename Memory>
__device__ inline void multiply_panels(const Element* a, const Element* b, Element* c, const Plan& plan, Memory& shared) {
  const unsigned tiles = Tiles{plan}.count, terms = plan.terms.trips, height = plan.height, width = plan.width;
  const unsigned team = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
  Outgoing& out = shared.out[team];
  unsigned positions[2], panel = 0;
  for (int half = 0; half < 2; half++) {
    const unsigned row = my_row() + 8 * half;
    positions[half] = (row < height ? unsigned(__ldg(plan.positions.a + row)) : row) % TEAM_ROWS;
  }
  for (unsigned index = blockIdx.x; index < tiles; index += gridDim.x) {
    shared.wait_until_ready(panel);
    const Tile tile = shared.tiles[panel % SLOTS];
    const Offset row_offset = __ldg(plan.written.c + tile.row + min(team * TEAM_ROWS + member, height - 1));
    const Offset column_offset = __ldg(plan.columns.c + tile.column + min(member, width - 1));
    Sums totals = {};
    #pragma unroll 1
    for (unsigned first = 0; first < terms; first += DEPTH, panel++) {
      shared.wait_until_ready(panel);
      auto& a_panel = shared.a[panel % SLOTS];
      if constexpr (IS_HALF) add_half_panel(totals, a_panel, shared.b[panel % SLOTS]);
      else if constexpr (IS_SPLIT) add_split_panel(totals, a_panel, shared.b_parts[panel % SPLIT_SLOTS]);
      else add_float64_panel(totals, a_panel, shared.b[panel % SLOTS], terms - first);
      __syncwarp();
      if (threadIdx.x % 32 == 0) shared.is_used[panel % SLOTS].arrive();
    }
    if constexpr (IS_SPLIT) repair(totals, a, b, plan, tile);
    if constexpr (WRITES_FLOAT32) write_partial_sums(totals, (float*)c + tile.c, plan, tile);

    #pragma unroll
    for (int first = 0; first < COLUMNS * !WRITES_FLOAT32; first += OUT_COLUMNS) {
      synchronise<TEAM>(1 + team);
      if (first == 0 && member < TEAM_ROWS) out.rows[member] = row_offset;
      if (first == 0 && member < COLUMNS) out.columns[member] = column_offset;
      #pragma unroll
      for (int i = 0; i < OUT_COLUMNS / 2; i++)
        out.at(positions[i % 2], my_column(i / 2)) = element_of(totals, i % 2, first / 4 + i / 2);
      synchronise<TEAM>(1 + team);
      write_out(c + tile.c, out, first, height - team * TEAM_ROWS, width);
    }
  }
}

// On Hopper, the warpgroups that copy and split lend registers to those that multiply.
constexpr int EVEN_REGISTERS = 65536 / THREADS / 8 * 8, SPLITTING_REGISTERS = GROUPS < 4 ? 48 : 40;
constexpr int COPYING_REGISTERS = !IS_SPLIT ? 104 : GROUPS == 2 ? 80 : GROUPS == 3 ? 72 : 56;
constexpr int SPARE_REGISTERS = EVEN_REGISTERS * THREADS / WARPGROUP - COPYING_REGISTERS - IS_SPLIT * SPLITTING_REGISTERS;

template <int COUNT> __device__ inline void keep_registers() {
  if constexpr (HAS_WGMMA && GROUPS > 1 && COPYING_REGISTERS < EVEN_REGISTERS) {
    if constexpr (COUNT < EVEN_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
    else asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
  }
}

extern __shared__ __align__(1024) char shared_memory[];

extern "C" __global__ void __launch_bounds__(THREADS, 1)
step(const Element* __restrict__ a, const Element* __restrict__ b, Element* __restrict__ c, const __grid_constant__ Plan plan) {
  Shared& shared = *(Shared*)shared_memory;
  if (threadIdx.x < SLOTS) {
    shared.is_copied[threadIdx.x].expect(WARPGROUP);
    shared.is_used[threadIdx.x].expect(MULTIPLIERS / 32);
    if (threadIdx.x < SPLIT_SLOTS) shared.is_split[threadIdx.x].expect(WARPGROUP);
  }
  __syncthreads();
  if (threadIdx.x < MULTIPLIERS) {
    keep_registers<SPARE_REGISTERS / GROUPS / 8 * 8>();
    multiply_panels(a, b, c, plan, shared);
  } else if (!IS_SPLIT || threadIdx.x < MULTIPLIERS + WARPGROUP) {
    keep_registers<COPYING_REGISTERS>();
    copy_panels(a, b, plan, shared);
  } else {
    keep_registers<SPLITTING_REGISTERS>();
    split_panels(plan, shared);
  }
}
