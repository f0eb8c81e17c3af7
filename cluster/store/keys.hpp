#pragma once

// Where each thing is in the cluster store.

#include <string>

namespace gpubridge::net::keys {

/// The version of this layout and of the values in it.
inline const std::string format = "format";
inline const std::string format_version = "2";
/// The name of the cluster's own folder under each node's state folder.
inline const std::string state_folder = "state-folder";
/// The mark that this folder must show; see node/folders/marks.hpp.
inline const std::string state_mark = "state-mark";
/// Its `store_history`.
inline const std::string history = "history";
/// Where the first node keeps the embedded store: a `store_location`.
inline const std::string location = "location";
/// While the first node is about to stop, first as `finishing` and then with no value; see
/// node/store_closing.hpp.
inline const std::string closing = "closing";
inline const std::string finishing = "finishing";

// Prefixes.

/// By address, under the member's lease: its `node_info`.
inline const std::string members = "members/";
/// By address, under the member's lease: its `node_load`.
inline const std::string load = "load/";
/// By incarnation, under its lease, with no value: each node that may be running its grains.
inline const std::string running = "running/";
/// By incarnation modulo 256, with no lease: the last node that has drained.
inline const std::string drained = "drained/";
/// By name, with no value: each grain type that a member has ever had.
inline const std::string types = "types/";
/// By the grain's name, under its node's lease: its `grain_owner`.
inline const std::string directory = "directory/";
/// By the grain's name: its last save.
inline const std::string state = "state/";
/// With no value: each grain whose last save has reminders; see cluster/directory.hpp.
inline const std::string reminders = "reminders/";

} // namespace gpubridge::net::keys
