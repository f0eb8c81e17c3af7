// Moves the bytes of loads and stores, in the way that suits the pattern of their addresses.

#include <algorithm>

#include "gpu/cpu/codegen/access_site.hpp"
#include "gpu/cpu/codegen/instructions.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using abi::space;
using ptx::instruction;

constexpr unsigned word_bytes = abi::local_word_bytes;
constexpr unsigned word_bits = word_bytes * 8;
constexpr unsigned row_bytes = word_bytes * abi::warp_size;

/// Data is either one value for each element, or chunks that lie lane after lane as in memory.
class transfer {
public:
  transfer(warp& lanes, const instruction& step, const access_site& site)
      : lanes_(lanes), out_(lanes.out()), step_(step), bits_(step.types[0].bits),
        elements_(step.vector_size()), site_(site),
        in_chunks_(step.where != space::local && site_.layout() != pattern::single &&
                   site_.layout() != pattern::dense) {}

  std::vector<value> load() {
    ir::junction paths(out_);
    if (try_inline(
            [&](const access_site& site, const location& at) { paths.arrive(read(site, at)); })) {
      take_by_lane(abi::service::load);
      paths.arrive(read_packed(lanes_.service_values(), ir::access::plain));
    }
    return in_chunks_ ? deinterleave(paths.join()) : paths.join();
  }

  void store(const std::vector<value>& elements) {
    const auto data = in_chunks_ ? interleave(elements) : elements;
    ir::junction paths(out_);
    if (try_inline([&](const access_site& site, const location& at) {
          write(site, at, data);
          paths.arrive();
        })) {
      write_packed(lanes_.service_values(), data, ir::access::plain);
      take_by_lane(abi::service::store);
      paths.arrive();
    }
    paths.join();
  }

private:
  /// Emits each path that checks the warp as a whole. True if it goes on in one that is left.
  bool try_inline(const std::function<void(const access_site&, const location&)>& move) {
    const auto attempt = [&](const access_site& site) {
      const auto at = site.check();
      move(site, at);
      if (at.otherwise != nullptr) {
        out_.continue_at(at.otherwise);
      }
      return at.otherwise != nullptr;
    };
    if (const auto guessed = site_.guess()) {
      attempt(*guessed);
    }
    return site_.must_serve() || site_.layout() == pattern::far_flung || attempt(site_);
  }

  void take_by_lane(abi::service what) {
    if (site_.must_serve() || site_.layout() != pattern::far_flung) {
      site_.serve({.what = what});
    } else {
      site_.check_each(what, std::bind_front(&transfer::copy_lane, this));
    }
  }

  ir::access kind() const {
    if (step_.where == space::parameter) {
      return ir::access::constant;
    }
    return step_.is_ordered() ? ir::access::signalling : ir::access::plain;
  }

  value chunk_address(const value& start, std::size_t index) {
    return out_.offset(start, index * bits_ / 8 * out_.width());
  }

  /// From where the lanes lie side by side, or from the one address of a single access.
  std::vector<value> read_packed(const value& start, ir::access how) {
    const bool is_single = site_.layout() == pattern::single;
    std::vector<value> parts(elements_);
    for (unsigned i = 0; i < elements_; ++i) {
      parts[i] = is_single
                     ? out_.load(out_.integer_type(bits_), out_.offset(start, i * bits_ / 8), how)
                     : out_.load(out_.lanes_type(bits_), chunk_address(start, i), how);
    }
    return in_chunks_ || is_single ? parts : deinterleave(parts);
  }

  void write_packed(const value& start, const std::vector<value>& data, ir::access how) {
    if (site_.layout() == pattern::single) {
      for (unsigned i = 0; i < elements_; ++i) {
        out_.store(data[i].lane(lanes_.first_active()), out_.offset(start, i * bits_ / 8), how);
      }
      return;
    }
    const auto chunks = in_chunks_ ? data : interleave(data);
    for (unsigned i = 0; i < elements_; ++i) {
      out_.store(chunks[i], chunk_address(start, i), how);
    }
  }

  std::vector<value> read(const access_site& site, const location& at) {
    switch (site.layout()) {
    case pattern::contiguous: prefetch_beyond(at.start); [[fallthrough]];
    case pattern::single: return read_packed(at.start, kind());
    case pattern::dense: return read_dense(at.start);
    case pattern::local_rows: return read_rows(at);
    default: return read_apart(at);
    }
  }

  /// At constant offsets a gather is short, but it must read for every lane.
  std::vector<value> read_apart(const location& at) {
    ir::junction paths(out_);
    if (site_.layout() == pattern::strided && elements_ == 1 && bits_ >= word_bits) {
      auto* const partial = out_.new_label();
      out_.expect(lanes_.is_whole(), partial);
      paths.arrive({gather(at)});
      out_.continue_at(partial);
    }
    copy_by_lane(at.start, host_offsets(at));
    paths.arrive(read_packed(lanes_.service_values(), ir::access::plain));
    return paths.join();
  }

  void write(const access_site& site, const location& at, const std::vector<value>& data) {
    switch (site.layout()) {
    case pattern::single: write_packed(at.start, data, kind()); break;
    case pattern::contiguous: write_contiguous(at.start, data); break;
    case pattern::dense: write_dense(at.start, data); break;
    case pattern::local_rows: write_rows(at, data); break;
    default:
      write_packed(lanes_.service_values(), data, ir::access::plain);
      copy_by_lane(at.start, host_offsets(at));
    }
  }

  /// Warps stream through memory in bursts, which the processor's own prefetcher lags behind.
  void prefetch_beyond(const value& address) {
    // Any nearer, and these requests get in the way of the processor's own. With a power of two,
    // the lines would compete for one set of the cache with the rows around.
    constexpr unsigned distance_bytes = 8320;
    constexpr unsigned line_bytes = 64;
    if (step_.where > space::global) {
      return;
    }
    for (unsigned line = 0; line < site_.size_bytes() * out_.width(); line += line_bytes) {
      // The constants ask to read, into the second cache, and for data.
      out_.call_intrinsic("llvm.prefetch", {address.type()},
                          {out_.offset(address, distance_bytes + line), out_.constant(32, 0),
                           out_.constant(32, 2), out_.constant(32, 1)});
    }
  }

  /// Each lane's own bit of a mask. Moving these about is free, unlike moving its answers.
  value lane_bits() { return 1 << out_.lane_numbers(32); }

  /// A masked store is several times slower than a plain one on many processors.
  void write_contiguous(const value& start, const std::vector<value>& chunks) {
    ir::junction paths(out_);
    auto* const whole = out_.new_label();
    auto* const partial = out_.new_label();
    prefetch_beyond(start);
    out_.branch(lanes_.is_whole(), whole, partial);
    out_.continue_at(whole);
    write_packed(start, chunks, kind());
    paths.arrive();
    out_.continue_at(partial);
    if (step_.where <= space::global && bits_ < word_bits) {
      // Few processors can mask a store in pieces that small.
      write_packed(lanes_.service_values(), chunks, ir::access::plain);
      copy_by_lane(start, out_.lane_numbers(32) * site_.size_bytes());
    } else {
      const auto owners = interleave(std::vector(elements_, lane_bits()));
      for (unsigned i = 0; i < elements_; ++i) {
        write_masked(chunk_address(start, i), chunks[i], owners[i]);
      }
    }
    paths.arrive();
    paths.join();
  }

  /// `owners` has, for each element, the bit of the lane that stores it.
  void write_masked(const value& address, const value& stored, const value& owners) {
    const auto mask = nonzero(owners & lanes_.active());
    if (step_.where > space::global) {
      // No other thread of the host uses this memory.
      out_.store(select(mask, stored, out_.load(stored.type(), address)), address);
    } else {
      out_.call_intrinsic("llvm.masked.store", {stored.type(), address.type()},
                          {stored, address, out_.constant(32, 1), mask});
    }
  }

  /// For a dense access: the elements from one lane to the next, and so the chunks that it spans.
  unsigned spacing() const { return static_cast<unsigned>(std::abs(site_.stride())) * 8 / bits_; }
  /// The place of a lane from the lowest address up, and the other way round.
  unsigned rank(unsigned lane) const { return site_.stride() > 0 ? lane : out_.width() - 1 - lane; }
  value lowest(const value& start) { return out_.offset(start, site_.stride() * rank(0)); }

  std::vector<value> read_dense(const value& start) {
    std::vector<value> found(elements_);
    for (unsigned chunk = 0; chunk < spacing(); ++chunk) {
      const auto loaded =
          out_.load(out_.lanes_type(bits_), chunk_address(lowest(start), chunk), kind());
      for (unsigned i = 0; i < elements_; ++i) {
        found[i] = pick(chunk == 0 ? loaded : found[i], loaded, [&](unsigned lane) {
          const auto index = rank(lane) * spacing() + i;
          return index / out_.width() == chunk ? out_.width() + index % out_.width() : lane;
        });
      }
    }
    return found;
  }

  void write_dense(const value& start, const std::vector<value>& elements) {
    for (unsigned chunk = 0; chunk < spacing(); ++chunk) {
      auto stored = elements[0];
      auto owners = out_.constant(32, 0);
      for (unsigned i = 0; i < elements_; ++i) {
        const auto source_of = [&](unsigned at) {
          const auto index = chunk * out_.width() + at;
          return index % spacing() == i ? out_.width() + rank(index / spacing()) : at;
        };
        stored = pick(stored, elements[i], source_of);
        owners = pick(owners, lane_bits(), source_of);
      }
      write_masked(chunk_address(lowest(start), chunk), stored, owners);
    }
  }

  /// Local memory cuts an access into words, each in a row with those of the other lanes.
  unsigned piece_bytes() const {
    return step_.where == space::local ? std::min(site_.size_bytes(), word_bytes)
                                       : site_.size_bytes();
  }

  value row_address(const location& at, unsigned word) {
    return out_.offset(at.start, (at.offset / word_bytes + word) * row_bytes);
  }

  /// How far up its word an access starts that is smaller than one.
  value shift_in_word(const location& at) const {
    return site_.size_bytes() < word_bytes ? (at.offset & (word_bytes - 1)) * 8 : at.offset & 0;
  }

  /// Calls `visit` for each part of the access that lies in one word and in one element.
  template <class Visit>
  void for_each_part(Visit visit) const {
    for (unsigned bit = 0; bit < bits_ * elements_; bit += std::min(bits_, word_bits)) {
      visit(bit / word_bits, bit % word_bits, bit / bits_, bit % bits_);
    }
  }

  std::vector<value> read_rows(const location& at) {
    std::vector<value> found(elements_, 0);
    for_each_part([&](unsigned word, unsigned in_word, unsigned element, unsigned in_element) {
      const auto row = out_.load(out_.lanes_type(word_bits), row_address(at, word));
      found[element] = found[element] | (row >> (shift_in_word(at) + in_word)).resize(bits_)
                                            << in_element;
    });
    return found;
  }

  void write_rows(const location& at, const std::vector<value>& elements) {
    for_each_part([&](unsigned word, unsigned in_word, unsigned element, unsigned in_element) {
      const auto address = row_address(at, word);
      const auto shift = shift_in_word(at) + in_word;
      auto part = (elements[element] >> in_element).resize(word_bits) << shift;
      if (bits_ < word_bits) {
        const auto field = out_.constant(word_bits, (1U << bits_) - 1) << shift;
        part = part | (out_.load(out_.lanes_type(word_bits), address) & ~field);
      }
      write_masked(address, part.spread(), lane_bits());
    });
  }

  /// Each lane's distance in the host's memory from the location's start.
  value host_offsets(const location& at) {
    if (step_.where != space::local) {
      return at.offset;
    }
    return at.offset / word_bytes * row_bytes + out_.lane_numbers(32) * word_bytes +
           shift_in_word(at) / 8;
  }

  value gather(const location& at) {
    const auto addresses = out_.offset(at.start, at.offset);
    auto* const type = out_.lanes_type(bits_);
    return out_.call_intrinsic("llvm.masked.gather", {type, addresses.type()},
                               {addresses, out_.constant(32, 1), out_.constant(1, 1).spread(),
                                value(out_, LLVMConstNull(type))});
  }

  /// Where processors can scatter, it is no faster.
  void copy_by_lane(const value& start, const value& offsets) {
    for_each_address(lanes_, start, offsets, std::bind_front(&transfer::copy_lane, this));
  }

  /// Between memory and the service's values.
  void copy_lane(const value& lane, const value& address) {
    const auto size = site_.size_bytes();
    auto* const piece = piece_bytes() > 8 ? LLVMVectorType(out_.integer_type(64), piece_bytes() / 8)
                                          : out_.integer_type(piece_bytes() * 8);
    for (unsigned done = 0; done < size; done += piece_bytes()) {
      const auto memory = out_.offset(address, done * abi::warp_size);
      const auto held = out_.offset(lanes_.service_values(), lane * size + done);
      if (step_.op == ptx::opcode::load) {
        out_.store(out_.load(piece, memory, kind()), held);
      } else {
        out_.store(out_.load(piece, held), memory, kind());
      }
    }
  }

  warp& lanes_;
  ir::builder& out_;
  const instruction& step_;
  unsigned bits_;
  unsigned elements_;
  const access_site& site_;
  bool in_chunks_;
};

std::vector<value> move_data(warp& lanes, const instruction& step, const access_site& site,
                             const std::vector<value>& data) {
  transfer moving(lanes, step, site);
  if (step.op == ptx::opcode::load) {
    return moving.load();
  }
  moving.store(data);
  return {};
}

} // namespace

void for_each_address(warp& lanes, const value& start, const value& offsets,
                      const std::function<void(const value&, const value&)>& visit) {
  auto& out = lanes.out();
  const auto table = lanes.block_field(offsetof(abi::block_state, addresses));
  out.store(offsets, table);
  const auto take = [&](const value& lane) {
    const auto own =
        out.load(out.integer_type(offsets.bits()), out.offset(table, lane * (offsets.bits() / 8)));
    visit(lane, out.offset(start, own));
  };
  // Counting is twice as fast as finding each lane in the mask.
  constexpr unsigned in_turn = 4;
  ir::junction paths(out);
  auto* const partial = out.new_label();
  out.expect(lanes.is_whole(), partial);
  out.repeat(out.constant(64, 0), out.width(), [&](const value& first) {
    for (unsigned i = 0; i < in_turn; ++i) {
      take(first + i);
    }
    return first + in_turn;
  });
  paths.arrive();
  out.continue_at(partial);
  out.for_each_lane(lanes.active(), take);
  paths.arrive();
  paths.join();
}

void emit_load(warp& lanes, const instruction& step) {
  const auto loaded = access_site(lanes, step, step.vector_size()).emit({}, move_data);
  if (step.has("acquire")) {
    lanes.out().fence(LLVMAtomicOrderingAcquire);
  }
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    lanes.write(step.outputs[i], loaded[i], step.types[0].is_signed());
  }
}

void emit_store(warp& lanes, const instruction& step) {
  if (step.has("release")) {
    lanes.out().fence(LLVMAtomicOrderingRelease);
  }
  std::vector<value> elements;
  for (const auto& input : std::span(step.inputs).subspan(1)) {
    elements.push_back(lanes.read(input, step.types[0].bits));
  }
  access_site(lanes, step, step.vector_size()).emit(elements, move_data);
}

} // namespace gpubridge::gpu::cpu::codegen
