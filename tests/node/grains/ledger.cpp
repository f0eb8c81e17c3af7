#include "tests/node/grains/ledger.hpp"

#include <cstring>
#include <thread>

#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"
#include "cluster/store/sqlite.hpp"

namespace gpubridge::test {

namespace {

using namespace std::chrono_literals;

const source kernels{R"(
  __global__ void bump(int* cells) { ++cells[0]; }
  __global__ void weigh(const int* weights, int* cells) { cells[0] += weights[0]; }
  __global__ void lend(int* cells, unsigned long* table) { *table = (unsigned long)cells; }
  __global__ void poke(const unsigned long* table) { ++*(int*)*table; }
  struct reference { int* cell; };
  __global__ void by_table(int* const* table) { ++**table; }
  __global__ void by_struct(const reference to) { ++*to.cell; }
  __global__ void spin(volatile int* flag) { while (*flag == 0) {} __trap(); })"};

struct reference {
  int* cell = nullptr;
};

constexpr std::size_t too_many = std::size_t{1} << 44U;

} // namespace

void ledger::on_activate(grain_context& self) const {
  seen->note((self.was_rolled_back() ? "rolled back " : "activate ") + self.key());
}

void ledger::add_later(grain_context& self, std::int64_t amount) {
  self.after("add", 1ms, [this, amount] {
    count += amount;
    seen->note("added");
  });
}

void ledger::bump(grain_context& self, std::uint64_t cells) {
  self.queue().launch(self.kernel<int*>(kernels, "bump"), {}, self.buffer<int>("cells", cells));
  ++count;
}

task<std::vector<int>> ledger::cells(grain_context& self, std::uint64_t size) const {
  const auto all = unwrap(co_await self.queue().download(self.buffer<int>("cells", size)));
  co_return all.empty() ? all : std::vector{all.front(), all.back()};
}

task<void> ledger::set_last_and_hold(grain_context& self, int value) const {
  const auto all = self.buffer<int>("cells");
  self.queue().fill(all.slice(all.size() - 1, 1), value);
  unwrap(co_await self.queue().flush());
  unwrap(co_await hold(self));
}

void ledger::load_weights(grain_context& self, std::uint64_t size) const {
  self.keep("weights", self.queue().upload(std::vector(size, 3)));
}

void ledger::weigh(grain_context& self) const {
  self.queue().launch(self.kernel<const int*, int*>(kernels, "weigh"), {},
                      self.buffer<int>("weights"), self.buffer<int>("cells", 1));
}

void ledger::lend(grain_context& self, std::uint64_t size) {
  const auto table = self.queue().allocate<std::uint64_t>(1);
  scratch.emplace(table);
  self.queue().launch(self.kernel<int*, std::uint64_t*>(kernels, "lend"), {},
                      self.buffer<int>("cells", size), table);
}

void ledger::poke(grain_context& self) const {
  self.queue().launch(self.kernel<const std::uint64_t*>(kernels, "poke"), {},
                      buffer<std::uint64_t>(*scratch));
}

void ledger::reach(grain_context& self, const std::string& through) {
  const auto all = self.buffer<int>("cells");
  if (through == "struct") {
    device_struct<reference> to;
    to.point(to->cell, all);
    self.queue().launch(self.kernel<reference>(kernels, "by_struct"), {}, to);
    return;
  }
  if (!scratch) {
    scratch.emplace(self.queue().table<int>({all}));
  }
  self.queue().launch(self.kernel<int* const*>(kernels, "by_table"), {}, buffer<int*>(*scratch));
}

std::vector<std::uint8_t> ledger::share(grain_context& self) const {
  const auto claim = self.queue().share(self.buffer<int>("cells", 2));
  std::vector<std::uint8_t> raw(sizeof claim);
  std::memcpy(raw.data(), &claim, raw.size());
  return raw;
}

future<std::int64_t> ledger::add_to(grain_context& self, const std::string& key,
                                    std::int64_t amount) const {
  return self.cluster().grain<ledger>(key).call<&ledger::add>(amount);
}

future<std::int64_t> ledger::misspell(grain_context& self, const std::string& key) const {
  self.cluster().grain<ledger>(key).send_by_name("ad", unwrap(cbor_arguments()));
  return add_to(self, key, 0);
}

future<void> ledger::flush_to(grain_context& self, const std::string& key) const {
  return self.cluster().grain<ledger>(key).flush();
}

task<std::string> ledger::recite(std::size_t size_bytes) {
  ++count;
  seen->note("recite");
  unwrap(co_await seen->hold());
  co_return std::string(size_bytes, 'x');
}

void ledger::blunder(grain_context& self, const std::string& how) {
  ++count;
  const auto commands = self.queue();
  const auto all = self.buffer<int>("cells");
  const auto sound = self.kernel<int*>(kernels, "bump");
  const auto typo = [&] {
    return self.kernel<int*>({"__global__ void bump(int* cells) { ++cels[0]; }"}, "bump");
  };
  if (how == "typo") {
    commands.launch(typo(), {}, all);
  } else if (how == "entry") {
    commands.launch(self.kernel<int*>(kernels, "bupm"), {}, all);
  } else if (how == "arguments") {
    commands.launch(self.kernel<int*, int>(kernels, "bump"), {}, all, 1);
  } else if (how == "shape") {
    commands.launch(sound, {.grid = {1}, .block = {1U << 20U}}, all);
  } else if (how == "slice") {
    commands.fill(all.slice(all.size(), 1), 0);
  } else if (how == "upload") {
    commands.write(all, shared_bytes(std::vector(all.size() + 1, 0)));
  } else if (how == "memory") {
    commands.launch(sound, {}, commands.allocate<int>(too_many));
  } else if (how == "name") {
    self.keep("cells", commands.allocate<int>(too_many));
  } else if (how == "list") {
    commands.replay(
        commands.device().record([&](const recorder& list) { list.launch(typo(), {}, all); }));
  } else if (how == "alias") {
    self.keep("last", all.slice(1, 1));
  } else if (how == "table") {
    self.keep("table", commands.table<int>({all}));
  } else if (how == "variable") {
    const auto pointer = self.cluster()
                             .compile(source{"__device__ int* p;"})
                             .variable<reference>(commands.device(), "p");
    commands.assign(pointer, all);
    self.keep("variable", pointer);
  } else if (how == "pointee") {
    commands.launch_with(self.kernel<int**>(kernels, "by_table"), {},
                         std::array{argument(commands.table<int>({all.slice(all.size(), 1)}))});
  } else if (how == "growth") {
    const auto larger = commands.allocate<int>(2 * all.size());
    commands.launch(typo(), {}, larger);
    commands.copy(all, larger);
    self.keep("cells", larger);
  }
}

task<void> ledger::stumble(grain_context& self, std::vector<std::string> steps) {
  ++count;
  const auto all = self.buffer<int>("cells");
  for (const auto& step : steps) {
    if (step == "cells" || step == "scratch") {
      self.queue().launch(self.kernel<int*>(kernels, "bump"), {},
                          step == "cells" ? all : self.queue().allocate<int>(1));
    } else if (step == "fill") {
      self.queue().fill(all, -1);
    } else if (step == "save") {
      unwrap(co_await self.save());
    } else if (step == "wait") {
      unwrap(co_await self.queue().download(all));
    } else {
      blunder(self, step);
    }
  }
}

task<std::size_t> ledger::mistype(grain_context& self, std::string how) {
  const auto commands = self.queue();
  const auto none = self.buffer<int>("cels");
  if (how == "keep") {
    self.keep("cells", none);
  } else if (how == "fill") {
    commands.fill(none, 1);
  } else if (how == "launch") {
    commands.launch(self.kernel<int*>(kernels, "bump"), over(none.size()), none);
  } else if (how == "growth" || how == "first growth") {
    const auto larger = commands.allocate<int>(none.size() + 4);
    commands.copy(none, larger);
    self.keep(how == "growth" ? "cells" : "cels", larger);
  } else {
    co_return unwrap(co_await commands.download(none)).size();
  }
  co_return 0;
}

void ledger::spin(grain_context& self) {
  const auto flag = self.queue().allocate<int>(1);
  scratch.emplace(flag);
  self.queue().launch(self.kernel<int*>(kernels, "spin"), {}, flag);
}

future<void> ledger::stop_spinning(grain_context& self) const {
  const auto beside = self.queue().device().queue();
  beside.fill(buffer<int>(*scratch), 1);
  return beside.flush();
}

void ledger::block(grain_context& self) const {
  const auto released = hold(self);
  while (!released.is_ready()) {
    std::this_thread::sleep_for(100ms);
  }
}

future<void> ledger::hold(grain_context& self) const {
  seen->note("hold");
  seen->note("hold " + self.key());
  return seen->hold();
}

cluster ledger_node::connect() {
  if (!server) {
    node::server_options wanted;
    wanted.resources = {
        .devices = {"cpu"},
        .cache_dir = folder.path() / "cache",
        .limits = limits,
        .grains = {host<ledger>(
            options, [shared = seen, draw = draw_id] { return ledger{shared, draw()}; })},
        .data_dir = folder.path() / "data",
        .state_dir = folder.path() / "state"};
    wanted.listen = "127.0.0.1:0";
    wanted.drain_time = drain_time;
    wanted.node_timeout = 1min;
    server = must(node::server::start(wanted));
  }
  return gpubridge::connect(server->address(), {.timeout = 2min, .node_timeout = 1min});
}

grain_ref<ledger> ledger_node::grain(const std::string& key) {
  return (client ? *client : client.emplace(connect())).grain<ledger>(key);
}

result<void> ledger_node::stop() {
  auto drained = server->drain([] {});
  client.reset();
  server.reset();
  return drained;
}

future<messages::node_statistics> ledger_node::ask_for_statistics() {
  const auto device = client->device();
  return client::handle_access::state(device)->node->ask_for<messages::node_statistics>(
      messages::query_statistics{});
}

void ledger_node::await_checkpoints() {
  eventually([this] { return counts().unsaved == 0; });
}

std::int64_t ledger_node::keys_under(const std::string& prefix) const {
  net::sqlite database(folder.path() / "data" / "cluster.db");
  const auto found = database.number("SELECT count(*) FROM entries WHERE key >= ?1 AND key < ?2",
                                     {prefix, net::end_of_prefix(prefix)});
  must(database.take_failure());
  return found;
}

std::vector<std::filesystem::path> ledger_node::state_files() const {
  return files_under(folder.path() / "state");
}

} // namespace gpubridge::test
