#include "client/session/cluster_state.hpp"

#include <algorithm>
#include <tuple>

#include <fmt/core.h>

#include "client/grains/route_table.hpp"
#include "client/programs/program_state.hpp"
#include "client/session/open_cluster.hpp"
#include "cluster/runtime/timers.hpp"
#include "cluster/store/rendezvous_file.hpp"

namespace gpubridge::client {

namespace {

constexpr std::size_t max_library_kernels = 128;
constexpr std::chrono::milliseconds reconnect_interval{250};

bool matches(const device_info& device, const device_filter& filter) {
  return (filter.name.empty() || device.name == filter.name ||
          device.name.starts_with(filter.name + ":")) &&
         (filter.node.empty() || device.node == filter.node) &&
         device.memory_bytes >= filter.min_memory_bytes &&
         (!filter.speaks || device.speaks(*filter.speaks));
}

error no_match(const device_filter& filter, const std::vector<node_info>& members) {
  std::string message = "no device";
  message += filter.name.empty() ? "" : " named " + filter.name;
  message += filter.node.empty() ? "" : " at " + filter.node;
  message += filter.min_memory_bytes == 0
                 ? ""
                 : fmt::format(" with {} bytes of memory", filter.min_memory_bytes);
  message +=
      !filter.speaks ? "" : (filter.speaks == language::opencl ? " for OpenCL C" : " for CUDA");
  std::string present;
  std::string problems;
  for (const auto& member : members) {
    for (const auto& device : member.devices) {
      const auto* state = member.is_draining ? " (stopping)" : "";
      present += fmt::format("{}{} at {}{}", present.empty() ? "" : ", ", device.name, device.node,
                             device.is_lost ? " (lost)" : state);
    }
    for (const auto& problem : member.problems) {
      problems += fmt::format("; {}: {}", member.address, problem);
    }
  }
  return {errc::no_device, fmt::format("{}: the cluster has {}{}", message,
                                       present.empty() ? "none" : present, problems)};
}

} // namespace

cluster_state::cluster_state(dialer dial, std::string address, const client_options& options)
    : dial_(std::move(dial)), first_address_(std::move(address)),
      has_rendezvous_(net::rendezvous_path(first_address_)), options_(options) {}

cluster_state::~cluster_state() = default;

future<std::vector<node_info>> cluster_state::refresh() {
  std::unique_lock lock(mutex_);
  auto contacts = known_contacts_;
  std::erase_if(contacts, [this](const contact& each) { return each.address == first_address_; });
  // Last if it has just been lost, as it may be frozen.
  const bool is_suspect = !has_rendezvous_ && !known_contacts_.empty() &&
                          std::ranges::count(view_.nodes, first_address_, &node_info::address) == 0;
  contacts.insert(is_suspect ? contacts.end() : contacts.begin(), {first_address_});
  lock.unlock();
  const promise<std::vector<node_info>> answer;
  ask_in_turn(std::move(contacts), answer, std::nullopt);
  return answer.get_future(options_.timeout);
}

void cluster_state::ask_in_turn(std::vector<contact> contacts,
                                const promise<std::vector<node_info>>& answer,
                                std::optional<error> first_failure) {
  std::unique_lock lock(mutex_);
  auto asked = guide_;
  const bool is_in_use = asked && !asked->is_closed();
  if (!is_in_use) {
    if (contacts.empty()) {
      failure_ = first_failure;
      view_.nodes.clear();
      lock.unlock();
      answer(fail(std::move(*first_failure)));
      return;
    }
    const auto next = contacts.front();
    contacts.erase(contacts.begin());
    if (has_rendezvous_ && next.incarnation == 0 && !closed_) {
      lock.unlock();
      ask_by_file(std::move(contacts), answer, std::move(first_failure));
      return;
    }
    asked = open(next.address, next.incarnation);
    asked->follow_members([weak = weak_from_this()](std::optional<messages::member_list> list) {
      if (const auto self = weak.lock(); self && list) {
        self->adopt(std::move(*list), nullptr);
      } else if (self) {
        self->on_guide_lost();
      }
    });
  }
  lock.unlock();
  asked->ask_for<messages::member_list>(messages::list_members{})
      .on_ready([self = shared_from_this(), asked, contacts = std::move(contacts), answer,
                 first_failure, is_in_use](result<messages::member_list> list) {
        if (list) {
          self->adopt(*list, asked);
          answer(std::move(list->nodes));
        } else if (is_in_use && !asked->is_closed()) {
          answer(fail(std::move(list.error()))); // Closing it would free all that is on that node.
        } else {
          asked->wire().close(list.error());
          if (self->has_rendezvous_ && list.error().code == errc::stale_handle) {
            list.error() = {
                errc::unreachable,
                fmt::format("the node that {} names has gone, and another has its address",
                            self->first_address_)};
          }
          self->ask_in_turn(contacts, answer, first_failure.value_or(list.error()));
        }
      });
}

/// On a thread of its own, as a shared disk may be slow.
void cluster_state::ask_by_file(std::vector<contact> others,
                                const promise<std::vector<node_info>>& answer,
                                std::optional<error> first_failure) {
  auto task = [self = shared_from_this(), contacts = std::move(others), answer,
               failure = std::move(first_failure)]() mutable {
    const auto file = *net::rendezvous_path(self->first_address_);
    const auto found = net::read_rendezvous(file);
    if (found && *found && (*found)->record.incarnation != 0) {
      contacts.insert(contacts.begin(), {(*found)->record.address, (*found)->record.incarnation});
    } else if (!failure) {
      failure = found ? error{errc::unreachable,
                              "no node has written the rendezvous file " + file.string()}
                      : found.error();
    }
    self->ask_in_turn(std::move(contacts), answer, std::move(failure));
  };
  // What it holds has to go as soon as it has run.
  run_in_background([once = std::make_shared<std::function<void()>>(std::move(task))] {
    std::exchange(*once, nullptr)();
  });
}

bool cluster_state::may_appear_after(const error& failure) const {
  const auto code = failure.code;
  // An old file may name a port that anything has taken since.
  return code == errc::unreachable || code == errc::node_lost || code == errc::unavailable ||
         code == errc::timed_out ||
         (has_rendezvous_ && (code == errc::not_trusted || code == errc::protocol));
}

void cluster_state::adopt(messages::member_list list, const std::shared_ptr<connection>& from) {
  const std::scoped_lock lock(mutex_);
  if (closed_) {
    return;
  }
  std::erase_if(nodes_, [](const auto& entry) { return entry.second.session->is_closed(); });
  if (from) {
    guide_ = from;
    nodes_.try_emplace(list.sender, known_node{from});
  }
  failure_.reset();
  view_ = std::move(list);
  known_contacts_.clear();
  for (const auto& member : view_.nodes) {
    known_contacts_.push_back({member.address, has_rendezvous_ ? member.incarnation : 0});
  }
}

void cluster_state::on_guide_lost() {
  std::unique_lock lock(mutex_);
  if (closed_ || !guide_ || !guide_->is_closed()) {
    return;
  }
  guide_.reset();
  if (const auto lost = std::ranges::find(view_.nodes, view_.sender, &node_info::incarnation);
      lost != view_.nodes.end()) {
    if (const auto known = std::ranges::find(known_contacts_, lost->address, &contact::address);
        known != known_contacts_.end()) {
      std::rotate(known, known + 1, known_contacts_.end());
    }
    view_.nodes.erase(lost);
  }
  lock.unlock();
  find_another_guide();
}

void cluster_state::find_another_guide() {
  refresh().on_ready([weak = weak_from_this()](const auto& members) {
    if (!members && members.error().code != errc::cancelled) {
      net::start_timer(reconnect_interval, [weak] {
        if (const auto self = weak.lock()) {
          self->find_another_guide();
        }
      });
    }
  });
}

error cluster_state::why_empty() const {
  const std::scoped_lock lock(mutex_);
  return failure_.value_or(error{errc::node_lost, "lost " + first_address_});
}

std::vector<node_info> cluster_state::members() const {
  const std::scoped_lock lock(mutex_);
  return view_.nodes;
}

std::uint64_t cluster_state::source_limit_bytes() const {
  const std::scoped_lock lock(mutex_);
  return view_.sender != 0 ? view_.source_limit_bytes : UINT64_MAX;
}

std::uint64_t cluster_state::followed_incarnation() const {
  const std::scoped_lock lock(mutex_);
  return view_.sender;
}

result<node_info> cluster_state::member_to_ask(unsigned detour) const {
  std::unique_lock lock(mutex_);
  const auto& all = view_.nodes;
  if (all.empty()) {
    const bool may_return = !known_contacts_.empty() && !closed_;
    lock.unlock();
    auto cause = why_empty();
    cause.code = may_return ? errc::unavailable : cause.code;
    return fail(std::move(cause));
  }
  const auto followed = std::ranges::find(all, view_.sender, &node_info::incarnation) - all.begin();
  const auto& chosen = all[(followed + detour) % all.size()];
  node_info member;
  member.address = chosen.address;
  member.incarnation = chosen.incarnation;
  return member;
}

std::shared_ptr<connection> cluster_state::connection_to(const node_info& member) {
  const std::scoped_lock lock(mutex_);
  return node_for(member).session;
}

cluster_state::known_node& cluster_state::node_for(const node_info& member) {
  auto& known = nodes_[member.incarnation];
  if (!known.session || known.session->is_closed()) {
    known = {open(member.address, member.incarnation)};
  }
  return known;
}

std::shared_ptr<connection> cluster_state::open(const std::string& address,
                                                std::uint64_t incarnation) {
  if (closed_) {
    return connection::failed(*closed_);
  }
  auto opened = connection::open(dial_(address), incarnation, options_.timeout);
  std::erase_if(opened_, [](const auto& earlier) { return earlier.expired(); });
  opened_.push_back(opened);
  return opened;
}

std::vector<std::shared_ptr<device_state>> cluster_state::devices(const device_filter& filter,
                                                                  std::size_t limit) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<const node_info*, std::uint32_t>> candidates;
  const auto consider = [&](const node_info& member) {
    for (std::uint32_t index = 0; index < member.devices.size(); ++index) {
      if (!member.devices[index].is_lost && matches(member.devices[index], filter)) {
        candidates.emplace_back(&member, index);
      }
    }
  };
  for (const auto& member : view_.nodes) {
    if (!member.is_draining) {
      consider(member);
    }
  }
  // The grains of a node that drains finish their work on it, if there is no other.
  if (const auto own = std::ranges::find(view_.nodes, view_.sender, &node_info::incarnation);
      candidates.empty() && own != view_.nodes.end() && guide_ && guide_->wire().in_process()) {
    consider(*own);
  }
  // Among equals, the node that the client chose to connect to comes first, and then the oldest.
  std::ranges::sort(candidates, std::greater{}, [this](const auto& candidate) {
    const auto& device = candidate.first->devices[candidate.second];
    return std::tuple(!device.target.is_opencl(), !device.target.is_cpu(), device.compute_units,
                      device.memory_bytes >> 30U, candidate.first->incarnation == view_.sender,
                      view_.nodes.data() - candidate.first, ~candidate.second);
  });
  candidates.resize(std::min(candidates.size(), limit));
  std::vector<std::shared_ptr<device_state>> found;
  found.reserve(candidates.size());
  for (const auto& [member, index] : candidates) {
    found.push_back(device_of(*member, index));
  }
  return found;
}

std::shared_ptr<device_state> cluster_state::device_of(const node_info& member,
                                                       std::uint32_t index) {
  auto& known = node_for(member);
  auto& device = known.devices[index];
  if (!device) {
    device = std::make_shared<device_state>(known.session, member.incarnation, index,
                                            member.devices[index], weak_from_this());
  }
  return device;
}

std::shared_ptr<device_state> cluster_state::device_at(std::uint64_t incarnation,
                                                       std::uint32_t index) {
  const std::scoped_lock lock(mutex_);
  const auto member = std::ranges::find(view_.nodes, incarnation, &node_info::incarnation);
  if (member == view_.nodes.end() || index >= member->devices.size()) {
    return device_state::failed(failure_.value_or(error{
        errc::stale_handle, "the buffer's node has left or restarted, or is in another cluster"}));
  }
  return device_of(*member, index);
}

std::shared_ptr<device_state> cluster_state::best_device(const device_filter& filter) {
  if (auto found = devices(filter, 1); !found.empty()) {
    return found.front();
  }
  const auto known = members();
  return device_state::failed(known.empty() ? why_empty() : no_match(filter, known));
}

std::shared_ptr<kernel_state>
cluster_state::library_kernel(const std::string& key, const std::string& entry,
                              const std::function<source()>& make_source) {
  const std::scoped_lock lock(mutex_);
  if (library_kernels_.size() >= max_library_kernels) {
    library_kernels_.clear();
  }
  auto& kernel = library_kernels_[key];
  if (!kernel) {
    kernel = std::make_shared<kernel_state>(
        std::make_shared<program_state>(shared_from_this(), make_source(), build_request{}), entry,
        false);
  }
  return kernel;
}

route_table& cluster_state::routes() {
  const std::scoped_lock lock(mutex_);
  if (!routes_) {
    routes_ = std::make_unique<route_table>(weak_from_this(), options_);
  }
  return *routes_;
}

bool cluster_state::is_closed() const {
  const std::scoped_lock lock(mutex_);
  return closed_.has_value();
}

void cluster_state::close(std::string reason) {
  std::unique_lock lock(mutex_);
  const error cause{errc::cancelled, std::move(reason), {}, outcome::unknown};
  closed_ = closed_.value_or(cause);
  const auto opened = std::exchange(opened_, {});
  const auto kernels = std::exchange(library_kernels_, {});
  lock.unlock();
  routes().close(cause);
  for (const auto& weak : opened) {
    if (const auto session = weak.lock()) {
      session->wire().close(cause);
    }
  }
}

} // namespace gpubridge::client
