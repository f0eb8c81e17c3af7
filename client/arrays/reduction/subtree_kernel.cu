// Combines the partials of one shard's tiles, as `tile_combiner` would. It follows tile_kernel.cu
// in its source.

namespace gpubridge {

__device__ inline double as_double(u64 bits) {
  return __longlong_as_double(static_cast<i64>(bits));
}

__device__ inline u64 sum_of_doubles(u64 left, u64 right) {
  return bits_of(__dadd_rn(as_double(left), as_double(right)));
}

template <class T>
__device__ bool beats(operation op, T challenger, T holder) {
  return op == operation::least ? choosing<T, false>::beats(challenger, holder)
                                : choosing<T, true>::beats(challenger, holder);
}

/// `right` starts `distance` tiles after `left`.
__device__ inline partial joined(operation op, partial left, partial right, u64 distance) {
  if (op == operation::least || op == operation::greatest) {
    const bool wins = left.kind == number_kind::floating
                          ? beats(op, as_double(right.bits), as_double(left.bits))
                      : left.kind == number_kind::unsigned_integer
                          ? beats(op, right.bits, left.bits)
                          : beats(op, static_cast<i64>(right.bits), static_cast<i64>(left.bits));
    right.more_bits += distance;
    return wins ? right : left;
  }
  if (op == operation::sum_as_double || left.kind == number_kind::floating ||
      left.kind == number_kind::complex) {
    left.bits = sum_of_doubles(left.bits, right.bits);
    left.more_bits = sum_of_doubles(left.more_bits, right.more_bits);
  } else {
    left.bits += right.bits;
    left.more_bits += right.more_bits + (left.bits < right.bits ? 1 : 0);
  }
  return left;
}

/// By one block. `tiles` are those from `first` to `end` of the whole array. It gives one partial
/// for each subtree, as `subtree_at` cuts them.
extern "C" __global__ void combine_tiles(void* tiles, u64 first, u64 end, int op, void* out) {
  auto* const own = static_cast<partial*>(tiles);
  for (u64 half = 1; 2 * half <= end - first; half *= 2) {
    const u64 size = 2 * half;
    for (u64 at = ((first + size - 1) / size + threadIdx.x) * size; at + size <= end;
         at += blockDim.x * size) {
      own[at - first] = joined(operation(op), own[at - first], own[at - first + half], half);
    }
    __syncthreads();
  }
  auto* next = static_cast<partial*>(out);
  for (u64 at = first, size = 1; threadIdx.x == 0 && at < end; at += size) {
    for (size = 1; at % (2 * size) == 0 && at + 2 * size <= end;) {
      size *= 2;
    }
    *next++ = own[at - first];
  }
}

} // namespace gpubridge
