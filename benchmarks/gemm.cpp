// A product of resident matrices on the CPU device of another process, beside the same call of
// OpenBLAS in this one.

#include <thread>

#include <cblas.h>
#include <fmt/core.h>

#include <gpubridge/gemm.hpp>

#include "benchmarks/harness.hpp"
#include "node/process/local_cluster.hpp"
#include "os/child_process.hpp"

namespace {

using namespace gpubridge;
using bench::must;

constexpr int side = 2048;
constexpr std::size_t count = std::size_t{side} * side;

/// OpenBLAS's threads spin for a while after a product, and would take cores from the other
/// process.
bench::round after_a_pause(const std::function<void()>& work) {
  return [work] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return bench::seconds_of(work);
  };
}

std::string rate_text(double seconds) {
  return fmt::format("{:.1f} GFLOP/s", 2e-9 * count * side / seconds);
}

} // namespace

int main() {
  std::vector<float> a(count);
  std::vector<float> b(count);
  std::vector<float> c(count);
  for (std::size_t index = 0; index < count; ++index) {
    a[index] = static_cast<float>(index % 13);
    b[index] = static_cast<float>(index % 7);
  }
  const auto command = std::filesystem::path(os::own_executable()).replace_filename("gpubridge");
  const auto nodes = must(node::local_cluster::start(
      {.command = {command, "node"},
       .resources = {.devices = {"cpu"}, .cache_dir = bench::make_scratch_folder()}}));
  const auto commands = connect(nodes.address()).device().queue();
  const auto remote_a = commands.upload(a);
  const auto remote_b = commands.upload(b);
  const auto remote_c = commands.allocate<float>(count);

  const auto remote = [&] {
    gemm(commands, {side, side, side}, remote_a, remote_b, remote_c);
    must(commands.flush().get());
  };
  const auto direct = [&] {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, side, side, side, 1, a.data(), side,
                b.data(), side, 0, c.data(), side);
  };
  const auto took = bench::compare(after_a_pause(remote), after_a_pause(direct), 21);
  if (must(commands.download(remote_c).get()) != c) {
    bench::die("the two products differ");
  }
  bench::report("remote gemm of 2048² floats: rate ÷ OpenBLAS's", rate_text(took.ours),
                rate_text(took.baseline), took.baseline / took.ours, bench::at_least(0.9));
}
