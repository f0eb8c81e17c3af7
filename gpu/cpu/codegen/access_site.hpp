#pragma once

#include <optional>

#include "gpu/cpu/codegen/warp.hpp"

namespace gpubridge::gpu::cpu::codegen {

/// How the addresses of a warp's lanes lie.
enum class pattern : std::uint8_t {
  /// One address for the warp.
  single,
  /// Each lane's bytes follow those of the lane before.
  contiguous,
  /// A stride, up or down, so small that it pays to move the bytes between too.
  dense,
  /// Any other constant stride.
  strided,
  /// One offset in each lane's own local memory.
  local_rows,
  /// Any addresses of 32 bits.
  scattered,
  /// Any addresses of 64 bits. A vector of those takes long to check and longer to translate.
  far_flung,
};

/// Where a checked access finds its bytes.
struct location {
  /// The host's address for lane 0; for `local_rows` and `scattered`, the start of the space.
  value start;
  /// From there: one for `local_rows`, and each lane's for `strided` and `scattered`.
  value offset{};
  /// Where to go on if the check failed; null if that is a fault for certain, and was reported.
  ir::label otherwise = nullptr;
};

/// The addresses of one load, store or atomic, and their check.
class access_site {
public:
  access_site(warp& lanes, const ptx::instruction& step, unsigned elements);
  /// `address` stands for the instruction's first input.
  access_site(warp& lanes, const ptx::instruction& step, unsigned elements,
              const linear_value& address);

  pattern layout() const { return pattern_; }
  std::int64_t stride() const { return address_.form.stride; }
  unsigned size_bytes() const { return size_bytes_; }
  /// Whether only the runtime can do it.
  bool must_serve() const { return must_serve_; }

  /// Moves `data`, and gives what it has read.
  using mover = std::function<std::vector<value>(warp&, const ptx::instruction&, const access_site&,
                                                 const std::vector<value>& data)>;
  /// Has `move` emit the access: here, or in a routine for all that are like it.
  std::vector<value> emit(const std::vector<value>& data, const mover& move) const;

  /// Addresses that vary often turn out to be consecutive, as those of `i % width`. This is the
  /// same access on that assumption, which its check then covers.
  std::optional<access_site> guess() const;
  /// Goes on where the access is safe. It is not for `far_flung`.
  location check() const;
  /// For `far_flung`: a loop that checks each lane, and visits its number and its host address.
  /// Lanes that it cannot take are left to the runtime, with the data in `warp::service_values`.
  void check_each(abi::service what,
                  const std::function<void(const value&, const value&)>& visit) const;
  /// Has the runtime do it, with the data in `warp::service_values`.
  void serve(abi::request request) const;

private:
  /// A space, and addresses as offsets into it.
  struct region {
    value start;
    value offset;
    value size_bytes;
  };

  pattern classify() const;
  bool is_bulky() const;
  value each_address() const;
  bool is_check_exact() const;
  region locate(abi::space where, const value& address) const;
  region locate(const value& address) const;
  /// Whether an access at `lowest` is allowed, and so is one `distance` bytes further.
  value fits(const region& space, const value& lowest, const value& distance) const;
  value linear_fits(const region& space, ptx::offset_range offsets) const;
  /// The host's address, where this way of checking applies.
  value check_index(const region& space, const std::optional<ptx::offset_range>& offsets) const;
  ir::label require(const value& safe, ptx::offset_range offsets) const;
  /// The two halves of a call to the runtime, of which `check_each` needs the first anyway.
  void pass_addresses() const;
  abi::request describe(abi::request request, std::int64_t offset) const;

  warp* lanes_;
  const ptx::instruction* step_;
  unsigned elements_;
  unsigned size_bytes_;
  /// Without `offset_`. Where its shape is not linear, `base` holds each lane's address.
  linear_value address_;
  std::int64_t offset_;
  pattern pattern_;
  bool must_serve_;
  /// For a guess, whether it holds.
  value assumption_;
};

} // namespace gpubridge::gpu::cpu::codegen
