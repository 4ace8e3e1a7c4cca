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

// An *item* is a warpgroup's work at one time: ITEM_ROWS rows by `width` real columns, in one batch. The last
// five numbers say where the link's tables lie in shared memory, in bytes.
struct LinkNumbers { long long width, is_split, down, across, panels, items, rows, terms, columns, small; };

struct Plan {
  Element* tensors[SMALL + LINKS];
  CopyNests copies[2];
  LinkNests nests[LINKS];
  LinkNumbers numbers[LINKS];
  long long links, in_runs[2], turns[2], buffer_bytes;
};

using Short = unsigned short;
struct alignas(8) Item { Short row, column, panel, batch; };
struct alignas(4) Row { Short from, to; };
struct alignas(8) Terms { Short at[4]; };  // Lane 4g + t takes terms t, t + 4, t + 8 and t + 12 of a panel.

extern __shared__ __align__(1024) char shared_memory[];

template <typename T> __device__ inline T* shared_at(long long start) { return (T*)(shared_memory + (int)start); }

// The multipliers have the first two, and the mover the third. After each tile, the mover takes the result.
struct Buffers {
  int loaded, spare, moved;

  __device__ Buffers(const Plan& plan) : loaded(0), spare(plan.buffer_bytes), moved(2 * spare) {}

  __device__ void exchange(const Plan& plan) {
    synchronise<THREADS>(0);
    const int result = plan.links % 2 ? spare : loaded;
    spare += loaded - result, loaded = moved, moved = result;
  }
};

// The place among eight, or among a panel's sixteen terms, at which the tensor cores give lane t its j-th.
__device__ constexpr unsigned place_of(unsigned j, unsigned t) { return j / 2 * 8 + 2 * t + j % 2; }

// A panel of a small tensor, either split or as it is. Lane 4g + t has columns t, t + 4 and so on.
template <int WIDTH> using SplitPanel = PartPanel<WIDTH, DEPTH>[PARTS];
template <int WIDTH> using PlainPanel = Scalar[DEPTH][WIDTH + 4];  // The padding spreads the lanes over the banks.

__device__ inline unsigned scalar_at(unsigned j, unsigned t) { return SCALARS == 2 ? 8 * j + 2 * t : place_of(j, t); }

// Rows and columns are padded by repeating the last, and the small tensor's terms with zeros.
__device__ inline Offset entry(const Offset* table, const Nest& nest, unsigned i) {
  return __ldg(table + min(i, unsigned(nest.trips) - 1));
}

__device__ inline void write_tables(const LinkNests& nests, const LinkNumbers& numbers) {
  const unsigned down = numbers.down, across = numbers.across, batch = nests.batch.trips, columns = numbers.width / SCALARS;
  for (unsigned i = threadIdx.x; i < batch * down * across; i += MULTIPLIERS) {
    const unsigned each = i / across / down;
    shared_at<Item>(numbers.items)[i] = {Short(i / across * ITEM_ROWS), Short(i % across * columns),
                                         Short((each * across + i % across) * unsigned(numbers.panels)), Short(each)};
  }
  for (unsigned i = threadIdx.x; i < batch * down * ITEM_ROWS; i += MULTIPLIERS) {
    const unsigned each = i / (down * ITEM_ROWS), row = i % (down * ITEM_ROWS);
    shared_at<Row>(numbers.rows)[i] = {Short(nests.batch.a[each] + entry(nests.rows.a, nests.rows, row)),
                                       Short(nests.batch.c[each] + entry(nests.rows.c, nests.rows, row))};
  }
  for (unsigned k = threadIdx.x; k < DEPTH * unsigned(numbers.panels); k += MULTIPLIERS)
    shared_at<Terms>(numbers.terms)[k / DEPTH * 4 + k % 4].at[k / 4 % 4] = entry(nests.terms.a, nests.terms, k);
  for (unsigned i = threadIdx.x; i < across * columns; i += MULTIPLIERS)
    shared_at<Short>(numbers.columns)[i] = entry(nests.columns.c, nests.columns, i);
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
      if (IS_SPLIT && numbers.is_split) {
        unsigned parts[PARTS][4];
        for (int j = 0; j < 4; j += 2) split(values[j].part[part], values[j + 1].part[part], parts, j);
        for (int n = 0; n < 2 * PARTS; n++)
          *(unsigned*)shared_at<SplitPanel<WIDTH>>(numbers.small)[panel][n / 2].at(side, place_of(n % 2 * 2, t)) = parts[n / 2][n % 2 * 2];
      } else {
        for (int j = 0; j < 4; j++) shared_at<PlainPanel<WIDTH>>(numbers.small)[panel][4 * j + t][side] = values[j].part[part];
      }
    }
  }
}

// One lane's share of an item.
template <int WIDTH> struct Lane {
  static constexpr int COLUMNS = WIDTH / SCALARS / 4;
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const LinkNumbers& numbers;
  const Item item;
  const Element* source;
  Row rows[LANE_ROWS];
  Element totals[LANE_ROWS][COLUMNS] = {};

  __device__ Lane(const LinkNumbers& numbers, Item item, const Element* source) : numbers(numbers), item(item), source(source) {
    #pragma unroll
    for (int i = 0; i < LANE_ROWS; i++) rows[i] = shared_at<Row>(numbers.rows)[item.row + row_in_item(i)];
  }

  __device__ unsigned row_in_item(int i) const { return threadIdx.x % WARPGROUP / 32 * (ITEM_ROWS / 4) + 8 * i + g; }

  // Reads its terms of a panel, for the tensor cores' rows g and g + 8.
  __device__ void read(Scalar (&values)[2][4], int panel) const {
    const Terms terms = shared_at<Terms>(numbers.terms)[4 * panel + t];
    #pragma unroll
    for (int i = 0; i < 4 * LANE_ROWS; i++) {
      const Element x = source[rows[i / 4].from + terms.at[i % 4]];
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

  template <typename Panel> __device__ void add_split_panels(Panel* panels) {
    #pragma unroll 1
    for (int panel = 0; panel < (int)numbers.panels; panel++) {
      Scalar values[2][4], sums[WIDTH / 8][4];
      unsigned parts[1][PARTS][4];
      read(values, panel);
      #pragma unroll
      for (int i = 0; i < 4; i++) split(values[i % 2][i & 2], values[i % 2][i | 1], parts[0], i);
      multiply_parts(sums, parts, panels[panel]);
      add_sums(sums, 1 / SCALE / SCALE);
    }
  }

  template <typename Panel> __device__ void add_float64_panels(Panel* panels, int terms) {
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

  // A sum of float32 that is shorter than a panel would be less accurate on tensor cores.
  __device__ void add_short_panel(PlainPanel<WIDTH>& panel, int terms) {
    #pragma unroll 2
    for (int k = 0; k < terms; k++) {
      const Short term = shared_at<Terms>(numbers.terms)[k % 4].at[k / 4];
      #pragma unroll
      for (int i = 0; i < LANE_ROWS; i++) {
        const Element x = source[rows[i].from + term];
        #pragma unroll
        for (int j = 0; j < COLUMNS; j++) totals[i][j] = multiply_add(totals[i][j], x, *(Element*)&panel[k][scalar_at(j, t)]);
      }
    }
  }

  __device__ Element& output(Element* target, const Row& row, int j) const {
    return target[row.to + shared_at<Short>(numbers.columns)[item.column + 4 * j + t]];
  }

  // Gives whether all the totals are finite.
  __device__ bool write(Element* target) const {
    Element* places[LANE_ROWS * COLUMNS];  // All are looked up first, since a store might change the table.
    Scalar zeros[2] = {};
    #pragma unroll
    for (int i = 0; i < LANE_ROWS * COLUMNS; i++) places[i] = &output(target, rows[i / COLUMNS], i % COLUMNS);
    #pragma unroll
    for (int i = 0; i < LANE_ROWS * COLUMNS; i++) {
      const Element total = *places[i] = totals[i / COLUMNS][i % COLUMNS];
      for (int part = 0; part < SCALARS; part++) zeros[(i + part) % 2] += 0 * total.part[part];
    }
    return zeros[0] + zeros[1] == 0;
  }

  // Splitting turns an infinity into NaN and overflows early, so plain arithmetic redoes what is not finite.
  __device__ void repair(Element* target, const LinkNests& nests, const Element* small) const {
    #pragma unroll 1
    for (int i = 0; i < LANE_ROWS * COLUMNS; i++) {
      const Row row = shared_at<Row>(numbers.rows)[item.row + row_in_item(i / COLUMNS)];
      Element &written = output(target, row, i % COLUMNS), total = written;
      if (isfinite(total.part[0]) && isfinite(total.part[SCALARS - 1])) continue;
      const Element* line = small + nests.batch.b[item.batch] + entry(nests.columns.b, nests.columns, item.column + i % COLUMNS * 4 + t);
      total = zero();
      for (int k = 0; k < (int)nests.terms.trips; k++) total = multiply_add(total, source[row.from + nests.terms.a[k]], line[nests.terms.b[k]]);
      written = total;
    }
  }
};

template <int WIDTH> __device__ inline void run_link(const Plan& plan, int link, const Element* source, Element* target) {
  const LinkNests& nests = plan.nests[link];
  const LinkNumbers& numbers = plan.numbers[link];
  const int items = int(nests.batch.trips) * int(numbers.down) * int(numbers.across);
  #pragma unroll 1
  for (int i = __shfl_sync(~0u, threadIdx.x / WARPGROUP, 0); i < items; i += GROUPS) {
    Lane<WIDTH> lane(numbers, shared_at<Item>(numbers.items)[i], source);
    auto* plain = shared_at<PlainPanel<WIDTH>>(numbers.small) + lane.item.panel;
    if constexpr (!IS_SPLIT) lane.add_float64_panels(plain, nests.terms.trips);
    else if (numbers.is_split) lane.add_split_panels(shared_at<SplitPanel<WIDTH>>(numbers.small) + lane.item.panel);
    else lane.add_short_panel(*plain, nests.terms.trips);
    if (!lane.write(target) && IS_SPLIT && numbers.is_split) lane.repair(target, nests, plan.tensors[SMALL + link]);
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
    write_tables(plan.nests[link], plan.numbers[link]);
    FOR_WIDTH(plan.numbers[link].width, write_panels, plan.nests[link], plan.numbers[link], plan.tensors[SMALL + link]);
  }
  publish_panels();
  Buffers buffers(plan);
  buffers.exchange(plan);
  for (int tile = blockIdx.x; tile < tile_count(plan); tile += gridDim.x) {
    #pragma unroll 1
    for (int link = 0; link < (int)plan.links; link++) {
      if (link > 0) synchronise<MULTIPLIERS>(1);
      const int source = link % 2 ? buffers.spare : buffers.loaded, target = buffers.loaded + buffers.spare - source;
      FOR_WIDTH(plan.numbers[link].width, run_link, plan, link, shared_at<Element>(source), shared_at<Element>(target));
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

  __device__ Offset* turns() const { return shared_at<Offset>(plan.turns[PLACE]); }

  __device__ Mover(const Plan& plan) : plan(plan) {
    for (unsigned i = member; i < padded; i += WARPGROUP) turns()[i] = nests.turns.a[i], turns()[padded + i] = nests.turns.b[i];
  }

  __device__ Offset look_up(int tile) const { return Origin(nests.inner, nests.outer, min(tile, tile_count(plan) - 1)).a; }

  __device__ void start(Offset origin, int buffer) const {
    if (member >= nests.threads.trips) return;
    const Nest own = {turns(), turns() + padded, nullptr, nests.turns.trips};
    move<PLACE == FIRST>(own, plan.in_runs[PLACE], plan.tensors[PLACE] + origin + far, shared_at<Element>(buffer) + (int)near);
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
