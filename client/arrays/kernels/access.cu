// How the kernels of sharded arrays read and write. This follows tile_kernel.cu in their source.
//
// The lanes of a warp read and write neighbouring addresses. Every buffer starts at a multiple of
// 16 bytes.

namespace gpubridge {

__device__ inline u64 thread_index() {
  return u64{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ inline u64 least_of(u64 a, u64 b) {
  return a < b ? a : b;
}

template <class Stored, class T>
__device__ void store(Stored& to, T value) {
  to = static_cast<Stored>(value);
}

template <class T>
__device__ void store(stored_bool& to, T value) {
  to.byte = static_cast<bool>(value);
}

template <class T>
__device__ void store(stored_half& to, T value) {
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(to.bits) : "d"(static_cast<double>(value)));
}

/// Rounds once: the lowest bit of the `float` remembers whether it is exact.
template <class T>
__device__ void store(stored_bfloat16& to, T value) {
  const auto wide = static_cast<double>(value);
  const float cut = __double2float_rz(wide);
  const unsigned bits = __float_as_uint(cut) | (cut != wide ? 1 : 0);
  to.bits = wide != wide ? 0x7fc0 : (bits + 0x7fff + (bits >> 16U & 1)) >> 16U;
}

__device__ inline unsigned lane_index() {
  return threadIdx.x % warp_lanes;
}

__device__ inline u64 warp_index() {
  return u64{blockIdx.x} * (blockDim.x / warp_lanes) + threadIdx.x / warp_lanes;
}

/// The greatest power of two that divides `number`, up to `most`.
__device__ constexpr unsigned even_part(unsigned number, unsigned most) {
  return (number | most) & (0U - (number | most));
}

/// What one instruction moves.
template <unsigned Bytes>
struct alignas(Bytes) word {
  unsigned parts[Bytes / 4];
};

template <>
struct word<2> {
  unsigned short part;
};

template <>
struct word<1> {
  unsigned char part;
};

template <class T, unsigned Count>
struct pack {
  T items[Count];
};

template <class To, class From>
__device__ To with_bits_of(const From& from) {
  const union {
    From from;
    To to;
  } both{from};
  return both.to;
}

/// Wider elements fill whole cache lines by themselves, and are used where they lie.
constexpr unsigned max_moved_bytes = 256;

/// A value as the widest words that an array of such values allows.
template <class T, bool IsWide = (sizeof(T) > max_moved_bytes)>
struct moving {
  using words = pack<word<even_part(sizeof(T), 16)>, sizeof(T) / even_part(sizeof(T), 16)>;
};

template <class T>
struct moving<T, true> {
  using words = T;
};

template <class T>
using words_of = typename moving<T>::words;

/// The elements that fill 16 bytes, or 1 where none do.
template <class T>
constexpr unsigned pack_length = 16 % sizeof(T) == 0 ? 16 / sizeof(T) : 1;

template <unsigned Count, class T>
__device__ pack<T, Count> load_pack(const T* from) {
  const auto loaded = *reinterpret_cast<const words_of<pack<T, Count>>*>(from);
  return with_bits_of<pack<T, Count>>(loaded);
}

template <unsigned Count, class T>
__device__ void store_pack(T* to, const pack<T, Count>& values) {
  if constexpr (sizeof(values) == 16) {
    // The compiler splits a plain store whose parts come from registers of several widths.
    __stwb(reinterpret_cast<uint4*>(to), with_bits_of<uint4>(values));
  } else {
    using words = words_of<pack<T, Count>>;
    *reinterpret_cast<words*>(to) = with_bits_of<words>(values);
  }
}

/// Has `shuffle` move each eight bytes of a value.
template <class T, class Shuffle>
__device__ T shuffled(const T& value, Shuffle shuffle) {
  pack<u64, (sizeof(T) + 7) / 8> parts{};
  memcpy(&parts, &value, sizeof(T));
#pragma unroll
  for (u64& each : parts.items) {
    each = shuffle(each);
  }
  return with_bits_of<T>(parts);
}

/// Only for `decltype`.
template <class Result, class... Parameters>
__device__ Result result_of(Result (*)(Parameters...));

/// For work that may go in any order. Each warp has a span of `Length` elements, whose packs its
/// lanes take in turn.
template <unsigned Length, class Stored, class Visit>
__device__ void visit_span(const Stored* data, u64 count, Visit visit) {
  constexpr unsigned each = pack_length<Stored>;
  const u64 first = warp_index() * Length;
  const u64 own = first + lane_index() * each;
  if (first + Length <= count) {
#pragma unroll 4
    for (unsigned turn = 0; turn < Length; turn += each * warp_lanes) {
      const auto loaded = load_pack<each>(data + own + turn);
#pragma unroll
      for (const Stored& item : loaded.items) {
        visit(item);
      }
    }
  } else {
#pragma unroll 1
    for (u64 step = 0, i = own; i < count;
         ++step, i = own + step / each * each * warp_lanes + step % each) {
      visit(data[i]);
    }
  }
}

/// A thread maps as many elements as the wider of the two types packs.
template <class In, class Out, class Map>
__device__ void map_packs(const In* from, u64 count, Out* to, Map map) {
  constexpr unsigned each = pack_length<In> < pack_length<Out> ? pack_length<In> : pack_length<Out>;
  const u64 first = thread_index() * each;
  if (first + each <= count) {
    const auto loaded = load_pack<each>(from + first);
    pack<Out, each> mapped;
#pragma unroll
    for (unsigned item = 0; item < each; ++item) {
      mapped.items[item] = map(loaded.items[item]);
    }
    store_pack(to + first, mapped);
  } else if constexpr (each > 1) {
#pragma unroll 1
    for (u64 i = first; i < count; ++i) {
      to[i] = map(from[i]);
    }
  }
}

} // namespace gpubridge
