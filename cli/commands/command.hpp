#pragma once

#include <memory>

#include "cli/session.hpp"

namespace gpubridge::cli {

/// Any subcommand but `node`.
class command {
public:
  command() = default;
  command(const command&) = delete;
  command& operator=(const command&) = delete;
  virtual ~command() = default;

  /// Binds the command's own parameters; the session adds those that all commands share.
  virtual void declare(node::command_line& line) = 0;

  /// Whether it calls `session::connect`, and so takes --cluster, --nodes and their kin.
  virtual bool connects() const { return true; }

  /// What is wrong with the parameters taken together. A failure is misuse.
  virtual result<void> check(const session& /*work*/) const { return {}; }

  /// Whether it prints its results as they come, and so has no report.
  virtual bool streams() const { return false; }

  /// Runs once the command line is parsed. Outputs are committed by the command.
  virtual result<report> execute(session& work) = 0;
};

std::unique_ptr<command> make_status_command();
std::unique_ptr<command> make_compile_command();
std::unique_ptr<command> make_run_command();
std::unique_ptr<command> make_reduce_command();
std::unique_ptr<command> make_cache_command();
std::unique_ptr<command> make_call_command();
std::unique_ptr<command> make_subscribe_command();
std::unique_ptr<command> make_grains_command();
std::unique_ptr<command> make_swarm_command();
std::unique_ptr<command> make_backup_command();
std::unique_ptr<command> make_restore_command();
std::unique_ptr<command> make_certs_command();
std::unique_ptr<command> make_doctor_command();

} // namespace gpubridge::cli
