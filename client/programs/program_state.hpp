#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/program.hpp>

#include "client/session/device_state.hpp"

namespace gpubridge::client {

class compile_route;

/// The devices on which something has been defined. Not thread-safe.
class placements {
public:
  /// Null where there is none.
  std::shared_ptr<remote_resource> find(const device_state& device) const;
  /// A new resource, which the caller defines.
  std::shared_ptr<remote_resource> add(device_state& device);

private:
  std::vector<std::shared_ptr<remote_resource>> resources_;
};

/// A source and what is known of its builds. Safe to use from any thread.
class program_state : public std::enable_shared_from_this<program_state> {
public:
  program_state(std::shared_ptr<cluster_state> owner, source code, build_request request);
  program_state(const program_state&) = delete;
  program_state& operator=(const program_state&) = delete;
  ~program_state();

  cluster_state& owner() const { return *owner_; }
  language written_in() const { return code_.written_in; }

  /// Starts the build for the program's own target, which the first `ready` takes over.
  void start();
  future<compilation> ready();

  /// The node's answer, a `compilation` or a `compile_failure`.
  future<messages::reply_body> build_at(const std::shared_ptr<connection>& node,
                                        const compile_target& target);

  result<std::shared_ptr<remote_resource>> define_on(device_state& device);

  std::shared_ptr<variable_use> use_of(const remote_resource& defined, std::string variable);

  /// This program, or for a template instance that it was not asked to generate, a second build
  /// of its source. A wrong instance fails its whole compile, so it is not added to this one.
  std::shared_ptr<program_state> holder_of(const std::string& entry);

private:
  future<compilation> build();
  result<std::shared_ptr<const messages::compile_job>> job_for(const compile_target& target);

  const std::shared_ptr<cluster_state> owner_;
  const std::shared_ptr<compile_route> route_;
  const source code_;
  const std::vector<std::string> instances_;
  const std::string architecture_;

  std::mutex mutex_;
  std::optional<future<compilation>> started_;
  std::optional<compilation> built_;
  std::vector<std::shared_ptr<const messages::compile_job>> jobs_;
  std::map<std::string, std::shared_ptr<program_state>> separate_builds_;
  std::map<std::pair<messages::resource_id, std::string>, std::shared_ptr<variable_use>> variables_;
  placements defined_;
};

/// One entry of a program, until it is disposed. Safe to use from any thread.
class kernel_state {
public:
  kernel_state(std::shared_ptr<program_state> holder, std::string entry, bool is_separate_build)
      : name(std::move(entry)), separate_build(is_separate_build), program_(std::move(holder)) {}

  result<std::shared_ptr<program_state>> program() const;
  result<std::shared_ptr<remote_resource>> define_on(device_state& device);
  void dispose();

  const std::string name;
  /// As in `messages::define_kernel`.
  const bool separate_build;

private:
  tl::unexpected<error> disposed() const;

  mutable std::mutex mutex_;
  std::shared_ptr<program_state> program_;
  placements defined_;
};

} // namespace gpubridge::client
