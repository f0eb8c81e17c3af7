#pragma once

// The wire order of the messages for the store, grains and arrays. Members are only ever added at
// the end.

#include "messages/arrays.hpp"
#include "messages/grains.hpp"
#include "messages/store.hpp"
#include "messages/value_layouts.hpp"

namespace gpubridge::messages {

template <>
inline constexpr auto wire_members<store_entry> = std::tuple{
    &store_entry::key, &store_entry::value, &store_entry::changed, &store_entry::created};
template <>
inline constexpr auto wire_members<store_condition> =
    std::tuple{&store_condition::key, &store_condition::changed};
template <>
inline constexpr auto wire_members<store_change> = std::tuple{
    &store_change::key, &store_change::value, &store_change::lease, &store_change::is_transient};
template <>
inline constexpr auto wire_members<transaction> = std::tuple{
    &transaction::conditions, &transaction::changes, &transaction::reads, &transaction::prefixes};
template <>
inline constexpr auto wire_members<store_view> =
    std::tuple{&store_view::applied, &store_view::at, &store_view::entries};
template <>
inline constexpr auto wire_members<lease_request> =
    std::tuple{&lease_request::wanted, &lease_request::id, &lease_request::lifetime};
template <>
inline constexpr auto wire_members<lease_status> = std::tuple{&lease_status::id};
template <>
inline constexpr auto wire_members<watch_request> =
    std::tuple{&watch_request::prefix, &watch_request::after};

template <>
inline constexpr auto wire_members<grain_ticket> =
    std::tuple{&grain_ticket::entry, &grain_ticket::round};
template <>
inline constexpr auto wire_members<change_mark> =
    std::tuple{&change_mark::epoch, &change_mark::count};
template <>
inline constexpr auto wire_members<store_stamp> =
    std::tuple{&store_stamp::store, &store_stamp::revision, &store_stamp::is_in_memory};
template <>
inline constexpr auto wire_members<device_place> =
    std::tuple{&device_place::incarnation, &device_place::index};
template <>
inline constexpr auto wire_members<locate_grain> =
    std::tuple{&locate_grain::name,  &locate_grain::caller, &locate_grain::near,
               &locate_grain::fence, &locate_grain::device, &locate_grain::seen,
               &locate_grain::stamp};
template <>
inline constexpr auto wire_members<grain_location> = std::tuple{
    &grain_location::address, &grain_location::incarnation,         &grain_location::device,
    &grain_location::ticket,  &grain_location::message_limit_bytes, &grain_location::rollback,
    &grain_location::stamp};
template <>
inline constexpr auto wire_members<call_grain> =
    std::tuple{&call_grain::ticket, &call_grain::method, &call_grain::arguments,
               &call_grain::is_one_way, &call_grain::number};
template <>
inline constexpr auto wire_members<grain_answer> =
    std::tuple{&grain_answer::value, &grain_answer::failure, &grain_answer::is_bounced,
               &grain_answer::mark, &grain_answer::saved_at};
template <>
inline constexpr auto wire_members<wait_stamp> =
    std::tuple{&wait_stamp::since_ns, &wait_stamp::identity};
template <>
inline constexpr auto wire_members<probe_grain> =
    std::tuple{&probe_grain::entry, &probe_grain::call, &probe_grain::path, &probe_grain::first,
               &probe_grain::visited};
template <>
inline constexpr auto wire_members<found_cycle> =
    std::tuple{&found_cycle::path, &found_cycle::is_stuck, &found_cycle::stuck_workers};
template <>
inline constexpr auto wire_members<grains_closed> = std::tuple{};

template <>
inline constexpr auto wire_members<describe_file> = std::tuple{&describe_file::path};
template <>
inline constexpr auto wire_members<file_facts> = std::tuple{
    &file_facts::type, &file_facts::rows, &file_facts::row_length, &file_facts::fingerprint};
template <>
inline constexpr auto wire_members<load_rows> =
    std::tuple{&load_rows::to, &load_rows::path, &load_rows::fingerprint, &load_rows::first_row};
template <>
inline constexpr auto wire_members<collective_shape> =
    std::tuple{&collective_shape::kind, &collective_shape::members, &collective_shape::root,
               &collective_shape::size_bytes, &collective_shape::part_bytes};
template <>
inline constexpr auto wire_members<collective_peer> =
    std::tuple{&collective_peer::rank, &collective_peer::address, &collective_peer::incarnation};
template <>
inline constexpr auto wire_members<join_collective> =
    std::tuple{&join_collective::id,   &join_collective::shape, &join_collective::op,
               &join_collective::rank, &join_collective::data,  &join_collective::peers};
template <>
inline constexpr auto wire_members<collective_piece> =
    std::tuple{&collective_piece::id,   &collective_piece::to,       &collective_piece::piece,
               &collective_piece::from, &collective_piece::is_final, &collective_piece::data};

} // namespace gpubridge::messages
