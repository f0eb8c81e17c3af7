#include "tests/node/grains/subject.hpp"

namespace gpubridge::test {

namespace {

using namespace std::chrono_literals;

const source kernels{R"(
  __global__ void add(int* cells, unsigned long n, int amount) {
    const unsigned long i = blockIdx.x * (unsigned long)blockDim.x + threadIdx.x;
    if (i < n) cells[i] += amount;
  }
  __global__ void give_up() { __trap(); })"};

} // namespace

void witness::note(const std::string& event) {
  const std::scoped_lock lock(mutex_);
  ++counts_[event];
}

int witness::count(const std::string& event) const {
  const std::scoped_lock lock(mutex_);
  return counts_.contains(event) ? counts_.at(event) : 0;
}

void witness::await(const std::string& event, int times) const {
  INFO("waiting for ", event);
  eventually([&] { return count(event) >= times; });
}

future<void> witness::hold() {
  const std::scoped_lock lock(mutex_);
  return is_released_ ? future<void>(result<void>()) : held_.emplace_back().get_future(2min);
}

void witness::release() {
  std::unique_lock lock(mutex_);
  is_released_ = true;
  const auto held = std::exchange(held_, {});
  lock.unlock();
  for (const auto& each : held) {
    each({});
  }
}

void subject::on_activate(grain_context& self) const {
  seen->note("activate " + self.key());
  if (self.key() == "stillborn") {
    throw std::runtime_error("no breath");
  }
}

task<std::int64_t> subject::add_slowly(grain_context& self, std::int64_t amount) {
  const auto before = count;
  const auto there = self.queue().upload(std::vector{amount});
  const auto back = unwrap(co_await self.queue().download(there));
  co_return count = before + back.front();
}

void subject::expect(std::int64_t number) {
  if (number != count++) {
    throw std::logic_error("out of order");
  }
}

point subject::echo(const point& given, const std::string& words) {
  text = words;
  return given;
}

result<int> subject::fail_by(const std::string& how) const {
  if (how == "exception") {
    throw std::runtime_error("on purpose");
  }
  if (how == "integer") {
    throw 7;
  }
  return fail(errc::io, "by its result");
}

future<void> subject::hold(grain_context& self) const {
  seen->note("hold " + self.key());
  return seen->hold();
}

std::vector<std::size_t> subject::add_all(std::span<const std::int64_t> amounts) {
  for (const auto amount : amounts) {
    count += amount;
  }
  std::vector sizes(amounts.size(), amounts.size());
  return sizes;
}

task<int> subject::relay(grain_context& self, std::vector<std::string> names) const {
  if (names.empty()) {
    unwrap(co_await hold(self));
    co_return 0;
  }
  if (names.front() == "hold") {
    unwrap(co_await hold(self));
    names.erase(names.begin());
  }
  const auto slash = names.front().find('/');
  const grain_ref<subject> next(
      self.cluster().grain(names.front().substr(0, slash), names.front().substr(slash + 1)));
  names.erase(names.begin());
  co_return 1 + unwrap(co_await next.call<&subject::relay>(names));
}

task<void> subject::flood(grain_context& self, std::string key, int calls,
                          bool awaits_credit) const {
  const auto target = self.cluster().grain<subject>(key);
  for (int call = 0; call < calls; ++call) {
    if (awaits_credit) {
      unwrap(co_await target.credit());
    }
    target.send<&subject::add>(1);
  }
  seen->note("flooded");
  unwrap(co_await target.flush());
}

void subject::start_timers(grain_context& self) {
  self.after("once", 1ms, [this] { seen->note("replaced"); });
  self.after("once", 1ms, [this] { seen->note("once"); });
  self.after("cancelled", 1ms, [this] { seen->note("cancelled"); });
  self.cancel_timer("cancelled");
  self.after("throws", 1ms, [] { throw std::runtime_error("on purpose"); });
  self.every("again", 0ms, [this, &self]() -> task<void> {
    unwrap(co_await add_slowly(self, 1));
    seen->note("again");
  });
}

void subject::bump(grain_context& self, std::uint64_t cells, int amount) {
  const auto memory = self.buffer<int>("cells", cells);
  self.queue().launch(self.kernel<int*, std::uint64_t, int>(kernels, "add"), over(memory.size()),
                      memory, memory.size(), amount);
  count += amount;
}

void subject::set_first_cell(grain_context& self, int value) const {
  self.queue().fill(self.buffer<int>("cells").slice(0, 1), value);
}

task<std::vector<int>> subject::cells(grain_context& self) const {
  auto all = unwrap(co_await self.queue().download(self.buffer<int>("cells")));
  if (all.size() > 2) {
    all.erase(all.begin() + 1, all.end() - 1);
  }
  co_return all;
}

future<void> subject::grab(grain_context& self, std::uint64_t size_bytes) {
  return scratch.emplace(self.queue().allocate(dtype::u8, size_bytes)).ready();
}

task<void> subject::fault(grain_context& self, std::string awaited) {
  ++count;
  const auto commands = self.queue();
  commands.launch(self.kernel<>(kernels, "give_up"), launch_shape());
  const auto point = commands.barrier();
  if (awaited != "nothing") {
    auto ended = awaited == "flush" ? commands.flush() : point.ready();
    unwrap(co_await ended);
  }
}

task<void> subject::save_carelessly(grain_context& self) const {
  const auto outcome = co_await self.save();
  seen->note(outcome ? "saved" : "not saved");
}

std::vector<grain_type> subject_types(const grain_options& options,
                                      const std::shared_ptr<witness>& seen) {
  std::vector both(2, host<subject>(options, [shared = seen] { return subject{shared}; }));
  both[1].name = "worker";
  both[1].options = {.workers = 3};
  return both;
}

void grain_nodes::add(const test_nodes::tweak& change) {
  nodes.add([&](node::server_options& wanted) {
    wanted.resources.grains = types();
    wanted.resources.data_dir = folder.path() / "data";
    wanted.resources.state_dir = state_dir;
    if (change) {
      change(wanted);
    }
  });
  ++count;
}

cluster grain_nodes::connect() {
  if (count == 0) {
    add();
  }
  return nodes.connect();
}

embedded_options grain_nodes::embedding() const {
  return {.devices = {"cpu"},
          .cache_dir = nodes.cache_dir(0),
          .grains = types(),
          .data_dir = folder.path() / "data",
          .state_dir = state_dir};
}

std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && entry.path().parent_path().parent_path() != folder) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

} // namespace gpubridge::test
