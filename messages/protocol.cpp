#include "messages/protocol.hpp"

#include "messages/cluster_layouts.hpp"
#include "messages/observation_layouts.hpp"
#include "messages/value_layouts.hpp"

namespace gpubridge::messages {

template <>
inline constexpr auto wire_members<buffer_range> =
    std::tuple{&buffer_range::buffer, &buffer_range::offset, &buffer_range::size_bytes};
template <>
inline constexpr auto wire_members<launch_argument> =
    std::tuple{&launch_argument::type, &launch_argument::range, &launch_argument::scalar,
               &launch_argument::form};
template <>
inline constexpr auto wire_members<pointer_use> =
    std::tuple{&pointer_use::offset, &pointer_use::target};
template <>
inline constexpr auto wire_members<assign_step> = std::tuple{
    &assign_step::to, &assign_step::values, &assign_step::pointers, &assign_step::target_types};
template <>
inline constexpr auto wire_members<write_step> = std::tuple{&write_step::to, &write_step::data};
template <>
inline constexpr auto wire_members<read_step> = std::tuple{&read_step::from, &read_step::clock};
template <>
inline constexpr auto wire_members<copy_step> = std::tuple{&copy_step::from, &copy_step::to};
template <>
inline constexpr auto wire_members<launch_step> =
    std::tuple{&launch_step::kernel, &launch_step::shape, &launch_step::arguments,
               &launch_step::values, &launch_step::pointers};
template <>
inline constexpr auto wire_members<mark_step> = std::tuple{};
template <>
inline constexpr auto wire_members<fill_step> = std::tuple{&fill_step::to, &fill_step::pattern};
template <>
inline constexpr auto wire_members<replay_step> =
    std::tuple{&replay_step::list, &replay_step::scalars};
template <>
inline constexpr auto wire_members<native_step> = std::tuple{&native_step::buffers};
template <>
inline constexpr auto wire_members<enqueue> = std::tuple{&enqueue::queue, &enqueue::step};
template <>
inline constexpr auto wire_members<open_queue> = std::tuple{&open_queue::queue};
template <>
inline constexpr auto wire_members<abort_queue> =
    std::tuple{&abort_queue::queue, &abort_queue::cause};
template <>
inline constexpr auto wire_members<allocate> =
    std::tuple{&allocate::buffer, &allocate::size_bytes, &allocate::holds};
template <>
inline constexpr auto wire_members<define_program> =
    std::tuple{&define_program::program, &define_program::job, &define_program::report_to};
template <>
inline constexpr auto wire_members<revise_program> =
    std::tuple{&revise_program::program, &revise_program::job, &revise_program::failure};
template <>
inline constexpr auto wire_members<define_kernel> =
    std::tuple{&define_kernel::kernel, &define_kernel::program, &define_kernel::entry,
               &define_kernel::separate_build};
template <>
inline constexpr auto wire_members<define_variable> =
    std::tuple{&define_variable::buffer, &define_variable::program, &define_variable::name,
               &define_variable::view};
template <>
inline constexpr auto wire_members<release> = std::tuple{&release::resource};
template <>
inline constexpr auto wire_members<await_resource> =
    std::tuple{&await_resource::request, &await_resource::resource};
template <>
inline constexpr auto wire_members<slot_use> =
    std::tuple{&slot_use::from_offset, &slot_use::to_offset, &slot_use::size_bytes};
template <>
inline constexpr auto wire_members<recorded_step> =
    std::tuple{&recorded_step::step, &recorded_step::slots};
template <>
inline constexpr auto wire_members<define_list> =
    std::tuple{&define_list::list, &define_list::steps};
template <>
inline constexpr auto wire_members<share_token> = std::tuple{&share_token::high, &share_token::low};
template <>
inline constexpr auto wire_members<offer_share> =
    std::tuple{&offer_share::token, &offer_share::buffer, &offer_share::keep_for};
template <>
inline constexpr auto wire_members<settle_share> =
    std::tuple{&settle_share::token, &settle_share::failure};
template <>
inline constexpr auto wire_members<adopt_share> =
    std::tuple{&adopt_share::buffer, &adopt_share::token};
template <>
inline constexpr auto wire_members<query_memory> = std::tuple{&query_memory::request};
template <>
inline constexpr auto wire_members<device_command> =
    std::tuple{&device_command::device, &device_command::body};
template <>
inline constexpr auto wire_members<read_data> = std::tuple{&read_data::queue, &read_data::data};
template <>
inline constexpr auto wire_members<queue_progress> =
    std::tuple{&queue_progress::queue, &queue_progress::completed, &queue_progress::failure,
               &queue_progress::output};
template <>
inline constexpr auto wire_members<list_members> = std::tuple{};
template <>
inline constexpr auto wire_members<find_store> = std::tuple{};
template <>
inline constexpr auto wire_members<compile> = std::tuple{&compile::job};
template <>
inline constexpr auto wire_members<run_job> = std::tuple{&run_job::job, &run_job::only_if_idle};
template <>
inline constexpr auto wire_members<find_code> = std::tuple{&find_code::key};
template <>
inline constexpr auto wire_members<claim_key> = std::tuple{&claim_key::key};
template <>
inline constexpr auto wire_members<release_key> =
    std::tuple{&release_key::key, &release_key::failure};
template <>
inline constexpr auto wire_members<list_cache> = std::tuple{};
template <>
inline constexpr auto wire_members<clear_cache> = std::tuple{};

template <>
inline constexpr auto wire_members<transfer> = std::tuple{&transfer::from, &transfer::to};
template <>
inline constexpr auto wire_members<find_state_file> = std::tuple{&find_state_file::name};
template <>
inline constexpr auto wire_members<request> = std::tuple{&request::id, &request::body};
template <>
inline constexpr auto wire_members<cancel_request> = std::tuple{&cancel_request::id};
template <>
inline constexpr auto wire_members<done> = std::tuple{};
template <>
inline constexpr auto wire_members<member_list> =
    std::tuple{&member_list::nodes, &member_list::sender, &member_list::source_limit_bytes};
template <>
inline constexpr auto wire_members<redirect> = std::tuple{&redirect::address};
template <>
inline constexpr auto wire_members<listed_code> = std::tuple{
    &listed_code::id, &listed_code::name, &listed_code::architecture, &listed_code::size_bytes};
template <>
inline constexpr auto wire_members<cache_listing> = std::tuple{&cache_listing::entries};
template <>
inline constexpr auto wire_members<native_kernel> = std::tuple{};
template <>
inline constexpr auto wire_members<memory_statistics> =
    std::tuple{&memory_statistics::free_bytes,     &memory_statistics::pooled_bytes,
               &memory_statistics::own_bytes,      &memory_statistics::own_buffers,
               &memory_statistics::own_peak_bytes, &memory_statistics::quota_bytes};
template <>
inline constexpr auto wire_members<reply> = std::tuple{&reply::id, &reply::body};
template <>
inline constexpr auto wire_members<hello> = std::tuple{&hello::incarnation};
template <>
inline constexpr auto wire_members<goodbye> = std::tuple{&goodbye::cause};
template <>
inline constexpr auto wire_members<ucx_signal> = std::tuple{&ucx_signal::what, &ucx_signal::detail};
template <>
inline constexpr auto wire_members<client_greeting> = std::tuple{};
template <>
inline constexpr auto wire_members<loaded_rows> = std::tuple{&loaded_rows::checksum};

std::size_t append_frame(bytes& out, std::vector<borrowed_blob>& borrowed, const message& value) {
  writer frame(out, &borrowed);
  const auto length_at = frame.begin_length();
  frame.put(value);
  return sizeof(std::uint32_t) + frame.end_length(length_at);
}

result<message> decode_message(shared_bytes frame) {
  return decode<message>(std::move(frame));
}

} // namespace gpubridge::messages
