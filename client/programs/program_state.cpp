#include "client/programs/program_state.hpp"

#include <algorithm>

#include "client/programs/compile_route.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/entry_lookup.hpp"
#include "messages/source_limit.hpp"

namespace gpubridge::client {

namespace {

/// In one order, so that the cache key does not depend on how they were listed.
std::vector<std::string> instances_among(std::vector<std::string> entries) {
  std::erase_if(entries, [](const auto& entry) { return !messages::is_template_instance(entry); });
  std::ranges::sort(entries);
  entries.erase(std::ranges::unique(entries).begin(), entries.end());
  return entries;
}

struct build_site {
  std::shared_ptr<connection> node;
  compile_target target;
};

/// A node that has a device of the architecture, since that is where the code will be wanted.
result<build_site> site_for(cluster_state& cluster, const std::string& architecture,
                            language written_in) {
  if (architecture.empty() || architecture == "cpu" || architecture == "opencl") {
    // If none speaks the language, the compiler for any other says so.
    const auto fluent = cluster.devices({.name = architecture, .speaks = written_in}, 1);
    const auto device =
        fluent.empty() ? cluster.best_device({.name = architecture}) : fluent.front();
    return build_site{device->node, device->info.target};
  }
  const auto members = cluster.members();
  if (members.empty()) {
    return fail(cluster.why_empty());
  }
  const compile_target target{architecture};
  const auto& chosen = *std::ranges::max_element(members, {}, [&](const node_info& member) {
    return std::tuple(std::ranges::count(member.devices, target, &device_info::target) > 0,
                      !member.compiler.empty(), cluster.follows(member));
  });
  return build_site{cluster.connection_to(chosen), target};
}

} // namespace

std::shared_ptr<remote_resource> placements::find(const device_state& device) const {
  const auto found = std::ranges::find_if(
      resources_, [&](const auto& resource) { return resource->is_on(device); });
  return found != resources_.end() ? *found : nullptr;
}

std::shared_ptr<remote_resource> placements::add(device_state& device) {
  std::erase_if(resources_, [](const auto& resource) { return resource->node().is_closed(); });
  return resources_.emplace_back(device.new_resource());
}

program_state::program_state(std::shared_ptr<cluster_state> owner, source code,
                             build_request request)
    : owner_(std::move(owner)), route_(std::make_shared<compile_route>(code, request.use_nvcc)),
      code_(std::move(code)), instances_(instances_among(std::move(request.entries))),
      architecture_(std::move(request.architecture)) {}

program_state::~program_state() {
  if (started_) {
    handle_access::ignore(*started_); // Its launches report any failure.
  }
}

void program_state::start() {
  auto pending = build();
  const std::scoped_lock lock(mutex_);
  started_.emplace(std::move(pending));
}

future<compilation> program_state::ready() {
  std::unique_lock lock(mutex_);
  if (started_) {
    return *std::exchange(started_, std::nullopt);
  }
  if (built_) {
    return future<compilation>(*built_);
  }
  lock.unlock();
  return build();
}

future<compilation> program_state::build() {
  const auto site = site_for(*owner_, architecture_, code_.written_in);
  if (!site) {
    return future<compilation>(fail(site.error()));
  }
  return build_at(site->node, site->target)
      .transform([weak = weak_from_this()](messages::reply_body reply) {
        auto built = net::compilation_in(std::move(reply));
        if (const auto self = weak.lock(); self && built) {
          const std::scoped_lock lock(self->mutex_);
          self->built_ = *built;
        }
        return built;
      });
}

future<messages::reply_body> program_state::build_at(const std::shared_ptr<connection>& node,
                                                     const compile_target& target) {
  auto job = job_for(target);
  if (!job) {
    return future<messages::reply_body>(fail(std::move(job.error())));
  }
  return route_->ask(node, *job, owner_->source_limit_bytes());
}

result<std::shared_ptr<const messages::compile_job>>
program_state::job_for(const compile_target& target) {
  // The node checks too, but a source over the limit on messages would cost the connection.
  return messages::check_source_size(code_, owner_->source_limit_bytes()).map([&] {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(jobs_, target, &messages::compile_job::target);
    return found != jobs_.end()
               ? *found
               : jobs_.emplace_back(std::make_shared<const messages::compile_job>(
                     messages::compile_job{code_, instances_, target, target.is_cpu()}));
  });
}

result<std::shared_ptr<remote_resource>> program_state::define_on(device_state& device) {
  return job_for(device.info.target).map([&](const auto& job) {
    const auto limit_bytes = owner_->source_limit_bytes();
    const std::scoped_lock lock(mutex_);
    auto program = defined_.find(device);
    if (!program) {
      program = defined_.add(device);
      route_->define(*program, job, limit_bytes);
    }
    return program;
  });
}

std::shared_ptr<variable_use> program_state::use_of(const remote_resource& defined,
                                                    std::string variable) {
  std::erase(variable, ' ');
  variable.erase(0, variable.find_first_not_of(':'));
  const std::scoped_lock lock(mutex_);
  auto& use = variables_[{defined.id(), std::move(variable)}];
  if (!use) {
    use = std::make_shared<variable_use>();
  }
  return use;
}

std::shared_ptr<program_state> program_state::holder_of(const std::string& entry) {
  if (!messages::is_template_instance(entry) || std::ranges::binary_search(instances_, entry) ||
      !route_->can_generate(entry)) {
    return shared_from_this();
  }
  std::unique_lock lock(mutex_);
  auto& known = separate_builds_[entry];
  if (known) {
    return known;
  }
  auto made = known = std::make_shared<program_state>(
      owner_, code_, build_request{{entry}, architecture_, route_->uses_nvcc()});
  lock.unlock();
  made->start();
  return made;
}

result<std::shared_ptr<program_state>> kernel_state::program() const {
  const std::scoped_lock lock(mutex_);
  if (!program_) {
    return disposed();
  }
  return program_;
}

result<std::shared_ptr<remote_resource>> kernel_state::define_on(device_state& device) {
  const std::scoped_lock lock(mutex_);
  if (!program_) {
    return disposed();
  }
  if (auto known = defined_.find(device)) {
    return known;
  }
  return program_->define_on(device).map([&](const auto& holder) {
    auto kernel = defined_.add(device);
    kernel->make_read_only();
    kernel->send(messages::define_kernel{kernel->id(), holder->id(), name, separate_build});
    return kernel;
  });
}

void kernel_state::dispose() {
  const std::scoped_lock lock(mutex_);
  program_.reset();
  defined_ = {};
}

tl::unexpected<error> kernel_state::disposed() const {
  return fail(errc::disposed, "the kernel " + name + " has been disposed");
}

} // namespace gpubridge::client
