// Exact quantiles along an axis, with no memory beyond a word for each result.
//
// Each pass is a reduction of summaries.cu, which counts the values below three candidates, and so
// finds two more bits of the value before the quantile's place. The last one finds its successor.

namespace gpubridge {

template <class Word>
struct bisection_state {
  /// The bits so far, and the distance between the candidates.
  Word prefix;
  Word step;
  /// The least that is above the prefix.
  Word next;
  unsigned below[3];
  unsigned nans;

  template <class T>
  __device__ void add(T value, u64 /*index*/) {
    const auto key = static_cast<Word>(ordered(value));
#pragma unroll
    for (unsigned each = 0; each < 3; ++each) {
      below[each] += key < prefix + (each + 1) * step;
    }
    nans += value != value;
    next = (key > prefix) & (key < next) ? key : next;
  }

  __device__ void merge(const bisection_state& other) {
#pragma unroll
    for (unsigned each = 0; each < 3; ++each) {
      below[each] += other.below[each];
    }
    nans += other.nans;
    next = other.next < next ? other.next : next;
  }
};

/// A rule as `from_nothing` of summaries.cu.
template <class Numbers>
struct bisecting {
  using value = typename Numbers::value;
  using word = either<sizeof(value) == 8, u64, unsigned>;
  using state = bisection_state<word>;

  word* prefixes;
  quantile wanted;
  unsigned length;
  unsigned section;
  unsigned pass;

  /// The bits that this pass and the later ones have to find.
  __device__ int open_bits() const { return int(8 * sizeof(value)) - 2 * int(pass); }
  /// The client cannot know the width of an expression, and so asks for the most passes.
  __device__ bool is_over() const { return open_bits() < 0; }

  __device__ state start(u64 place) const {
    return {pass == 0 ? 0 : prefixes[place], word{1} << (open_bits() > 0 ? open_bits() - 2 : 0),
            ~word{0}};
  }

  __device__ void name_types(u64* codes) const {
    codes[section] = type_code<typename Numbers::real>;
  }

  __device__ void finish(const state& own, const sink& to, u64 place) const {
    const unsigned found = length - own.nans;
    const double spot = found == 0 ? 0 : wanted.place(found);
    const auto rank = static_cast<unsigned>(spot);
    if (open_bits() > 0) {
      const unsigned digit =
          (own.below[0] <= rank) + (own.below[1] <= rank) + (own.below[2] <= rank);
      prefixes[place] = own.prefix + digit * own.step;
      return;
    }
    const word high = own.below[0] > rank + 1 || rank + 1 == found ? own.prefix : own.next;
    const double result =
        wanted.between(from_ordered<value>(own.prefix), from_ordered<value>(high), spot);
    to.put(section, place,
           stored_as<typename Numbers::real>(wanted.is_nan(found, own.nans) ? not_a_number()
                                                                            : result));
  }
};

} // namespace gpubridge
