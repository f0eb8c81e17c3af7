#pragma once

#include <gpubridge/grain_admin.hpp>

#include "cli/reports.hpp"

/// The words for what `grains`, `backup` and `restore` find. In text, the bytes of a user's name
/// that could steer a terminal or end a line become `\xNN`.
namespace gpubridge::cli {

/// `failure`, with its message made safe in the same way.
error printable(error failure);

/// The reverse of how a name is printed. Any other backslash stands for itself.
std::string unescaped(std::string_view text);
/// For the commands that have `--escaped`. It warns where the lack of that makes a difference.
std::string name_as_meant(const std::string& text, bool is_escaped);

/// The line above those of `to_line`.
std::string list_heading();
std::string to_line(const grain_summary& grain);
/// One object, on one line.
std::string to_json(const grain_summary& grain);

worded_report describe(const grain_details& grain);
worded_report describe_deletion(const std::string& type, const std::string& key);
worded_report describe_move(const std::string& type, const std::string& key,
                            const std::string& node);
worded_report describe(const std::vector<grain_activity>& ranking);
worded_report describe(const backup_summary& made, const std::filesystem::path& folder);
worded_report describe(const restore_summary& made);

} // namespace gpubridge::cli
