// The kernel for a chain of thin steps on one large tensor. A thread block copies a tile of that
// tensor into shared memory, takes it through every link, and copies out what the last one made. So
// the tensors in between never reach global memory. families/fused/plain.py lays out the tile.

#include "chain.cuh"

struct CopyNumbers { long long start, in_runs; };

struct LinkNests { Nest items, columns; };
struct LinkNumbers { long long source, target, terms, term_pitch, padded_columns, width; };

struct Plan {
  Element* tensors[SMALL + LINKS];
  CopyNests copy_nests[SMALL + LINKS];
  LinkNests link_nests[LINKS];
  CopyNumbers copy_numbers[SMALL + LINKS];
  LinkNumbers link_numbers[LINKS];
  long long links;
};

extern __shared__ __align__(16) Element shared_memory[];

template <bool IS_IN> __device__ inline void copy(const Plan& plan, int place) {
  const CopyNests& nests = plan.copy_nests[place];
  if (threadIdx.x >= nests.threads.trips) return;
  const Offset mine = Origin(nests.inner, nests.outer, blockIdx.x).a + __ldg(nests.threads.a + threadIdx.x);
  Element* shared = shared_memory + (int)(plan.copy_numbers[place].start + __ldg(nests.threads.b + threadIdx.x));
  move<IS_IN>(nests.turns, plan.copy_numbers[place].in_runs, plan.tensors[place] + mine, shared);
}

template <int COUNT> __device__ inline void read_runs(Element (&values)[COUNT], const Element* line) {
  constexpr int LENGTH = COUNT < RUN ? COUNT : RUN;
  #pragma unroll
  for (int i = 0; i < COUNT; i += LENGTH) {
    const Run<LENGTH> run = *(const Run<LENGTH>*)(line + i);
    #pragma unroll
    for (int j = 0; j < LENGTH; j++) values[i + j] = run.at[j];
  }
}

// What is computed in the padding of a line or of the columns is never read or never written.
template <int WIDTH> __device__ inline void run_link(const Plan& plan, int link) {
  const Nest &items = plan.link_nests[link].items, &columns = plan.link_nests[link].columns;
  const LinkNumbers& numbers = plan.link_numbers[link];
  const int terms = numbers.terms, term_pitch = numbers.term_pitch, padded = numbers.padded_columns;
  for (int item = threadIdx.x; item < (int)items.trips; item += THREADS) {
    const int small = __ldg(items.b + item), first_column = (unsigned)small % (unsigned)padded;
    const Element* a = shared_memory + (int)(numbers.source + __ldg(items.a + item));
    const Element* b = shared_memory + (int)plan.copy_numbers[SMALL + link].start + small;
    Element* c = shared_memory + (int)(numbers.target + __ldg(items.c + item));

    const auto read = [&](int k, Element (&x)[RUN], Element (&y)[WIDTH]) {
      read_runs(x, a + k * term_pitch);
      read_runs(y, b + k * padded);
    };

    Totals<RUN, WIDTH> totals;
    #pragma unroll 4
    for (int k = 0; k < terms; k++, a += term_pitch, b += padded) {
      Element x[RUN], y[WIDTH];
      read(0, x, y);
      totals.add_products(x, y);
    }
    if (totals.is_in_doubt()) (totals = {}).add_with_care(-terms, 0, read);  // a and b have moved on

    #pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      Run<RUN> run;
      #pragma unroll
      for (int i = 0; i < RUN; i++) run.at[i] = totals(i, j);
      if (first_column + j < (int)columns.trips)
        *(Run<RUN>*)(c + (int)__ldg(columns.c + first_column + j)) = run;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) step(const __grid_constant__ Plan plan) {
  const int links = plan.links;
  #pragma unroll 1
  for (int place = FIRST; place < SMALL + links; place++)
    if (place != LAST) copy<true>(plan, place);
  finish_copies();
  #pragma unroll 1
  for (int link = 0; link < links; link++) {
    const int width = plan.link_numbers[link].width;
    if (width == 8) run_link<8>(plan, link);
    else if (width == 4) run_link<4>(plan, link);
    else if (width == 2) run_link<2>(plan, link);
    else run_link<1>(plan, link);
    __syncthreads();
  }
  copy<false>(plan, LAST);
}
