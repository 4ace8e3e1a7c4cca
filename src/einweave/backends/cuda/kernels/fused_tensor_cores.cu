// The kernel for a chain of sums of products on tensor cores. A thread block stays on its
// multiprocessor, and keeps the small tensors in shared memory. While GROUPS warpgroups take one tile of
// the large tensor through every link, another writes out the last tile and copies in the next.
//
// A complex row counts as two real ones, its real and its imaginary part, and a complex column as two
// real ones too. So one lane gets all four real sums of an output, and a small tensor is stored only once.

#include "mma.cuh"
#include "chain.cuh"

constexpr int MULTIPLIERS = GROUPS * WARPGROUP, THREADS = MULTIPLIERS + WARPGROUP;
constexpr int DEPTH = 16;  // the terms of a panel
constexpr int LANE_ROWS = 2 / SCALARS, ITEM_ROWS = 32 * LANE_ROWS;

// Tables `a` hold offsets in the tile that a link reads, `c` in the one that it makes, and `b` in its small tensor.
struct LinkNests { Nest rows, terms, columns, batch; };

// An *item* is a warpgroup's work at one time: ITEM_ROWS rows by `width` real columns, in one batch. A batch
// has `down` by `across` of them. The other numbers say where the link's tables start in shared memory.
struct LinkNumbers { long long width, down, across, panels, items, rows, terms, columns, small; };

struct Plan {
  Element* tensors[SMALL + LINKS];
  CopyNests copies[2];
  LinkNests nests[LINKS];
  LinkNumbers numbers[LINKS];
  long long links, in_runs[2], turns[2], buffer_bytes;
};

// Items are short, so all that they need is looked up, mostly as addresses or as offsets in bytes.
struct alignas(8) Item { unsigned columns, small; };
struct alignas(4) Row { unsigned short from, to; };  // These count elements.
template <int COUNT> struct alignas(COUNT < 4 ? 4 * COUNT : 16) Offsets { unsigned at[COUNT]; };
using Terms = Offsets<4>;  // Lane 4g + t takes terms t, t + 4, t + 8 and t + 12 of a panel.

extern __shared__ __align__(1024) char shared_memory[];

__device__ inline unsigned address_of(long long start) { return shared_address(shared_memory) + unsigned(start); }
template <typename T> __device__ inline T* at(unsigned address) { return (T*)__cvta_shared_to_generic(address); }

// The same number, but one that the compiler would otherwise work out again for every item.
__device__ inline unsigned kept(unsigned number) {
  asm volatile("" : "+r"(number));
  return number;
}

// The multipliers have the first two, and the mover the third. After each tile, the mover takes the result.
struct Buffers {
  unsigned loaded, spare, moved;

  __device__ Buffers(const Plan& plan) : loaded(address_of(0)), spare(loaded + plan.buffer_bytes), moved(2 * spare - loaded) {}

  __device__ void exchange(const Plan& plan) {
    synchronise<THREADS>(0);
    const unsigned result = plan.links % 2 ? spare : loaded;
    spare += loaded - result, loaded = moved, moved = result;
  }
};

// The place among eight, or among a panel's sixteen terms, at which the tensor cores give lane t its j-th.
__device__ constexpr unsigned place_of(unsigned j, unsigned t) { return j / 2 * 8 + 2 * t + j % 2; }

// A sum of float32 that is shorter than a panel would be less accurate on tensor cores.
__device__ inline bool is_split(const LinkNests& nests) { return IS_SPLIT && int(nests.terms.trips) >= DEPTH; }

// A panel of a small tensor, either split or as it is. Lane 4g + t has columns t, t + 4 and so on.
template <int WIDTH> using SplitPanel = PartPanel<WIDTH, DEPTH>[PARTS];
template <int WIDTH> using PlainPanel = Scalar[DEPTH][WIDTH + 4];  // The padding spreads the lanes over the banks.

__device__ inline unsigned scalar_at(unsigned j, unsigned t) { return SCALARS == 2 ? 8 * j + 2 * t : place_of(j, t); }

// Rows and columns are padded by repeating the last, and the small tensor's terms with zeros.
__device__ inline Offset entry(const Offset* table, const Nest& nest, unsigned i) {
  return __ldg(table + min(i, unsigned(nest.trips) - 1));
}

// Where an item lies.
struct Position {
  unsigned across, down, batch;

  __device__ Position(const LinkNumbers& numbers, unsigned item)
      : across(item % unsigned(numbers.across)), down(item / unsigned(numbers.across) % unsigned(numbers.down)),
        batch(item / unsigned(numbers.across * numbers.down)) {}
};

__device__ inline unsigned item_count(const LinkNests& nests, const LinkNumbers& numbers) {
  return unsigned(nests.batch.trips) * unsigned(numbers.down) * unsigned(numbers.across);
}

template <int WIDTH> __device__ inline void write_tables(const LinkNests& nests, const LinkNumbers& numbers) {
  constexpr unsigned COLUMNS = WIDTH / SCALARS;
  const unsigned panels_bytes = numbers.panels * (is_split(nests) ? sizeof(SplitPanel<WIDTH>) : sizeof(PlainPanel<WIDTH>));
  for (unsigned i = threadIdx.x; i < item_count(nests, numbers) * ITEM_ROWS; i += MULTIPLIERS) {
    const Position item(numbers, i / ITEM_ROWS);
    const unsigned row = item.down * ITEM_ROWS + i % ITEM_ROWS, piece = item.batch * numbers.across + item.across;
    Row& own = at<Row>(address_of(numbers.rows))[i];
    own.from = nests.batch.a[item.batch] + entry(nests.rows.a, nests.rows, row);
    own.to = nests.batch.c[item.batch] + entry(nests.rows.c, nests.rows, row);
    if (i % ITEM_ROWS == 0)
      at<Item>(address_of(numbers.items))[i / ITEM_ROWS] =
          {address_of(numbers.columns) + item.across * 4 * COLUMNS, address_of(numbers.small) + piece * panels_bytes};
  }
  for (unsigned k = threadIdx.x; k < DEPTH * unsigned(numbers.panels); k += MULTIPLIERS)
    at<Terms>(address_of(numbers.terms))[k / DEPTH * 4 + k % 4].at[k / 4 % 4] = sizeof(Element) * entry(nests.terms.a, nests.terms, k);
  for (unsigned j = threadIdx.x; j < unsigned(numbers.across) * COLUMNS; j += MULTIPLIERS)
    at<Offsets<COLUMNS / 4>>(address_of(numbers.columns))[j / COLUMNS * 4 + j % 4].at[j % COLUMNS / 4] =
        sizeof(Element) * entry(nests.columns.c, nests.columns, j);
}

// Each thread takes one column of a panel at a time, and those of its terms that one lane will have.
template <int WIDTH> __device__ inline void write_panels(const LinkNests& nests, const LinkNumbers& numbers, const Element* small) {
  constexpr unsigned COLUMNS = WIDTH / SCALARS;
  const unsigned panels = numbers.panels, across = numbers.across;
  for (unsigned i = threadIdx.x; i < unsigned(nests.batch.trips) * across * panels * 4 * COLUMNS; i += MULTIPLIERS) {
    const unsigned t = i % 4, column = i / 4 % COLUMNS, panel = i / 4 / COLUMNS, piece = panel / panels;
    const Element* line = small + nests.batch.b[piece / across] + entry(nests.columns.b, nests.columns, piece % across * COLUMNS + column);
    Element values[4];
    for (unsigned j = 0, k = panel % panels * DEPTH + t; j < 4; j++, k += 4)
      values[j] = k < nests.terms.trips ? line[nests.terms.b[k]] : zero();
    for (int part = 0; part < SCALARS; part++) {
      const unsigned side = scalar_at(column / 4, column % 4) + part;
      if (is_split(nests)) {
        unsigned parts[PARTS][4];
        for (int j = 0; j < 4; j += 2) split(values[j].part[part], values[j + 1].part[part], parts, j);
        for (int n = 0; n < 2 * PARTS; n++)
          *(unsigned*)at<SplitPanel<WIDTH>>(address_of(numbers.small))[panel][n / 2].at(side, place_of(n % 2 * 2, t)) = parts[n / 2][n % 2 * 2];
      } else {
        for (int j = 0; j < 4; j++) at<PlainPanel<WIDTH>>(address_of(numbers.small))[panel][4 * j + t][side] = values[j].part[part];
      }
    }
  }
}

// One lane's share of an item.
template <int WIDTH> struct Lane {
  static constexpr int COLUMNS = WIDTH / SCALARS / 4;
  const unsigned g, t, terms_address;
  Item item;
  unsigned from[LANE_ROWS], to[LANE_ROWS];  // the addresses of its rows
  Element totals[LANE_ROWS][COLUMNS] = {};

  // Reads its terms of a panel, for the tensor cores' rows g and g + 8.
  __device__ void read(Scalar (&values)[2][4], int panel) const {
    const Terms terms = at<Terms>(terms_address)[4 * panel + t];
    #pragma unroll
    for (int i = 0; i < 4 * LANE_ROWS; i++) {
      const Element x = *at<Element>(from[i / 4] + terms.at[i % 4]);
      for (int part = 0; part < SCALARS; part++) values[i / 4 + part][i % 4] = x.part[part];
    }
  }

  __device__ void add_sums(const Scalar (&sums)[WIDTH / 8][4], Scalar scale) {
    #pragma unroll
    for (int i = 0; i < WIDTH / 8; i++)
      #pragma unroll
      for (int j = 0; j < 2 * LANE_ROWS; j++) {
        const auto& x = sums[i];
        if constexpr (SCALARS == 2) totals[0][i].part[j] += scale * (j ? x[1] + x[2] : x[0] - x[3]);
        else totals[j / 2][2 * i + j % 2].part[0] += scale * x[j];
      }
  }

  __device__ void add_split_panels(int terms) {
    #pragma unroll 1
    for (int panel = 0; terms > 0; panel++, terms -= DEPTH) {
      Scalar values[2][4], sums[WIDTH / 8][4];
      unsigned parts[1][PARTS][4];
      read(values, panel);
      #pragma unroll
      for (int i = 0; i < 4; i++) split(values[i % 2][i & 2], values[i % 2][i | 1], parts[0], i);
      multiply_parts(sums, parts, *at<SplitPanel<WIDTH>>(item.small + panel * sizeof(SplitPanel<WIDTH>)));
      add_sums(sums, 1 / SCALE / SCALE);
    }
  }

  __device__ void add_float64_panels(int terms) {
    const auto* panels = at<PlainPanel<WIDTH>>(item.small);
    Scalar sums[WIDTH / 8][4] = {};
    #pragma unroll 1
    for (int panel = 0; terms > 0; panel++, terms -= DEPTH) {
      Scalar values[2][4];
      read(values, panel);
      #pragma unroll
      for (int j = 0; j < 4; j += 2) {
        if (4 * j >= terms) break;
        Scalar x[4];  // The padding repeats a term, which may be infinite.
        for (int i = 0; i < 4; i++) x[i] = int(4 * (j + i / 2) + t) < terms ? values[i % 2][j + i / 2] : 0;
        #pragma unroll
        for (int i = 0; i < WIDTH / 8; i++)
          add_products(sums[i], x, {panels[panel][4 * j + t][8 * i + g], panels[panel][4 * j + 4 + t][8 * i + g]});
      }
    }
    add_sums(sums, 1);
  }

  __device__ void add_short_panel(int terms) {
    const auto& panel = *at<PlainPanel<WIDTH>>(item.small);
    #pragma unroll 4
    for (int k = 0; k < terms; k++) {
      const unsigned term = at<Terms>(terms_address)[k % 4].at[k / 4];
      #pragma unroll
      for (int i = 0; i < LANE_ROWS; i++) {
        const Element x = *at<Element>(from[i] + term);
        #pragma unroll
        for (int j = 0; j < COLUMNS; j++) totals[i][j] = multiply_add(totals[i][j], x, *(Element*)&panel[k][scalar_at(j, t)]);
      }
    }
  }

  // Gives whether all the totals are finite.
  __device__ bool write() const {
    const auto columns = at<Offsets<COLUMNS>>(item.columns)[t];
    Scalar zeros[2] = {};
    #pragma unroll
    for (int i = 0; i < LANE_ROWS * COLUMNS; i++) {
      const Element total = *at<Element>(to[i / COLUMNS] + columns.at[i % COLUMNS]) = totals[i / COLUMNS][i % COLUMNS];
      for (int part = 0; part < SCALARS; part++) zeros[(i + part) % 2] += 0 * total.part[part];
    }
    return zeros[0] + zeros[1] == 0;
  }

  // Splitting turns an infinity into NaN and overflows early, so plain arithmetic redoes what is not finite.
  __device__ void repair(const LinkNests& nests, const Element* small, Position position) const {
    #pragma unroll 1
    for (int i = 0; i < LANE_ROWS * COLUMNS; i++) {
      const unsigned j = i % COLUMNS, column = 4 * (position.across * COLUMNS + j) + t;
      const Element* row = at<Element>(i < COLUMNS ? from[0] : from[LANE_ROWS - 1]);
      Element& written = *at<Element>((i < COLUMNS ? to[0] : to[LANE_ROWS - 1]) + at<Offsets<COLUMNS>>(item.columns)[t].at[j]);
      if (isfinite(written.part[0]) && isfinite(written.part[SCALARS - 1])) continue;
      const Element* line = small + nests.batch.b[position.batch] + entry(nests.columns.b, nests.columns, column);
      Element total = zero();
      for (int k = 0; k < (int)nests.terms.trips; k++) total = multiply_add(total, row[nests.terms.a[k]], line[nests.terms.b[k]]);
      written = total;
    }
  }
};

template <int WIDTH> __device__ inline void run_link(const Plan& plan, int link, unsigned source, unsigned target) {
  const LinkNests& nests = plan.nests[link];
  const LinkNumbers& numbers = plan.numbers[link];
  const unsigned g = threadIdx.x % 32 / 4, t = kept(threadIdx.x % 4), first_row = threadIdx.x % WARPGROUP / 32 * (ITEM_ROWS / 4) + g;
  const unsigned items = kept(address_of(numbers.items)), rows = kept(address_of(numbers.rows) + first_row * sizeof(Row));
  const unsigned terms_address = kept(address_of(numbers.terms)), terms = nests.terms.trips, count = item_count(nests, numbers);
  #pragma unroll 1
  for (unsigned index = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0); index < count; index += GROUPS) {
    Lane<WIDTH> lane{g, t, terms_address, at<Item>(items)[index]};
    #pragma unroll
    for (int i = 0; i < LANE_ROWS; i++) {
      const Row row = at<Row>(rows)[index * ITEM_ROWS + 8 * i];
      lane.from[i] = source + row.from * sizeof(Element), lane.to[i] = target + row.to * sizeof(Element);
    }
    if constexpr (!IS_SPLIT) lane.add_float64_panels(terms);
    else if (is_split(nests)) lane.add_split_panels(terms);
    else lane.add_short_panel(terms);
    if (!lane.write() && is_split(nests)) lane.repair(nests, plan.tensors[SMALL + link], {numbers, index});
    __syncwarp();
  }
}

#define FOR_WIDTH(width, function, ...) \
  if (width == 16) function<16>(__VA_ARGS__); \
  else if (width == 32 || MAX_WIDTH == 32) function<32>(__VA_ARGS__); \
  else function<MAX_WIDTH>(__VA_ARGS__)

__device__ inline int tile_count(const Plan& plan) { return plan.copies[FIRST].inner.trips * plan.copies[FIRST].outer.trips; }

__device__ inline void multiply_tiles(const Plan& plan) {
  #pragma unroll 1
  for (int link = 0; link < (int)plan.links; link++) {
    FOR_WIDTH(plan.numbers[link].width, write_tables, plan.nests[link], plan.numbers[link]);
    FOR_WIDTH(plan.numbers[link].width, write_panels, plan.nests[link], plan.numbers[link], plan.tensors[SMALL + link]);
  }
  publish_panels();
  Buffers buffers(plan);
  buffers.exchange(plan);
  for (int tile = blockIdx.x; tile < tile_count(plan); tile += gridDim.x) {
    #pragma unroll 1
    for (int link = 0; link < (int)plan.links; link++) {
      if (link > 0) synchronise<MULTIPLIERS>(1);
      const unsigned source = link % 2 ? buffers.spare : buffers.loaded, target = buffers.loaded + buffers.spare - source;
      FOR_WIDTH(plan.numbers[link].width, run_link, plan, link, source, target);
    }
    buffers.exchange(plan);
  }
}

// One thread's share in moving the tiles of the first tensor or the last. A load from global memory would
// wait for all earlier copies, so the table of its turns is kept in shared memory.
template <int PLACE> struct Mover {
  const Plan& plan;
  const CopyNests& nests = plan.copies[PLACE];
  const unsigned member = threadIdx.x % WARPGROUP, padded = (unsigned(nests.turns.trips) + 3) / 4 * 4;
  const Offset far = entry(nests.threads.a, nests.threads, member), near = entry(nests.threads.b, nests.threads, member);

  __device__ Offset* turns() const { return at<Offset>(address_of(plan.turns[PLACE])); }

  __device__ Mover(const Plan& plan) : plan(plan) {
    for (unsigned i = member; i < padded; i += WARPGROUP) turns()[i] = nests.turns.a[i], turns()[padded + i] = nests.turns.b[i];
  }

  __device__ Offset look_up(int tile) const { return Origin(nests.inner, nests.outer, min(tile, tile_count(plan) - 1)).a; }

  __device__ void start(Offset origin, unsigned buffer) const {
    if (member >= nests.threads.trips) return;
    const Nest own = {turns(), turns() + padded, nullptr, nests.turns.trips};
    move<PLACE == FIRST>(own, plan.in_runs[PLACE], plan.tensors[PLACE] + origin + far, at<Element>(buffer) + (int)near);
  }
};

__device__ inline void move_tiles(const Plan& plan) {
  const Mover<FIRST> in(plan);
  const Mover<LAST> out(plan);
  Buffers buffers(plan);
  const int tiles = tile_count(plan), stride = gridDim.x;
  Offset coming = in.look_up(blockIdx.x), leaving = 0;
  for (int tile = blockIdx.x;; tile += stride) {  // the tile that comes in
    const Offset next_coming = in.look_up(tile + stride), next_leaving = out.look_up(max(tile - stride, 0));
    if (tile >= 2 * stride) out.start(leaving, buffers.moved);
    if (tile - stride >= tiles) break;
    synchronise<WARPGROUP>(2);
    if (tile < tiles) in.start(coming, buffers.moved);
    asm volatile("cp.async.wait_all;" ::: "memory");
    buffers.exchange(plan);
    coming = next_coming, leaving = next_leaving;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) step(const __grid_constant__ Plan plan) {
  if (threadIdx.x < MULTIPLIERS) multiply_tiles(plan);
  else move_tiles(plan);
}
