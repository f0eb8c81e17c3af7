#pragma once

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// Lets the API's implementation see inside its handles.
struct handle_access {
  template <class State>
  static const std::shared_ptr<State>& state(const detail::handle<State>& of) {
    return of.state();
  }

  template <class State>
  static const detail::anchor& anchor(const detail::handle<State>& of) {
    return of.anchor_;
  }

  /// With none, for what pending work holds on to.
  template <class Handle>
  static Handle with_anchor(Handle same, detail::anchor keep = nullptr) {
    same.anchor_ = std::move(keep);
    return same;
  }

  template <class T>
  static std::weak_ptr<detail::future_core> core(const future<T>& of) {
    return of.state_;
  }

  static std::uint64_t offset(const any_buffer& of) { return of.offset_; }
  static void set_offset(any_buffer& of, std::uint64_t offset) { of.offset_ = offset; }
  static dtype scalar(const any_buffer& of) { return of.scalar_; }
  static std::uint64_t element_bytes(const any_buffer& of) {
    return of.type_ == dtype::opaque ? of.struct_bytes_ : size_of(of.type_);
  }
  static bool has_pointers(const any_buffer& of) { return of.has_pointers_; }
  static void set_contents(any_buffer& of, dtype scalar, bool has_pointers) {
    of.scalar_ = scalar;
    of.has_pointers_ = has_pointers;
  }

  static bool is_null(const argument& of) {
    return of.is_null_ || (of.buffer_ != nullptr && of.buffer_->is_null_);
  }
  static const any_buffer* buffer(const argument& of) { return is_null(of) ? nullptr : of.buffer_; }
  static std::span<const pointer_member> pointers(const argument& of) { return of.pointers_; }
  static dtype scalar(const argument& of) { return of.scalar_; }
  static std::span<const std::byte> value(const argument& of) { return of.value_; }
  static dtype type(const argument& of) { return of.type_; }
  static std::optional<std::uint32_t> slot_of(const argument& of) { return of.slot_; }

  /// Spares the warning for a failure that is reported in some other way.
  template <class T>
  static void ignore(future<T>& unwanted) {
    unwanted.pass_to([](const result<T>&) {});
  }

  /// The future as a user gets it: one that keeps its cluster running.
  template <class T>
  static future<T> anchored(future<T> inner, const detail::anchor& keep) {
    inner.anchor_ = keep;
    return inner;
  }
};

} // namespace gpubridge::client
