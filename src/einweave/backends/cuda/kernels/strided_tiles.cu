// The strided kernel for steps with many rows and columns. A thread block has a tile of the result,
// whose sides arrive as arguments, and each thread that computes has SIDE x SIDE outputs of it. While
// they work on one panel of terms in shared memory, the next is on its way.

#include "strided.cuh"

struct alignas(8) Step {
  int halves, depth_bits;  // A panel has 2^depth_bits terms.
  int row_bits, column_bits;
  int a_term_bits, b_term_bits;  // So many neighbouring threads copy neighbouring terms.
  Parts parts;
  Group batch, rows, columns, terms;
  Axis axes[MAX_AXES];
};

extern __shared__ __align__(16) char shared_memory[];

// One operand's panels. A thread's rows or columns are far apart in the tile, so that neighbouring
// threads write neighbouring outputs. In a panel they lie together, and are read as one run.
struct Side {
  Tensor tensor;
  int bits, term_bits;
  int2* offsets;  // of each row or column: in the operand, and in the result
  Element* panels;

  __device__ int threads() const { return (1 << bits) / SIDE; }

  template <bool IS_A>
  __device__ void start_panel(Element* panel, int pitch, const int2* terms, int count) const {
    const int end = (count + (1 << term_bits) - 1) >> term_bits << term_bits << bits;
    const int thread_bits = __ffs(threads()) - 1;
    #pragma unroll 4
    for (int e = threadIdx.x; e < end; e += blockDim.x) {
      const int i = e >> term_bits & (1 << bits) - 1;
      const int k = e >> term_bits >> bits << term_bits | e & (1 << term_bits) - 1;
      Element* to = panel + (i & threads() - 1) * pitch + k * SIDE + (i >> thread_bits);
      if (k < count) tensor.start_load(to, offsets[i].x + (IS_A ? terms[k].x : terms[k].y));
    }
  }
};

__device__ inline void read_run(Element (&values)[SIDE], const Element* from) {
  #pragma unroll
  for (int i = 0; i < SIDE; i += RUN) {
    const Run<RUN> run = *(const Run<RUN>*)(from + i);
    #pragma unroll
    for (int j = 0; j < RUN; j++) values[i + j] = run.at[j];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
step(void* a_address, void* b_address, void* c_address, const __grid_constant__ Step step) {
  __shared__ int2 table[TABLE_TERMS];
  const int height = 1 << step.row_bits, width = 1 << step.column_bits, depth = 1 << step.depth_bits;
  const int pitch = depth * SIDE + RUN;  // The extra run spreads the threads over the banks.
  const int buffer = (height + width) / SIDE * pitch;
  int2* offsets = (int2*)shared_memory;
  Element* panels = (Element*)(offsets + height + width);
  const Side a{{a_address, bool(step.halves & 1)}, step.row_bits, step.a_term_bits, offsets, panels};
  const Side b{{b_address, bool(step.halves & 2)}, step.column_bits, step.b_term_bits,
               offsets + height, panels + a.threads() * pitch};

  const unsigned across = (step.columns.count - 1 >> step.column_bits) + 1;
  const unsigned down = (step.rows.count - 1 >> step.row_bits) + 1;
  const unsigned part = blockIdx.x / step.parts.blocks, tile = blockIdx.x % step.parts.blocks;
  const int column = tile % across * width, row = tile / across % down * height;
  const Offsets origin = offsets_of(tile / across / down, step.batch, step.axes);
  for (int i = threadIdx.x; i < height + width; i += blockDim.x) {
    const bool is_row = i < height;
    const Offsets at = offsets_of(is_row ? row + i : column + i - height, is_row ? step.rows : step.columns, step.axes);
    offsets[i] = is_row ? int2{origin.a + at.a, origin.c + at.c} : int2{origin.b + at.b, at.c};
  }

  const int x = threadIdx.x & b.threads() - 1, y = threadIdx.x / b.threads();
  const bool computes = y < a.threads();
  const int start = part * step.parts.terms, stop = start + min(step.parts.terms, step.terms.count - start);
  Totals<SIDE, SIDE> totals;
  int now = 0;  // where the present buffer starts
  const auto start_panel = [&](int first, int at) {
    const int position = (first - start) % TABLE_TERMS, count = min(depth, stop - first);
    if (position == 0) tabulate_terms(table, first, min(TABLE_TERMS, stop - first), step.terms, step.axes);
    a.start_panel<true>(a.panels + at, pitch, table + position, count);
    b.start_panel<false>(b.panels + at, pitch, table + position, count);
  };
  for (int first = start - depth; first < stop; first += depth, now = buffer - now) {
    if (first >= start) finish_copies();
    if (first + depth < stop) start_panel(first + depth, now);
    if (first < start || !computes) continue;
    const Element *a_run = a.panels + (buffer - now) + y * pitch, *b_run = b.panels + (buffer - now) + x * pitch;
    const int count = min(depth, stop - first);
    #pragma unroll 4
    for (int k = 0; k < count; k++) {
      Element a_line[SIDE], b_line[SIDE];
      read_run(a_line, a_run + k * SIDE);
      read_run(b_line, b_run + k * SIDE);
      totals.add_products(a_line, b_line);
    }
  }
  if (!computes) return;

  if (totals.is_in_doubt()) {  // This is rare, so a thread does without shared memory.
    (totals = {}).add_with_care(start, stop, [&](int k, Element (&a_line)[SIDE], Element (&b_line)[SIDE]) {
      const Offsets term = offsets_of(k, step.terms, step.axes);
      #pragma unroll
      for (int i = 0; i < SIDE; i++) {
        a_line[i] = a.tensor.load(a.offsets[y + i * a.threads()].x + term.a);
        b_line[i] = b.tensor.load(b.offsets[x + i * b.threads()].x + term.b);
      }
    });
  }
  const Tensor c{c_address, bool(step.halves & 4)};
  #pragma unroll
  for (int i = 0; i < SIDE; i++)
    #pragma unroll
    for (int j = 0; j < SIDE; j++) {
      const int my_row = y + i * a.threads(), my_column = x + j * b.threads();
      if (row + my_row < step.rows.count && column + my_column < step.columns.count)
        c.store(part * step.parts.result_elements + a.offsets[my_row].y + b.offsets[my_column].y, totals(i, j));
    }
}
