#include <future>

#include "client/session/open_cluster.hpp"
#include "cluster/runtime/timers.hpp"
#include "cluster/transport/socket_link.hpp"
#include "node/http/health.hpp"
#include "tests/cluster/recorder.hpp"
#include "tests/node/clients/one_node.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

struct two_nodes {
  /// Runs `handler` on the I/O thread of `client`, as the answer of the second node's device. That
  /// is the first node's thread, unless `client` has been replaced.
  void on_io_thread(const std::function<void()>& handler) const {
    const auto device = client.device({.node = second->address()});
    for (bool is_there = false; !is_there;) {
      const auto began = std::make_shared<std::promise<bool>>();
      device.memory().on_ready([began, handler](const auto&) {
        began->set_value(!net::may_block());
        if (!net::may_block()) {
          handler();
        }
      });
      is_there = began->get_future().get();
    }
  }

  std::vector<std::string> ailments() const {
    return node::http::ailments_of(node::http::survey_family(client, first->address(), {}).front());
  }

  bool becomes_healthy() const {
    const auto end = std::chrono::steady_clock::now() + 1min;
    while (!ailments().empty()) {
      if (std::chrono::steady_clock::now() > end) {
        return false;
      }
    }
    return true;
  }

  std::unique_ptr<node::server> first =
      start_node([](node::server_options& wanted) { wanted.node_timeout = 30s; });
  std::unique_ptr<node::server> second = start_node([this](node::server_options& wanted) {
    wanted.node_timeout = 30s;
    wanted.join = first->address();
  });
  cluster client = first->open_client();
};

TEST_CASE_FIXTURE(two_nodes, "a handler that throws on an I/O thread costs no connection") {
  SUBCASE("a node's") {}
  SUBCASE("a client's") {
    client = connect(first->address());
  }
  const auto commands = client.device({.node = second->address()}).queue();
  const auto kept = commands.upload<int>({7});
  on_io_thread([] { throw std::runtime_error("the application's"); });
  CHECK(must(commands.download(kept).within(1min).get()).at(0) == 7);
  must(connect(first->address()).ready().get());
}

TEST_CASE_FIXTURE(two_nodes, "an output handler that throws loses only that text") {
  const auto remote = connect(first->address());
  const auto own = remote.device().queue();
  own.on_output([](std::string_view) { throw std::runtime_error("the application's"); });
  own.launch(remote.compile(R"(__global__ void talk() { printf("text"); })").kernel<>("talk"), {});
  must(own.flush().within(1min).get());
  CHECK(os::remembered_log().recent.back().message ==
        "a queue's output handler threw: the application's");
}

TEST_CASE_FIXTURE(two_nodes, "a node whose I/O thread or timers are stuck is not healthy") {
  REQUIRE(becomes_healthy());
  std::promise<void> release;
  const auto block = [released = release.get_future().share()] { released.wait(); };
  SUBCASE("the I/O thread") {
    on_io_thread(block);
  }
  SUBCASE("the timers") {
    net::start_timer(0ms, block);
  }
  CHECK(ailments() == std::vector<std::string>{"it does not answer: timed out after 1000 ms"});
  release.set_value();
  CHECK(becomes_healthy());
}

/// Like a node whose store is frozen, it leaves requests for the members unanswered.
class forgetful_link final : public net::link {
public:
  forgetful_link(std::shared_ptr<link> inner, const std::atomic<bool>& forgets)
      : inner_(std::move(inner)), forgets_(&forgets) {}

  void start(std::shared_ptr<net::link_handler> handler) override {
    inner_->start(std::move(handler));
  }
  void send(messages::message outgoing, net::urgency when) override {
    if (!*forgets_ || !std::holds_alternative<messages::request>(outgoing)) {
      inner_->send(std::move(outgoing), when);
    }
  }
  void close(error cause) override { inner_->close(std::move(cause)); }
  bool in_process() const override { return true; }

private:
  std::shared_ptr<link> inner_;
  const std::atomic<bool>* forgets_;
};

TEST_CASE("a list of the members that times out costs nothing else") {
  const auto node = start_node();
  std::atomic<bool> forgets = false;
  const auto client = client::open_cluster(
      [&](const std::string&) {
        return std::make_shared<forgetful_link>(node->connect_locally(), forgets);
      },
      node->address(), {.timeout = 2s}, nullptr);
  const auto commands = client.device().queue();
  const auto kept = commands.upload<int>({7});
  forgets = true;
  check_error(client.nodes().within(1min).get(), errc::timed_out, "2000 ms");
  CHECK(must(commands.download(kept).within(1min).get()).at(0) == 7);
}

TEST_CASE("a connection that is refused says truly whether anything ran") {
  const auto node = start_node([](node::server_options& wanted) { wanted.node_timeout = 30s; });
  const auto system = net::runtime::start(1);
  const auto heard = std::make_shared<recorder>();
  const auto wire = net::dial(system->broker(), node->address(), 30s);
  // The write names no buffer, so the device counts a failed queue as soon as it sees it.
  const std::vector<messages::message> work{
      messages::device_command{0, messages::open_queue{1}},
      messages::device_command{0, messages::enqueue{1, messages::write_step{}}}};
  std::vector<messages::message> sent{messages::hello{1}};
  bool comes_first = true;
  SUBCASE("before the work") {}
  SUBCASE("after it") {
    comes_first = false;
  }
  sent.insert(comes_first ? sent.end() : sent.begin(), work.begin(), work.end());
  for (const auto& each : sent) {
    wire->send(each, net::urgency::deferred);
  }
  wire->start(heard);
  const auto ended = heard->end();
  check_error(ended, errc::stale_handle, "it has restarted");
  CHECK((ended.error().work == outcome::not_run) == comes_first);

  // Once the connection is no longer counted, its commands are ahead of the next query.
  const auto statistics = [&] {
    return must(net::reply_as<messages::node_statistics>(
        net::ask_once(node->connect_locally(), messages::query_statistics{})));
  };
  while (statistics().connections != 0) {
  }
  CHECK(statistics().devices[0].failed_queues == (comes_first ? 0 : 1));
}

} // namespace
} // namespace gpubridge::test
