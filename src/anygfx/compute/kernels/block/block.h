// Block primitives, for a one-dimensional workgroup of Threads threads, a multiple of the wave size.
// Every thread must call them. Each ends with a barrier, so calls may follow one another freely.

#include "anygfx/wave/wave.h"

namespace anygfx {

// Every thread gets the total of its group of Width neighbouring threads.
template <int Threads, int Width = Threads, class T, class Combine>
ANYGFX_FUNCTION T block_reduce(T value, Combine combine) {
  value = wave_reduce<(Width < WAVE ? Width : WAVE)>(value, combine);
  if constexpr (Width > WAVE) {
    __shared__ T wave_totals[Threads / WAVE];
    if (lane_index() == 0) wave_totals[threadIdx.x / WAVE] = value;
    __syncthreads();
    const T* group = wave_totals + threadIdx.x / Width * (Width / WAVE);
    value = group[0];
    ANYGFX_UNROLL for (int wave = 1; wave < Width / WAVE; ++wave) value = combine(value, group[wave]);
    __syncthreads();
  }
  return value;
}

// With the threads laid out in rows of Columns, every thread gets the total of its column.
template <int Threads, int Columns, class T, class Combine>
ANYGFX_FUNCTION T block_reduce_columns(T value, Combine combine) {
  if constexpr (Columns < Threads) {
    __shared__ T cells[Threads];
    const int thread = threadIdx.x;
    cells[thread] = value;
    __syncthreads();
    ANYGFX_NO_UNROLL for (int half = Threads / 2; half >= Columns; half /= 2) {
      if (thread < half) cells[thread] = value = combine(value, cells[thread + half]);
      __syncthreads();
    }
    value = cells[thread % Columns];
    __syncthreads();
  }
  return value;
}

// The value of thread `source`, which each thread chooses for itself.
template <int Threads, class T> ANYGFX_FUNCTION T block_shuffle(T value, int source) {
  __shared__ T cells[Threads];
  cells[threadIdx.x] = value;
  __syncthreads();
  value = cells[source];
  __syncthreads();
  return value;
}

// The value of thread `source`, which is the same for all threads.
template <class T> ANYGFX_FUNCTION T block_broadcast(T value, int source) {
  __shared__ T cell;
  if (int(threadIdx.x) == source) cell = value;
  __syncthreads();
  value = cell;
  __syncthreads();
  return value;
}

// How many threads voted true.
template <int Threads> ANYGFX_FUNCTION int block_count(bool vote) {
  const int in_wave = count_bits(wave_ballot(vote));
  return block_reduce<Threads>(lane_index() == 0 ? in_wave : 0, Plus{});
}

// Thread i gets the total of the threads before i; the first gets `identity`.
template <int Threads, class T, class Combine>
ANYGFX_FUNCTION T block_exclusive_scan(T value, T identity, Combine combine) {
  __shared__ T wave_totals[Threads / WAVE];
  const T within_wave = wave_exclusive_scan(value, identity, combine);
  const int own_wave = threadIdx.x / WAVE;
  if (lane_index() == WAVE - 1) wave_totals[own_wave] = combine(within_wave, value);
  __syncthreads();
  T before = identity;
  for (int wave = 0; wave < own_wave; ++wave) before = combine(before, wave_totals[wave]);
  __syncthreads();
  return combine(before, within_wave);
}

// Thread i gets the total of the threads up to and including i.
template <int Threads, class T, class Combine>
ANYGFX_FUNCTION T block_inclusive_scan(T value, T identity, Combine combine) {
  return combine(block_exclusive_scan<Threads>(value, identity, combine), value);
}

}  // namespace anygfx
