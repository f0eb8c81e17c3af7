// The Python client beside the C++ one, on the same node in another process, and beside Ray.

#include <unistd.h>

#include <fmt/core.h>

#include <gpubridge/node.hpp>

#include "benchmarks/harness.hpp"
#include "node/process/local_cluster.hpp"
#include "os/child_process.hpp"

namespace {

using namespace gpubridge;
using namespace gpubridge::bench;

constexpr std::size_t transfer_bytes = std::size_t{64} << 20U;
constexpr auto source_text = "__global__ void add(long long* x, int amount) { *x += amount; }";

/// A script that answers each line "NAME COUNT" with the mean seconds of that many runs.
class script {
public:
  explicit script(std::vector<std::string> command)
      : process_(must(os::child_process::start(
            {.command = std::move(command),
             .descriptors = {questions_.read.get(), answers_.write.get(), STDERR_FILENO}}))) {
    answers_.write.reset();
  }

  script(const script&) = delete;
  script& operator=(const script&) = delete;

  /// Lets it end the processes that it has started.
  ~script() {
    questions_.write.reset();
    for (char unused = 0; ::read(answers_.read.get(), &unused, 1) == 1;) {
    }
  }

  bench::round mean_of(int count, const char* name) const {
    return [this, question = fmt::format("{} {}\n", name, count)] {
      std::string line;
      bool is_there = static_cast<bool>(os::write_all(questions_.write.get(), question));
      for (char next = 0; is_there && next != '\n'; line += next) {
        is_there = ::read(answers_.read.get(), &next, 1) == 1;
      }
      if (!is_there) {
        die("Python has ended");
      }
      return std::stod(line);
    };
  }

private:
  os::pipe_ends questions_ = must(os::make_pipe());
  os::pipe_ends answers_ = must(os::make_pipe());
  os::child_process process_;
};

std::string per_second(double seconds) {
  return fmt::format("{:.0f}/s", 1 / seconds);
}

void beside_cpp(const script& python, const std::string& address) {
  const auto client = connect(address);
  const auto add = client.compile(source_text).kernel<long long*, int>("add");
  const auto commands = client.device().queue();
  const auto total = commands.allocate<long long>(1);
  const auto launch = [&] { commands.launch(add, {}, total, 1); };

  const auto waited = compare(python.mean_of(1000, "call"),
                              mean_of(1000,
                                      [&] {
                                        launch();
                                        must(commands.flush().get());
                                      }),
                              21);
  report("launch and wait from Python: time ÷ C++'s", time_text(waited.ours),
         time_text(waited.baseline), waited.ours / waited.baseline, at_most(1.3));

  const shared_bytes data(bytes(transfer_bytes, std::byte{7}));
  const auto back = std::make_shared<bytes>(transfer_bytes);
  const auto memory = commands.allocate<std::uint8_t>(transfer_bytes);
  const auto row = [&](const char* what, const char* name, const std::function<void()>& baseline) {
    const auto took = compare(python.mean_of(1, name), timed(baseline), 31);
    report(fmt::format("64 MiB {} from Python: rate ÷ C++'s", what),
           rate_text(transfer_bytes, took.ours), rate_text(transfer_bytes, took.baseline),
           took.baseline / took.ours, at_least(0.9));
  };
  row("upload", "write", [&] {
    commands.write(memory, data);
    must(commands.flush().get());
  });
  row("download", "read", [&] { must(commands.read(memory, *back, back).get()); });
  row("download to a new array", "download", [&] { must(commands.download(memory).get()); });
}

void beside_ray(const script& python, const script& ray) {
  const auto waited = compare(python.mean_of(1000, "call"), ray.mean_of(300, "call"), 11);
  report("launch and wait from Python: time ÷ a Ray actor call's", time_text(waited.ours),
         time_text(waited.baseline), waited.ours / waited.baseline, at_most(0.2));
  const auto piped = compare(python.mean_of(100'000, "pipeline"), ray.mean_of(3000, "pipeline"), 7);
  report("pipelined launches from Python: rate ÷ Ray's actor calls'", per_second(piped.ours),
         per_second(piped.baseline), piped.baseline / piped.ours, at_least(30));
}

} // namespace

int main() {
  const std::filesystem::path scripts = GPUBRIDGE_SCRIPTS;
  ::setenv("PYTHONPATH", GPUBRIDGE_PACKAGE_PATH, 1);
  const auto node = must(node::local_cluster::start(
      {.command = {os::own_executable().replace_filename("gpubridge"), "node"},
       .resources = {.devices = {"cpu"}, .cache_dir = make_scratch_folder()}}));
  const script python({GPUBRIDGE_PYTHON, "-B", scripts / "ours.py", node.address(), source_text});
  beside_cpp(python, node.address());
  if (const char* const with_ray = std::getenv("GPUBRIDGE_RAY_PYTHON")) {
    beside_ray(python, script({with_ray, "-B", scripts / "ray_actor.py"}));
  }
}
