#pragma once

// The wire order of the API's value types. Members are only ever added at the end.

#include <gpubridge/compiled_code.hpp>
#include <gpubridge/device_info.hpp>
#include <gpubridge/launch.hpp>
#include <gpubridge/shared_buffer.hpp>

#include "messages/codec.hpp"
#include "messages/compile_job.hpp"

namespace gpubridge::messages {

template <>
inline constexpr auto wire_members<error> =
    std::tuple{&error::code, &error::message, &error::origin, &error::work};

template <>
inline constexpr auto wire_members<extent> = std::tuple{&extent::x, &extent::y, &extent::z};

template <>
inline constexpr auto wire_members<launch_shape> =
    std::tuple{&launch_shape::grid, &launch_shape::block, &launch_shape::dynamic_shared_bytes,
               &launch_shape::threads};

template <>
inline constexpr auto wire_members<header> = std::tuple{&header::name, &header::text};

template <>
inline constexpr auto wire_members<compile_options> =
    std::tuple{&compile_options::optimization,  &compile_options::debug_info,
               &compile_options::line_info,     &compile_options::fast_math,
               &compile_options::max_registers, &compile_options::min_block_size,
               &compile_options::defines,       &compile_options::headers,
               &compile_options::flags,         &compile_options::check_bounds};

template <>
inline constexpr auto wire_members<source_file> = std::tuple{
    &source_file::text, &source_file::name, &source_file::written_in, &source_file::headers};

template <>
inline constexpr auto wire_members<source> =
    std::tuple{&source::text,    &source::name,   &source::written_in,
               &source::options, &source::linked, &source::original};

template <>
inline std::size_t members_written(const source& code) {
  return code.linked.empty() && !code.original ? 4 : SIZE_MAX;
}

template <>
inline constexpr auto wire_members<compile_target> =
    std::tuple{&compile_target::architecture, &compile_target::features};

template <>
inline constexpr auto wire_members<parameter> =
    std::tuple{&parameter::size_bytes, &parameter::kind, &parameter::type, &parameter::scalar,
               &parameter::has_pointers};

template <>
inline constexpr auto wire_members<extended_metadata> =
    std::tuple{&extended_metadata::thread_limit,
               &extended_metadata::warp_size,
               &extended_metadata::min_compute_capability,
               &extended_metadata::spill_store_bytes,
               &extended_metadata::spill_load_bytes,
               &extended_metadata::stack_bytes,
               &extended_metadata::resident_blocks,
               &extended_metadata::occupancy_percent,
               &extended_metadata::parameters,
               &extended_metadata::synchronises_grid};

template <>
inline constexpr auto wire_members<kernel_metadata> =
    std::tuple{&kernel_metadata::required_shared_memory,
               &kernel_metadata::required_registers,
               &kernel_metadata::max_threads_per_block,
               &kernel_metadata::preferred_block_size,
               &kernel_metadata::uses_atomics,
               &kernel_metadata::uses_shared_memory,
               &kernel_metadata::uses_dynamic_parallelism,
               &kernel_metadata::extended};

template <>
inline constexpr auto wire_members<kernel_info> =
    std::tuple{&kernel_info::name, &kernel_info::signature, &kernel_info::symbol,
               &kernel_info::metadata, &kernel_info::unsupported};

template <>
inline constexpr auto wire_members<variable_info> =
    std::tuple{&variable_info::name, &variable_info::symbol, &variable_info::size_bytes,
               &variable_info::is_used, &variable_info::element};

template <>
inline constexpr auto wire_members<diagnostic> =
    std::tuple{&diagnostic::level, &diagnostic::file, &diagnostic::line, &diagnostic::message};

template <>
inline constexpr auto wire_members<ptx_range> =
    std::tuple{&ptx_range::offset, &ptx_range::size_bytes};

template <>
inline constexpr auto wire_members<deferred_kernel> =
    std::tuple{&deferred_kernel::symbol, &deferred_kernel::text};

template <>
inline constexpr auto wire_members<compiled_code> =
    std::tuple{&compiled_code::id,          &compiled_code::name,
               &compiled_code::target,      &compiled_code::options,
               &compiled_code::ptx,         &compiled_code::binary,
               &compiled_code::kernels,     &compiled_code::variables,
               &compiled_code::diagnostics, &compiled_code::resource_report,
               &compiled_code::compiled_at, &compiled_code::compile_time,
               &compiled_code::deferred};

template <>
inline constexpr auto wire_members<compilation> =
    std::tuple{&compilation::code, &compilation::cache};

template <>
inline constexpr auto wire_members<compile_job> = std::tuple{
    &compile_job::code,      &compile_job::instances,       &compile_job::target,
    &compile_job::may_defer, &compile_job::deferred_symbol, &compile_job::is_last_resort};

template <>
inline constexpr auto wire_members<compile_failure> = std::tuple{
    &compile_failure::cause, &compile_failure::diagnostics, &compile_failure::has_last_resort};

template <>
inline constexpr auto wire_members<device_info> = std::tuple{&device_info::name,
                                                             &device_info::model,
                                                             &device_info::node,
                                                             &device_info::target,
                                                             &device_info::memory_bytes,
                                                             &device_info::compute_units,
                                                             &device_info::max_threads_per_block,
                                                             &device_info::max_shared_bytes,
                                                             &device_info::max_block,
                                                             &device_info::max_grid,
                                                             &device_info::is_lost};

template <>
inline constexpr auto wire_members<node_info> =
    std::tuple{&node_info::address,     &node_info::incarnation, &node_info::process_id,
               &node_info::compiler,    &node_info::devices,     &node_info::problems,
               &node_info::grain_types, &node_info::holds_store, &node_info::is_draining};

template <>
inline constexpr auto wire_members<shared_buffer> =
    std::tuple{&shared_buffer::incarnation,  &shared_buffer::device,
               &shared_buffer::type,         &shared_buffer::token,
               &shared_buffer::offset_bytes, &shared_buffer::size_bytes};

} // namespace gpubridge::messages
