#include "tests/node/endurance/jobs.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <random>

#include <fmt/core.h>

#include <gpubridge/collective.hpp>

namespace gpubridge::test {

namespace {

using namespace std::chrono_literals;
using word = std::uint32_t;

constexpr const char* source_text = R"(
  __global__ void stir(unsigned* x, float salt, size_t n) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (i < n) x[i] = x[i] * 31 + __float_as_uint(salt);
  }
  __global__ void count_up(unsigned* out, size_t rows, size_t first, unsigned from) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (i < rows) out[i] = from + first + i;
  }
  __global__ void count_down(unsigned* done_and_left) { done_and_left[0] = --done_and_left[1] == 0; }
  __global__ void wild(unsigned* x) { x[1LL << 40] = 1; }
  __global__ void give_up(unsigned*) { __trap(); }
  __global__ void endless(volatile unsigned* x) { while (*x == 0) {} })";

constexpr auto share_time = 3s;

/// Work that has to fail with `code`.
template <class T>
void expect_failure(result<T> outcome, errc code) {
  expect(!outcome, "bad work fails");
  if (outcome.error().code != code) {
    unwrap(std::move(outcome));
  }
}

class job_runner {
public:
  job_runner(job_setting setting, std::uint64_t seed)
      : setting_(std::move(setting)), random_(seed), client_(setting_.connect(seed)),
        code_(client_.compile(source_text)) {}

  /// What a client that has seen a failure would do.
  void start_over() { code_ = client_.compile(source_text); }

  /// Launches run once and in order, across queues and nodes too, and their values keep each bit.
  void launch() {
    auto expected = random_values(256);
    const auto first = any_queue();
    const auto second = any_queue();
    const auto x = first.upload(expected);
    const auto y = second.allocate<word>(x.size());
    stir(first, x, expected, setting_.is_simulated ? 10 : 100);
    second.wait(first.barrier());
    second.copy(x, y);
    stir(second, y, expected, setting_.is_simulated ? 10 : 100);
    const auto found = second.download(y).get();
    if (!found) {
      second.fill(y, 0);
      expect(second.flush().get() == fail(found.error()), "a queue fails with its first cause");
    }
    expect(unwrap(found) == expected, "launches run once, in order");
  }

  void transfer() {
    const auto values = random_values(scaled(1 << 18));
    const auto first = any_queue();
    const auto second = any_queue();
    const auto y = second.allocate<word>(values.size());
    expect(unwrap(second.download(y).get()) == std::vector<word>(y.size()), "new memory is zeros");
    const auto x = first.upload(values);
    second.wait(first.barrier());
    const auto copier = random_() % 2 == 0 ? first : any_queue();
    copier.wait(second.barrier());
    copier.copy(x, y);
    second.wait(copier.barrier());
    expect(unwrap(second.download(y).get()) == values, "a copy is faithful");
  }

  /// A claim gives the right buffer after its client has gone, and at most once.
  void share() {
    const auto values = random_values(1024);
    const auto claim = [&] {
      const auto giver = setting_.connect(random_());
      const auto queue = any_queue(giver);
      const auto made = queue.share(queue.upload(values), share_time);
      unwrap(queue.flush().get());
      return made;
    }();
    const auto redeem = [&](const shared_buffer& which) {
      const buffer<word> taken(client_.adopt(which));
      return taken.device().queue().download(taken).get();
    };
    const auto found = redeem(claim);
    if (spent_claim_) {
      expect(!redeem(*spent_claim_), "a stale claim gives no memory");
    }
    expect(unwrap(found) == values, "a claim gives its own buffer");
    spent_claim_ = claim;
  }

  void compile() {
    const auto value = static_cast<word>(setting_.is_simulated ? random_() % 4 : random_());
    const auto text = fmt::format("__global__ void set(unsigned* x) {{ *x = {}U; }}", value);
    const auto queue = any_queue();
    const auto x = queue.allocate<word>(1);
    queue.launch(client_.compile(text).kernel<word*>("set"), {}, x);
    expect(unwrap(queue.download(x).get()).front() == value, "a source gives its own code");
    expect_failure(
        client_.compile({text + "}"}, {.use_nvcc = !setting_.is_simulated}).ready().get(),
        errc::compile_failed);
  }

  /// Each costs its own launch and no more.
  void misbehave() {
    const auto device = any_queue().device();
    const auto bystander = device.queue();
    const auto x = bystander.allocate<word>(1);
    const auto run = [&](const char* entry) {
      const auto queue = device.queue();
      queue.launch(code_.kernel<word*>(entry), {}, x);
      return queue;
    };
    expect_failure(run("wild").flush().get(), errc::kernel_fault);
    expect_failure(run("give_up").flush().get(), errc::kernel_fault);
    expect_failure(run("stir").flush().get(), errc::argument_mismatch);
    if (!setting_.is_simulated) {
      const auto endless = run("endless");
      expect_failure(endless.flush().within(20ms).get(), errc::timed_out);
      endless.cancel();
    }
    expect(unwrap(bystander.download(x).get()).front() == 0, "other queues go on");
  }

  /// The array lives across rounds, and so through the loss of its shards.
  void reduce() {
    constexpr std::uint64_t rows = 200'000;
    if (!array_ || random_() % 64 == 0) {
      array_from_ = static_cast<word>(random_() % 1000);
      array_ = client_.generate(code_.kernel<word*, std::size_t, std::size_t, word>("count_up"),
                                rows, {}, array_from_);
    }
    const auto array = *std::exchange(array_, std::nullopt);
    expect(unwrap(array.reduce(gpubridge::sum).get()) ==
               (rows * array_from_) + (rows * (rows - 1) / 2),
           "each part counts once");
    array_ = array;
  }

  void combine() {
    std::vector<member> members;
    std::vector<word> expected(random_() % 2 == 0 ? 64 : scaled(1 << 17));
    for (word rank = 1; rank <= 3; ++rank) {
      const auto queue = any_queue();
      const auto values = random_values(expected.size());
      std::ranges::transform(values, expected, expected.begin(), std::plus());
      members.push_back({queue, queue.upload(values)});
    }
    all_reduce(members, gpubridge::sum);
    for (const auto& [queue, data] : members) {
      expect(unwrap(queue.download(buffer<word>(data)).get()) == expected, "all get the sum");
    }
  }

  /// Blocks change places and go round a ring, in a loop that ends by its members' flags.
  void loop() {
    const auto block = random_() % 2 == 0 ? 8 : scaled(1 << 15);
    const auto rounds = static_cast<word>(1 + (random_() % 6));
    std::vector<queue> queues;
    std::vector<std::vector<word>> expected;
    std::vector<buffer<word>> data;
    std::vector<buffer<word>> flags;
    while (queues.size() < 3) {
      const auto& own = queues.emplace_back(any_queue());
      data.push_back(own.upload(expected.emplace_back(random_values(3 * block))));
      flags.push_back(own.upload<word>({0, rounds}));
    }
    const auto list = record(queues, [&](const group_recorder& steps) {
      steps.all_to_all(data);
      for (std::size_t rank = 0; rank < 3; ++rank) {
        const auto next = (rank + 1) % 3;
        steps.send({rank, data[rank].slice(0, block)}, {next, data[next].slice(block, block)});
      }
      for (std::size_t rank = 0; rank < 3; ++rank) {
        steps.on(rank).launch(code_.kernel<word*>("count_down"), {}, flags[rank]);
      }
    });
    const buffer_list done{flags[0].slice(0, 1), flags[1].slice(0, 1), flags[2].slice(0, 1)};
    const auto ended = list.repeat({.at_most = 100, .until = done}).get();
    expect(list.rounds().get().value_or(0) <= rounds, "a loop counts only what has run");
    expect(unwrap(ended) == rounds, "a loop ends when all its members are done");
    for (word round = 0; round < rounds; ++round) {
      const auto before = expected;
      for (std::size_t place = 0; place < 9; ++place) {
        std::copy_n(&before[place % 3][place / 3 * block], block,
                    &expected[place / 3][place % 3 * block]);
      }
      for (std::size_t rank = 0; rank < 3; ++rank) {
        std::copy_n(expected[rank].begin(), block, &expected[(rank + 1) % 3][block]);
      }
    }
    for (std::size_t rank = 0; rank < 3; ++rank) {
      expect(unwrap(queues[rank].download(data[rank]).get()) == expected[rank],
             "a loop's steps run once a round, in order");
    }
  }

private:
  /// Simulated jobs are mostly small, so that more faults fit in the time.
  std::size_t scaled(std::size_t count) {
    return setting_.is_simulated && random_() % 8 != 0 ? count / 64 : count;
  }

  queue any_queue() { return any_queue(client_); }

  queue any_queue(const cluster& client) {
    const auto devices = client.devices();
    return (devices.empty() ? client.device() : devices[random_() % devices.size()]).queue();
  }

  std::vector<word> random_values(std::size_t count) {
    std::vector<word> values(count);
    for (auto next = static_cast<word>(random_()); auto& value : values) {
      value = next += 0x9e3779b9U;
    }
    return values;
  }

  void stir(const queue& on, const buffer<word>& x, std::vector<word>& expected, int times) {
    const auto code = code_.kernel<word*, float, std::size_t>("stir");
    while (times-- > 0) {
      // NaNs with a payload, and denormals.
      const auto salt = static_cast<word>(random_() & 0x807fffffU) | (times % 2 * 0x7f800000U);
      on.launch(code, over(x.size()), x, std::bit_cast<float>(salt), x.size());
      for (auto& value : expected) {
        value = value * 31 + salt;
      }
    }
  }

  const job_setting setting_;
  std::mt19937_64 random_;
  const cluster client_;
  program code_;
  std::optional<shared_buffer> spent_claim_;
  std::optional<sharded<word>> array_;
  word array_from_ = 0;
};

struct job_kind {
  const char* name;
  void (job_runner::*run)();
  std::chrono::milliseconds pause;
};

constexpr std::array<job_kind, 8> job_kinds{{{"launches", &job_runner::launch, 100ms},
                                             {"transfers", &job_runner::transfer, 200ms},
                                             {"shares", &job_runner::share, 300ms},
                                             {"compiles", &job_runner::compile, 1500ms},
                                             {"bad kernels", &job_runner::misbehave, 500ms},
                                             {"reductions", &job_runner::reduce, 100ms},
                                             {"all-reduces", &job_runner::combine, 300ms},
                                             {"loops", &job_runner::loop, 500ms}}};

result<void> attempt(job_runner& runner, const job_kind& kind) {
  try {
    (runner.*kind.run)();
    return {};
  } catch (const bad_result& thrown) {
    runner.start_over();
    return fail(thrown.cause());
  }
}

} // namespace

void expect(bool holds, const std::string& promise) {
  if (!holds) {
    throw bad_result({errc::internal, "broken: " + promise});
  }
}

std::vector<repeated_job> device_jobs(const job_setting& setting, std::uint64_t seed) {
  std::vector<repeated_job> jobs;
  for (const auto& kind : job_kinds) {
    const auto runner = std::make_shared<job_runner>(setting, ++seed);
    jobs.push_back({kind.name, [runner, &kind] { return attempt(*runner, kind); }, kind.pause});
  }
  return jobs;
}

bool is_from_a_fault(errc code) {
  return is_loss(code) || code == errc::compiler_crashed || code == errc::no_device;
}

} // namespace gpubridge::test
