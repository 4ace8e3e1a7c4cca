// Moves the tiles of a chain's tensors between global and shared memory, for both fused kernels.

enum { FIRST, LAST, SMALL };  // the places of the large tensors, and of the first small one

// Tables `a` hold offsets in global memory, and tables `b` in shared memory.
struct CopyNests { Nest threads, turns, inner, outer; };

// Each turn moves COUNT neighbouring runs of WIDTH elements.
template <bool IS_IN, int WIDTH, int COUNT>
__device__ inline void take_turns(const Nest& turns, Element* global, Element* shared) {
  #pragma unroll 1
  for (int turn = 0; turn < (int)turns.trips; turn += 4) {
    const Four far = four(turns.a + turn), near = four(turns.b + turn);
    #pragma unroll
    for (int i = 0; i < 4 * COUNT; i++)
      if (turn + i / COUNT < (int)turns.trips) {
        auto* there = (Run<WIDTH>*)(global + far.at[i / COUNT]) + i % COUNT;
        auto* here = (Run<WIDTH>*)(shared + (int)near.at[i / COUNT]) + i % COUNT;
        if constexpr (IS_IN) start_copy(here, there);
        else *there = *here;
      }
  }
}

// Moves one thread's share of a tile, which starts at these addresses.
template <bool IS_IN> __device__ inline void move(const Nest& turns, bool in_runs, Element* global, Element* shared) {
  global = opaque(global);
  if (!in_runs) take_turns<IS_IN, 1, 1>(turns, global, shared);
  else if (starts_run<RUN>(global)) take_turns<IS_IN, RUN, 1>(turns, global, shared);
  else take_turns<IS_IN, 1, RUN>(turns, global, shared);
}
