#pragma once

// The wire order of statistics and traces. Members are only ever added at the end.

#include "messages/codec.hpp"
#include "messages/observation.hpp"

namespace gpubridge::messages {

template <>
inline constexpr auto wire_members<os::kept_record> =
    std::tuple{&os::kept_record::time, &os::kept_record::kind, &os::kept_record::message};
template <>
inline constexpr auto wire_members<os::log_memory> =
    std::tuple{&os::log_memory::warnings, &os::log_memory::errors, &os::log_memory::recent,
               &os::log_memory::dropped_lines};
template <>
inline constexpr auto wire_members<query_statistics> = std::tuple{};
template <>
inline constexpr auto wire_members<device_statistics> =
    std::tuple{&device_statistics::free_bytes,       &device_statistics::pooled_bytes,
               &device_statistics::queues,           &device_statistics::queued_commands,
               &device_statistics::launches,         &device_statistics::uploaded_bytes,
               &device_statistics::downloaded_bytes, &device_statistics::failed_queues,
               &device_statistics::grains,           &device_statistics::waiting_calls};
template <>
inline constexpr auto wire_members<grain_statistics> =
    std::tuple{&grain_statistics::type,          &grain_statistics::active,
               &grain_statistics::activations,   &grain_statistics::calls,
               &grain_statistics::failed_calls,  &grain_statistics::saves,
               &grain_statistics::failed_saves,  &grain_statistics::unsaved,
               &grain_statistics::oldest_unsaved};
template <>
inline constexpr auto wire_members<cache_statistics> = std::tuple{
    &cache_statistics::answers, &cache_statistics::failures, &cache_statistics::memory_bytes};
template <>
inline constexpr auto wire_members<compiler_statistics> =
    std::tuple{&compiler_statistics::workers, &compiler_statistics::busy_workers,
               &compiler_statistics::waiting_jobs, &compiler_statistics::jobs,
               &compiler_statistics::busy_time};
template <>
inline constexpr auto wire_members<node_statistics> =
    std::tuple{&node_statistics::uptime,      &node_statistics::holds_lease,
               &node_statistics::connections, &node_statistics::devices,
               &node_statistics::grains,      &node_statistics::cache,
               &node_statistics::compilers,   &node_statistics::log};

template <>
inline constexpr auto wire_members<start_trace> = std::tuple{&start_trace::id};
template <>
inline constexpr auto wire_members<trace_clock> = std::tuple{&trace_clock::now};
template <>
inline constexpr auto wire_members<finish_trace> = std::tuple{&finish_trace::id};
template <>
inline constexpr auto wire_members<trace_span> =
    std::tuple{&trace_span::row,      &trace_span::name,   &trace_span::begin,
               &trace_span::duration, &trace_span::detail, &trace_span::size_bytes,
               &trace_span::queue};
template <>
inline constexpr auto wire_members<trace_part> =
    std::tuple{&trace_part::spans, &trace_part::dropped_spans};

} // namespace gpubridge::messages
