#include "node/process/rendezvous.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <gpubridge/grain_admin.hpp>

#include "cluster/transport/sockets.hpp"
#include "node/platform.hpp"
#include "os/ids.hpp"
#include "os/log.hpp"
#include "os/temporary_folder.hpp"

namespace gpubridge::node {

namespace {

namespace fs = std::filesystem;
using net::rendezvous_record;
using net::rendezvous_state;
using std::chrono::steady_clock;

constexpr std::chrono::milliseconds touch_interval{500};
/// Some file systems keep times in whole seconds.
constexpr std::chrono::seconds quiet_time{3};
constexpr std::chrono::milliseconds poll_interval{100};
constexpr std::chrono::milliseconds retry_pause{10};

/// A first node that is started again with the port 0 needs the port that the others know.
result<std::unique_ptr<platform>> open_machine(const fs::path& file,
                                               const server_options& options) {
  const auto found = net::read_rendezvous(file);
  if (!found) {
    return fail(found.error());
  }
  auto wanted = net::parse_endpoint(options.listen);
  if (wanted && wanted->port == 0 && *found && (*found)->record.host_name == os::host_name()) {
    wanted->port = net::parse_endpoint((*found)->record.address).value_or(*wanted).port;
    auto again = options;
    again.listen = to_string(*wanted);
    if (auto machine = open_this_machine(again)) {
      return machine;
    }
  }
  return open_this_machine(options);
}

/// The first node, if it answers and will stay.
result<rendezvous_record> ask_first_node(const fs::path& file, const server_options& options) {
  const auto reached =
      connect_as_operator(std::string(net::rendezvous_scheme) + file.string(),
                          {.node_timeout = options.node_timeout, .tls_dir = options.tls_dir});
  return reached.ready()
      .get()
      .and_then([&] { return reached.nodes().get(); })
      .and_then([](const std::vector<node_info>& members) -> result<rendezvous_record> {
        const auto first = std::ranges::find_if(members, &node_info::holds_store);
        if (first == members.end() || first->is_draining) {
          return fail(errc::unavailable, "its first node is stopping");
        }
        return rendezvous_record{first->address, first->incarnation};
      });
}

/// The file as it is now, if it still names that run.
std::optional<rendezvous_state> look_for(const fs::path& file, std::uint64_t incarnation) {
  auto now = net::read_rendezvous(file).value_or(std::nullopt);
  return now && now->record.incarnation == incarnation ? now : std::nullopt;
}

/// Whether the record stays, and that `time` of the file's stands still.
bool stays_quiet(const fs::path& file, std::uint64_t incarnation,
                 std::chrono::nanoseconds rendezvous_state::* time) {
  const auto look = [&]() -> std::optional<std::chrono::nanoseconds> {
    const auto now = look_for(file, incarnation);
    return now ? std::optional(*now.*time) : std::nullopt;
  };
  const auto before = look();
  for (const auto end = steady_clock::now() + quiet_time; before;) {
    const bool is_last = steady_clock::now() >= end;
    std::this_thread::sleep_for(poll_interval);
    if (look() != before) {
      break;
    }
    if (is_last) {
      return true;
    }
  }
  return false;
}

error out_of_reach(const fs::path& file, const rendezvous_record& first,
                   const rendezvous_record& own, error cause) {
  const bool is_loopback = first.address.starts_with("127.") ||
                           first.address.starts_with("[::1]") ||
                           first.address.starts_with("localhost:");
  cause.message =
      fmt::format("cannot join the cluster that still keeps {}, whose first node is {} on {}: {}{}",
                  file.string(), first.address, first.host_name, cause.message,
                  is_loopback && first.host_name != own.host_name
                      ? ". On several machines, give each node --listen 0.0.0.0:0 and --tls-dir"
                      : "");
  return cause;
}

/// One attempt. It gives the first node, which may be `own`; or nothing if the file has to be read
/// again. With `is_last`, a cluster that lives but cannot be joined is a failure.
result<std::optional<rendezvous_record>> try_to_meet(const fs::path& file,
                                                     const rendezvous_record& own,
                                                     const server_options& options, bool is_last) {
  const auto propose = [&](std::optional<std::uint64_t> replaced) {
    return net::propose_rendezvous(file, replaced, own, quiet_time).map([] {
      return std::optional<rendezvous_record>();
    });
  };
  const auto found = net::read_rendezvous(file);
  if (!found) {
    return fail(found.error());
  }
  if (!*found) {
    return propose(std::nullopt);
  }
  const auto& named = (*found)->record;
  if (named.incarnation == own.incarnation) {
    return own;
  }
  if (named.incarnation == 0) {
    return propose(0);
  }
  const bool has_own_address = named.address == own.address;
  const auto first = has_own_address ? fail(errc::unreachable, "this node has the same address")
                                     : ask_first_node(file, options);
  if (first) {
    return *first;
  }
  if (stays_quiet(file, named.incarnation,
                  has_own_address ? &rendezvous_state::touched_by_first
                                  : &rendezvous_state::touched_by_any)) {
    return propose(named.incarnation);
  }
  if (is_last && look_for(file, named.incarnation)) {
    return fail(out_of_reach(file, named, own, first.error()));
  }
  return std::nullopt;
}

result<rendezvous_record> meet(const fs::path& file, const rendezvous_record& own,
                               const server_options& options) {
  for (const auto deadline = steady_clock::now() + options.join_time;;) {
    const auto first = try_to_meet(file, own, options, steady_clock::now() >= deadline);
    if (!first || *first) {
      return first.map([](const auto& known) { return *known; });
    }
    std::this_thread::sleep_for(retry_pause);
  }
}

/// Replacing a symbolic link would part those who name it from those who name its target.
result<fs::path> real_path_of(const fs::path& given) {
  std::error_code failure;
  auto file = fs::weakly_canonical(fs::absolute(given, failure), failure);
  if (failure || !fs::is_directory(file.parent_path(), failure) || fs::is_symlink(file, failure)) {
    return fail(errc::io, fmt::format("--rendezvous {} is not in a folder that this node can use, "
                                      "or is a link to nothing",
                                      given.string()));
  }
  return file;
}

} // namespace

result<std::unique_ptr<rendezvous>> rendezvous::start(const fs::path& given,
                                                      server_options options) {
  const auto file = real_path_of(given);
  if (!file) {
    return fail(file.error());
  }
  auto machine = open_machine(*file, options);
  if (!machine) {
    return fail(machine.error());
  }
  auto ended = stop_flag::make();
  if (!ended) {
    return fail(ended.error());
  }
  options.incarnation = os::random_number(1);
  const auto first =
      meet(*file, {(*machine)->address(), options.incarnation, os::host_name()}, options);
  if (!first) {
    return fail(first.error());
  }
  const bool is_first = first->incarnation == options.incarnation;
  options.join = is_first ? "" : first->address;
  auto met = std::make_unique<rendezvous>(*file, *first, is_first, std::move(*ended));
  if (is_first) { // Its store may take long to open.
    met->keeper_ = std::jthread(&rendezvous::keep_file, met.get());
  }
  return server::start(options, std::move(*machine)).map([&](std::unique_ptr<server> node) {
    met->node_ = std::move(node);
    if (!is_first) {
      met->keeper_ = std::jthread(&rendezvous::keep_file, met.get());
    }
    return std::move(met);
  });
}

rendezvous::rendezvous(fs::path file, rendezvous_record first, bool is_first, stop_flag ended)
    : file_(std::move(file)), first_(std::move(first)), is_first_(is_first),
      ended_(std::move(ended)) {}

rendezvous::~rendezvous() {
  ended_.set();
}

void rendezvous::keep_file() {
  for (bool has_warned = false; !ended_.wait(touch_interval);) {
    const auto touched = is_first_ || waits_for_first_node() ? touch_file() : result<void>();
    if (!std::exchange(has_warned, !touched) && !touched) {
      os::log_warning(touched.error().message +
                      "; new nodes and clients may not find this cluster");
    }
  }
}

bool rendezvous::waits_for_first_node() const {
  return std::ranges::none_of(node_->members(), [this](const node_info& member) {
    return member.holds_store || (member.address == node_->address() && member.is_draining);
  });
}

result<void> rendezvous::touch_file() const {
  return net::read_rendezvous(file_).and_then([this](const auto& found) -> result<void> {
    if (!found || found->record.address != first_.address ||
        (is_first_ && found->record.incarnation != first_.incarnation)) {
      return fail(errc::io, fmt::format("the rendezvous file {} has been {}", file_.string(),
                                        found ? "taken over" : "removed"));
    }
    return net::touch_rendezvous(file_, is_first_);
  });
}

} // namespace gpubridge::node
