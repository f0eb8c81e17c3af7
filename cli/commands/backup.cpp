#include <fmt/core.h>

#include "cli/commands/command.hpp"
#include "cli/console.hpp"
#include "cli/grain_reports.hpp"
#include "cli/interruption.hpp"
#include "client/grains/admin/backup_folder.hpp"

namespace gpubridge::cli {

namespace {

class backup_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("DIR", folder_, "A new or empty folder").required();
    line.footer("Example:\n  gpubridge backup monday --cluster 127.0.0.1:7400");
  }

  result<void> check(const session& work) const override { return work.require_cluster(); }

  result<report> execute(session& work) override {
    work.act_as_operator();
    return work.connect()
        .and_then([&](const cluster& nodes) {
          const on_interruption clean_up([this] { client::backup_writer::abandon(folder_); });
          return grain_admin(nodes).backup(folder_);
        })
        .and_then([&](const backup_summary& made) -> result<report> {
          work.end_stage("backup");
          for (const auto& warning : made.warnings) {
            print_warning(os::printable(warning));
          }
          if (made.damaged != 0) {
            return fail(errc::corrupt,
                        fmt::format("{} is written, but without the grains that are damaged: {} "
                                    "of {}",
                                    folder_.string(), made.damaged, made.damaged + made.grains),
                        outcome::unknown);
          }
          return describe(made, folder_);
        })
        .map_error(printable);
  }

private:
  std::filesystem::path folder_;
};

class restore_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("DIR", folder_, "What `gpubridge backup` has written").required();
    line.option("--replace", options_.replaces,
                "Also put back the grains that the cluster has, which lose their present state");
    line.footer("Example:\n  gpubridge restore monday --cluster 127.0.0.1:7400");
  }

  result<void> check(const session& work) const override { return work.require_cluster(); }

  result<report> execute(session& work) override {
    work.act_as_operator();
    return work.connect()
        .and_then(
            [&](const cluster& nodes) { return grain_admin(nodes).restore(folder_, options_); })
        .map([&](const restore_summary& made) {
          work.end_stage("restore");
          if (made.kept != 0) {
            print_warning(fmt::format("the cluster has {} of the grains in another state, and has "
                                      "kept that; the first is {}. --replace puts them back",
                                      made.kept, os::printable(made.first_kept.front())));
          }
          return report(describe(made));
        })
        .map_error(printable);
  }

private:
  std::filesystem::path folder_;
  restore_options options_;
};

} // namespace

std::unique_ptr<command> make_backup_command() {
  return std::make_unique<backup_command>();
}

std::unique_ptr<command> make_restore_command() {
  return std::make_unique<restore_command>();
}

} // namespace gpubridge::cli
