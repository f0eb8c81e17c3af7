#include <bit>
#include <numeric>
#include <thread>

#include "tests/node/api/nodes.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

GPUBRIDGE_KERNEL(step, (unsigned* x, unsigned k), { *x = *x * 31 + k; });

struct on_a_device {
  test_nodes nodes;
  cluster client = by_each_route(nodes);
  gpubridge::device device = client.device();
  gpubridge::queue queue = device.queue();
};

std::vector<unsigned> counting(std::size_t count) {
  std::vector<unsigned> values(count);
  std::iota(values.begin(), values.end(), 0U);
  return values;
}

} // namespace

TEST_CASE_FIXTURE(on_a_device, "data comes back whole, whatever its size") {
  for (const std::size_t count : {0, 1, 65'536, 65'537, 5'000'001}) {
    CHECK(must(queue.download(queue.upload(counting(count))).get()) == counting(count));
  }
  CHECK(must(queue.download(queue.allocate<int>(3)).get()) == std::vector{0, 0, 0});
}

TEST_CASE_FIXTURE(on_a_device, "slices, writes and copies touch their own ranges") {
  const auto x = queue.upload(counting(6));
  queue.write(x.slice(1, 2), shared_bytes(std::vector{70U}));
  queue.copy(x.slice(0, 2), x.slice(3, 3));
  CHECK(must(queue.download(x.slice(1, 5)).get()) == std::vector<unsigned>{70, 2, 0, 70, 5});
}

TEST_CASE_FIXTURE(on_a_device, "many launches run in order, far past the queue's window") {
  const auto kernel = client.compile(step);
  const auto x = queue.allocate<unsigned>(1);
  unsigned expected = 0;
  for (unsigned k = 0; k < 20'000; ++k) {
    queue.launch(kernel, {}, x, k);
    expected = (expected * 31) + k;
  }
  CHECK(must(queue.download(x).get()).at(0) == expected);
}

TEST_CASE_FIXTURE(on_a_device, "arguments arrive bit for bit") {
  struct mixed {
    char tag;
    double value;
  };
  const auto store = client
                         .compile(R"(
    struct mixed { char tag; double value; };
    __global__ void store(float* f, double* d, float a, mixed b) { *f = a; *d = b.tag == 'q' ? b.value : 1; })")
                         .kernel<float*, double*, float, mixed>("store");
  const auto f = queue.allocate<float>(1);
  const auto d = queue.allocate<double>(1);
  for (const std::uint32_t bits : {0x7f800000U, 0x7fc12345U, 0x80000000U, 0x00000001U}) {
    const auto wide = (std::uint64_t{bits} << 32U) | 5U;
    queue.launch(store, {}, f, d, std::bit_cast<float>(bits), {'q', std::bit_cast<double>(wide)});
    CHECK(std::bit_cast<std::uint32_t>(must(queue.download(f).get()).at(0)) == bits);
    CHECK(std::bit_cast<std::uint64_t>(must(queue.download(d).get()).at(0)) == wide);
  }
}

TEST_CASE_FIXTURE(on_a_device, "a bad command fails its queue for good, and nothing else") {
  const auto kernel = client.compile(step);
  const auto x = queue.upload<unsigned>({1, 2});
  must(queue.flush().get());
  const auto fails_with = [&](errc code, std::string_view text,
                              const std::function<void(const gpubridge::queue&)>& misuse) {
    const auto victim = device.queue();
    misuse(victim);
    victim.launch(kernel, {}, x, 9);
    check_error(victim.flush().get(), code, text);
    check_error(victim.download(x).get(), code, text);
  };
  fails_with(errc::argument_mismatch, "takes 2 arguments",
             [&](const auto& on) { on.launch_with(kernel, {}, std::array<argument, 1>{x}); });
  fails_with(errc::argument_mismatch, "must be u32, but is f32",
             [&](const auto& on) { on.launch_with(kernel, {}, std::array<argument, 2>{x, 1.0F}); });
  fails_with(errc::invalid_launch, "2048x1x1",
             [&](const auto& on) { on.launch(kernel, {.block = {2048}}, x, 1); });
  fails_with(errc::out_of_range, "slice",
             [&](const auto& on) { on.launch(kernel, {}, x.slice(1, 2), 1); });
  fails_with(errc::out_of_range, "12 bytes do not fit",
             [&](const auto& on) { on.write(x, shared_bytes(counting(3))); });
  fails_with(errc::invalid_argument, "overlap", [&](const auto& on) { on.copy(x, x); });
  fails_with(errc::out_of_memory, "bytes", [&](const auto& on) {
    on.launch(kernel, {}, queue.allocate<unsigned>(SIZE_MAX / 8), 1);
  });
  fails_with(errc::entry_not_found, "its kernels are: spin", [&](const auto& on) {
    on.launch_with(client.compile(spin_source).entry("spun"), {}, {});
  });
  fails_with(errc::compile_failed, "kernel.cu", [&](const auto& on) {
    on.launch_with(client.compile("nonsense").entry("k"), {}, {});
  });
  fails_with(errc::kernel_fault, "", [&](const auto& on) {
    on.launch_with(client.compile("__global__ void k() { __trap(); }").entry("k"), {}, {});
  });
  fails_with(errc::invalid_argument, "another", [&](const auto& on) {
    on.launch(kernel, {}, nodes.embedded().device().queue().allocate<unsigned>(1), 1);
  });
  CHECK(must(queue.download(x).get()) == std::vector<unsigned>{1, 2});
}

TEST_CASE_FIXTURE(on_a_device, "queues overlap, and events order them") {
  const auto spin = client.compile(spin_source).kernel<int*>("spin");
  const auto flag = queue.allocate<int>(1);
  const auto x = queue.allocate<unsigned>(1);
  queue.launch(spin, {}, flag);
  queue.launch(client.compile(step), {}, x, 5);
  const auto later = device.queue();
  later.wait(queue.barrier());
  auto seen = later.download(x);
  auto all_done = device.synchronize();
  CHECK(queue.id() != later.id());

  check_error(queue.flush().within(100ms).get(), errc::timed_out); // Ends only the wait.
  CHECK_FALSE(seen.is_ready());
  CHECK_FALSE(all_done.is_ready());
  device.queue().write(flag, shared_bytes(std::vector{1})); // A dropped queue finishes its work.
  CHECK(must(seen.get()).at(0) == 5);
  must(all_done.get());
}

TEST_CASE_FIXTURE(on_a_device, "a cancel stops a running kernel, and fails those who wait for it") {
  const auto spin = client.compile(spin_source).kernel<int*>("spin");
  must(spin.warm(device).get());
  const auto shared = device.default_queue();
  CHECK(shared.id() == client.device().default_queue().id());
  shared.launch(spin, {{64}, {1}}, shared.allocate<int>(1));
  queue.wait(shared.barrier());
  check_error(shared.flush().within(100ms).get(), errc::timed_out);
  shared.cancel();
  check_error(queue.flush().get(), errc::cancelled);

  const auto fresh = device.default_queue();
  const auto x = fresh.allocate<unsigned>(1);
  fresh.launch(client.compile(step), {}, x, 3);
  CHECK(must(fresh.download(x).get()).at(0) == 3);
}

TEST_CASE_FIXTURE(on_a_device, "the default queue keeps a failure until it has been reported") {
  const auto x = queue.allocate<int>(1);
  device.default_queue().write(x, shared_bytes(std::vector{1, 2}));
  check_error(device.default_queue().download(x).get(), errc::out_of_range);
  must(device.default_queue().download(x).get());
  device.default_queue().write(x, shared_bytes(std::vector{1, 2}));
  check_error(device.synchronize().get(), errc::out_of_range);
  must(device.synchronize().get());
}

TEST_CASE_FIXTURE(on_a_device,
                  "queues that fill the connection leave room for one that they need") {
  const auto flag = queue.allocate<int>(1);
  queue.launch(client.compile(spin_source).kernel<int*>("spin"), {}, flag);
  const auto giver = device.queue();
  constexpr std::size_t takers = 20;
  const auto x = giver.allocate<int>(takers);
  giver.wait(queue.barrier());
  giver.fill(x, 1);
  const buffer<int> adopted(client.adopt(giver.share(x)));
  std::vector<future<void>> flushes;
  while (flushes.size() < takers) {
    const auto taker = device.queue();
    for (int count = 0; count < 1024; ++count) {
      taker.fill(adopted.slice(flushes.size(), 1), 2);
    }
    flushes.push_back(taker.flush());
  }
  device.queue().fill(flag, 1);
  must(when_all(std::move(flushes)).get());
  CHECK(must(queue.download(x).get()) == std::vector<int>(takers, 2));
}

TEST_CASE_FIXTURE(on_a_device, "more queues may wait than any window holds") {
  const auto flag = queue.allocate<int>(1);
  const auto x = queue.allocate<int>(1);
  queue.launch(client.compile(spin_source).kernel<int*>("spin"), {}, flag);
  for (int count = 1; count <= 6000; ++count) { // Its signal has yet to leave the client.
    queue.fill(x, count);
  }
  const auto filled = queue.barrier();
  std::vector<future<std::vector<int>>> reads;
  while (reads.size() < 70'000) {
    const auto reader = device.queue();
    reader.wait(filled);
    reads.push_back(reader.download(x));
  }
  device.queue().fill(flag, 1);
  CHECK((must(when_all(std::move(reads)).get()) == std::vector(70'000, std::vector{6000})));
}

TEST_CASE_FIXTURE(on_a_device, "a failure passes down a chain of queues of any length") {
  queue.launch(client.compile(spin_source).kernel<int*>("spin"), {}, queue.allocate<int>(1));
  auto last = queue.barrier();
  for (int count = 0; count < 30'000; ++count) {
    const auto next = device.queue();
    next.wait(last);
    last = next.barrier();
  }
  queue.cancel();
  check_error(last.ready().get(), errc::cancelled);
}

TEST_CASE_FIXTURE(on_a_device, "threads share a client") {
  const auto kernel = client.compile(step);
  std::vector<result<std::vector<unsigned>>> answers(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(answers.size());
    for (unsigned index = 0; index < answers.size(); ++index) {
      threads.emplace_back([&, index] {
        for (int turn = 0; turn < 100 && answers[index]; ++turn) {
          const auto own = client.device().queue();
          const auto x = own.upload<unsigned>({index});
          own.launch(kernel, {}, x, 1);
          answers[index] = own.download(x).get();
        }
      });
    }
  }
  for (unsigned index = 0; index < answers.size(); ++index) {
    CHECK(must(answers[index]).at(0) == (index * 31) + 1);
  }
}

TEST_CASE_FIXTURE(on_a_device, "a buffer's memory returns with its last handle") {
  constexpr std::uint64_t size = 64 << 20U;
  const auto all = must(device.memory().get()).free_bytes;
  for (int turn = 0; turn < 12; ++turn) {
    queue.write(queue.allocate(dtype::u8, size), shared_bytes(bytes(1)));
    must(queue.flush().get());
    eventually([&] { return must(device.memory().get()).free_bytes == all; });
  }
  CHECK(must(device.memory().get()).own_peak_bytes == size);
  check_error(queue.allocate(dtype::u8, all + 1).ready().get(), errc::out_of_memory);
}

TEST_CASE("a client that goes leaves no work and no memory behind") {
  const test_nodes nodes(1);
  const auto stayer = nodes.connect().device().queue();
  const auto free_bytes = [&] { return must(stayer.device().memory().get()).free_bytes; };
  const auto all = free_bytes();
  constexpr std::uint64_t size = 16 << 20U;
  {
    const auto leaver = nodes.connect();
    const auto queue = leaver.device().queue();
    const auto hoard = queue.allocate<int>(size / sizeof(int));
    must(hoard.ready().get());
    const auto spin = leaver.compile(spin_source).kernel<int*>("spin");
    must(spin.warm(queue.device()).get());
    queue.launch(spin, {}, hoard);
    check_error(queue.flush().within(100ms).get(), errc::timed_out);
    CHECK(free_bytes() == all - size);
  }
  eventually([&] { return free_bytes() == all; });
}

TEST_CASE("an event orders queues on two nodes, and carries a failure between them") {
  const test_nodes nodes(2);
  const auto client = nodes.connect();
  const auto here = client.device({.node = nodes.address(0)}).queue();
  const auto there = client.device({.node = nodes.address(1)}).queue();
  const auto flag = here.allocate<int>(1);
  here.launch(client.compile(spin_source).kernel<int*>("spin"), {}, flag);
  there.wait(here.barrier());
  check_error(there.flush().within(200ms).get(), errc::timed_out);
  here.device().queue().write(flag, shared_bytes(std::vector{1}));
  must(there.flush().get());

  here.copy(flag, flag);
  there.wait(here.barrier());
  const auto outcome = there.flush().get();
  check_error(outcome, errc::invalid_argument, "overlap");
  CHECK(outcome.error().origin == "cpu at " + nodes.address(0));
}

TEST_CASE("a future alone keeps its cluster running") {
  const test_nodes nodes;
  auto answer = [&] {
    const auto queue = nodes.embedded().device().queue();
    return queue.download(queue.upload(counting(1'000'000)));
  }();
  CHECK(must(answer.get()) == counting(1'000'000));
}

TEST_CASE("what cannot be reached or found says so through any call") {
  test_nodes nodes(1);
  const auto none = nodes.connect().device({.name = "cuda"});
  check_error(none.ready().get(), errc::no_device,
              "no device named cuda: the cluster has cpu at " + nodes.address(0));
  check_error(embedded({.devices = {"tpu"}}).ready().get(), errc::invalid_argument,
              "'tpu' is not a device");
  check_error(connect("nowhere").ready().get(), errc::invalid_argument, "HOST:PORT");
  nodes.stop(0);
  const auto client = connect(nodes.address(0));
  check_error(client.compile(step).ready().get(), errc::unreachable, nodes.address(0));
  check_error(client.scatter<int>({1}).reduce(sum).get(), errc::unreachable, nodes.address(0));
  check_error(client.list_cache().get(), errc::unreachable, nodes.address(0));
  check_error(connect_async(nodes.address(0)).get(), errc::unreachable, "Connection refused");
}
