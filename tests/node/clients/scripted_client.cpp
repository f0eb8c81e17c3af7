// scripted_client SCRIPT ADDRESS [TLS_DIR]: an application for the tests beside it. A script that
// does not find what it expects throws.

#include <csignal>
#include <cstdio>
#include <future>
#include <map>
#include <numeric>
#include <thread>

#include <sys/wait.h>

#include <gpubridge/gpubridge.hpp>

#include "client/async/promise.hpp"
#include "cluster/runtime/timers.hpp"
#include "cluster/transport/channel.hpp"
#include "cluster/transport/client_link.hpp"
#include "cluster/transport/socket_link.hpp"
#include "cluster/transport/sockets.hpp"
#include "os/log.hpp"

namespace {

using namespace gpubridge;
using namespace std::chrono_literals;

struct target {
  cluster open() const {
    return address == "embedded"
               ? embedded({.devices = {"cpu"}, .compilers = 1})
               : connect(address, {.timeout = 1min, .node_timeout = 30s, .tls_dir = tls_dir});
  }

  std::string address;
  std::string tls_dir;
};

void expect(bool holds, const std::string& what) {
  if (!holds) {
    throw std::runtime_error("expected " + what);
  }
}

template <class T>
void expect_failure(const result<T>& outcome, errc code, const std::string& part) {
  expect(!outcome, "a failure with " + part);
  expect(outcome.error().code == code && outcome.error().message.find(part) != std::string::npos,
         part + ", not " + outcome.error().message);
}

std::vector<int> counting(std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

void stop_until_continued() {
  std::puts("stopping");
  std::fflush(stdout);
  std::raise(SIGSTOP);
}

/// With far more on its way, in both directions, than the sockets hold.
void pause_in_transfers(const target& node) {
  const auto device = node.open().device();
  const auto values = counting(1 << 20U);
  const auto kept = device.default_queue().upload(values);
  // UCX connects during the first transfers.
  for (const auto end = std::chrono::steady_clock::now() + 500ms;
       std::chrono::steady_clock::now() < end;) {
    unwrap(device.default_queue().download(kept).get());
  }
  const auto downloads = std::make_shared<std::vector<future<std::vector<int>>>>();
  const client::promise<void> late;
  auto with_deadline = late.get_future(1h);
  std::promise<void> thawed;
  // On the I/O thread, so that nothing is read before the pause.
  std::function<void(const result<void>&)> pause = [&](const result<void>&) {
    if (net::may_block()) {
      device.ready().on_ready(pause);
      return;
    }
    for (int count = 0; count < 8; ++count) {
      downloads->push_back(device.queue().download(kept));
    }
    const auto uploader = device.queue();
    downloads->push_back(uploader.download(uploader.upload(values)));
    device.ready().on_ready([](const result<void>&) {}); // Sends what has gathered.
    with_deadline = std::move(with_deadline).within(2s);
    stop_until_continued();
    thawed.set_value();
  };
  pause({});
  thawed.get_future().wait();
  std::this_thread::sleep_for(200ms);
  late({});
  unwrap(with_deadline.get());
  for (auto& each : *downloads) {
    expect(unwrap(each.get()) == values, "the values of a download under way");
  }
  expect(unwrap(device.queue().download(kept).get()) == values, "the values that were kept");
  expect_failure(client::promise<void>().get_future(1h).within(10ms).get(), errc::timed_out,
                 "10 ms");
}

/// The first connection is one that a node has dropped during the pause, as a stranger's.
void pause_before_greeting(const target& node) {
  const auto system = net::runtime::start(1);
  auto deaf = unwrap(net::listen_on("127.0.0.1:0", 0, false));
  auto next = deaf.address;
  const auto asking = net::channel::open(net::make_client_link(
      [&] { return net::dial(system->broker(), std::exchange(next, node.address), 30s); }));
  std::promise<messages::reply_body> answer;
  asking->request(messages::list_members{},
                  [&](messages::reply_body body) { answer.set_value(std::move(body)); });
  stop_until_continued();
  deaf.socket.reset();
  unwrap(net::reply_as<messages::member_list>(answer.get_future().get()));
}

void pause_in_kernel(const target& node) {
  const auto nodes = node.open();
  const auto commands = nodes.device().queue();
  const auto spin =
      nodes.compile("__global__ void spin(int* flag) { while (*(volatile int*)flag == 0) {} }")
          .kernel<int*>("spin");
  unwrap(spin.warm(commands.device()).get());
  commands.launch(spin, {}, commands.allocate<int>(1));
  unwrap(commands.device().ready().get());
  stop_until_continued();
}

void use_inherited(const cluster& nodes, const queue& commands, const buffer<int>& kept) {
  const auto expect_stale = [](const auto& outcome) {
    expect_failure(outcome, errc::stale_handle, "forked");
  };
  commands.fill(kept, 0);
  expect_stale(commands.flush().get());
  expect_stale(commands.download(kept).get());
  expect_stale(kept.ready().get());
  expect_stale(commands.barrier().ready().get());
  expect_stale(nodes.nodes().get());
  expect_stale(nodes.device().memory().get());
  expect_stale(nodes.scatter<int>({1}).reduce(sum).get());
  expect_stale(nodes.grain("any", "key").call_by_name("method", {}).get());
}

/// The parent's threads are busy meanwhile, so they may hold any lock. Each child returns from
/// `main`.
void fork_children(const target& node) {
  const auto nodes = node.open();
  const auto commands = nodes.device().queue();
  const auto values = counting(100'000);
  const auto kept = commands.upload(values);
  const auto array = nodes.scatter(values);
  const auto feed = pipeline<int>(nodes).into([](const std::vector<int>&) {});
  for (int round = 0; round < 12; ++round) {
    std::vector<future<std::vector<int>>> downloads;
    downloads.reserve(20);
    for (int count = 0; count < 20; ++count) {
      downloads.push_back(commands.download(kept));
    }
    const auto child = ::fork();
    if (child == 0) {
      ::alarm(60);
      if (round % 3 == 1) {
        use_inherited(nodes, commands, kept);
        expect_failure(downloads.back().get(), errc::stale_handle, "forked");
        expect_failure(array.gather().get(), errc::stale_handle, "forked");
        expect_failure(feed.push(1), errc::stale_handle, "forked");
      } else if (round % 3 == 2) {
        const auto own = node.open().device().queue();
        expect(unwrap(own.download(own.upload(values)).get()) == values, "the child's own values");
        expect_failure(client::promise<void>().get_future(10ms).get(), errc::timed_out, "10 ms");
      }
      return;
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    expect(status == 0, "child " + std::to_string(round) + " to succeed");
    for (auto& each : downloads) {
      expect(unwrap(each.get()) == values, "the parent's values");
    }
  }
}

/// The child lives until its standard input ends.
void die_before_child(const target& node) {
  const auto kept = node.open().device().queue().allocate<int>(1'000'000);
  unwrap(kept.ready().get());
  if (::fork() == 0) {
    std::getchar();
    return;
  }
  std::raise(SIGKILL);
}

void print_from_kernel(const target& node) {
  const auto nodes = node.open();
  const auto commands = nodes.device().queue();
  const auto kept = commands.upload<int>({7});
  const auto talk = nodes
                        .compile(R"(__global__ void talk() {
    for (int line = 0; line < 20000; ++line) printf("line %d of the kernel\n", line);
  })")
                        .kernel<>("talk");
  commands.launch(talk, {});
  expect(unwrap(commands.download(kept).get()).at(0) == 7, "the value that was kept");
  std::fputs("done\n", stderr);
  std::puts("the application's own");
}

void flood_log(const target& /*node*/) {
  for (int line = 0; line < 10'000; ++line) {
    os::log_warning(std::string(1000, 'x'));
  }
  std::puts(std::to_string(os::remembered_log().dropped_lines).c_str());
  std::fflush(stdout);
}

} // namespace

/// A forked child has lost its parent's threads, so what only those point to would seem leaked.
extern "C" int __lsan_is_turned_off() { // NOLINT(*-reserved-identifier, *-identifier-naming)
  return static_cast<int>(gpubridge::detail::fork_count != 0);
}

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv, argv + argc);
  const std::map<std::string, void (*)(const target&)> scripts{
      {"pause_in_transfers", pause_in_transfers},
      {"pause_before_greeting", pause_before_greeting},
      {"pause_in_kernel", pause_in_kernel},
      {"fork_children", fork_children},
      {"die_before_child", die_before_child},
      {"print_from_kernel", print_from_kernel},
      {"flood_log", flood_log}};
  try {
    scripts.at(arguments.at(1))({arguments.at(2), argc > 3 ? arguments[3] : ""});
    return 0;
  } catch (const std::exception& thrown) {
    std::fputs(thrown.what(), stderr);
    return 1;
  }
}
