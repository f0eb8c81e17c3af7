#include <fstream>
#include <numeric>

#include <fmt/core.h>

#include "cli/doctor/checks.hpp"
#include "cli/text_report.hpp"
#include "gpu/compiler/installation.hpp"
#include "node/process/device_plan.hpp"
#include "node/process/local_cluster.hpp"
#include "os/child_process.hpp"
#include "os/file_cache.hpp"
#include "os/files.hpp"

namespace gpubridge::cli::doctor {

namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds trial_time{60};
constexpr std::uint64_t ample_cache_bytes = std::uint64_t{256} << 20U;

std::vector<std::string> node_command() {
  return {os::own_executable(), "node"};
}

std::string first_word_of(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

/// The bus shows a card whether or not it has a driver.
bool has_nvidia_card() {
  std::error_code no_bus;
  return std::ranges::any_of(fs::directory_iterator("/sys/bus/pci/devices", no_bus),
                             [](auto& slot) {
                               return first_word_of(slot.path() / "vendor") == "0x10de" &&
                                      first_word_of(slot.path() / "class").starts_with("0x03");
                             });
}

result<void> run_trial(const cluster& nodes, const device& tried) {
  source code{.text = "__global__ void trial(int* x) { x[threadIdx.x] += threadIdx.x; }"};
  if (!tried.info().speaks(language::cuda)) {
    code = {.text = "kernel void trial(global int* x) { x[get_local_id(0)] += get_local_id(0); }",
            .name = "trial.cl",
            .written_in = language::opencl};
  }
  constexpr unsigned threads = 64;
  std::vector<int> expected(threads);
  std::iota(expected.begin(), expected.end(), 1);
  const auto queue = tried.queue();
  const auto values = queue.upload(std::vector(threads, 1));
  queue.launch(nodes.compile(std::move(code)).kernel<int*>("trial"),
               {.grid = {1}, .block = {threads}}, values);
  return queue.download(values).get().and_then([&](const std::vector<int>& found) {
    return found == expected ? result<void>() : fail(errc::internal, "it gave a wrong answer");
  });
}

finding try_device(const cluster& nodes, const device& tried) {
  const auto& info = tried.info();
  const auto name =
      fmt::format("{} ({}, {})", info.name, info.model, format_size(info.memory_bytes));
  const auto ran = run_trial(nodes, tried);
  if (ran) {
    return {"devices", verdict::ok, name + " compiles and runs a kernel"};
  }
  if (ran.error().code == errc::no_compiler) {
    return {"devices", verdict::skipped,
            name + " opens; with no compiler here, no kernel was tried"};
  }
  return {"devices", verdict::failed, name + " cannot run a kernel: " + ran.error().message,
          "see that the toolkit supports this device and is no newer than its driver, or leave the "
          "device out of --devices"};
}

} // namespace

findings check_toolkit() {
  const auto found = gpu::compiler::find_installation();
  if (!found) {
    return {
        {"toolkit", verdict::failed, found.error().message,
         "install the CUDA Toolkit 12 or 13, which needs no GPU, and all of gpubridge. Until then "
         "this machine can only be a client, or join nodes that compile for it"}};
  }
  return {{"toolkit", verdict::ok,
           found->nvrtc_library.parent_path().string() + ": " + version_of(*found)}};
}

findings check_driver() {
  const auto gpus = node::probe_gpus(node_command());
  if (!gpus) {
    return {
        {"driver", verdict::failed, gpus.error().message,
         "run nvidia-smi. After an upgrade of the driver, reboot; in a container, pass the GPUs "
         "in. To work without them, give --devices cpu"}};
  }
  if (!gpus->empty()) {
    auto listed = fmt::format("CUDA has {} GPU{}", gpus->size(), gpus->size() == 1 ? "" : "s");
    for (std::size_t ordinal = 0; ordinal < gpus->size(); ++ordinal) {
      const auto& uuid = (*gpus)[ordinal];
      listed += fmt::format("{} cuda:{} {}", ordinal == 0 ? ":" : ",", ordinal,
                            uuid.empty() ? "gives no UUID" : "is " + uuid);
    }
    return {{"driver", verdict::ok, listed}};
  }
  if (has_nvidia_card()) {
    return {{"driver", verdict::warning, "the machine has an NVIDIA card, but CUDA has no GPU",
             "install NVIDIA's driver, and see that CUDA_VISIBLE_DEVICES does not hide the card"}};
  }
  return {{"driver", verdict::skipped, "the machine has no NVIDIA GPU, so kernels run on its CPU"}};
}

findings check_devices(const node::node_settings& settings) {
  // It stores nothing where the real node does, which may be running.
  embedded_options resources{.devices = settings.resources.devices,
                             .limits = settings.resources.limits};
  resources.limits.disk_cache_bytes = 0;
  const auto* const remedy =
      "mend the driver, or name in --devices only what `gpubridge status` lists";
  const auto started =
      node::local_cluster::start({.command = node_command(), .resources = resources});
  if (!started) {
    return {{"devices", verdict::failed, started.error().message, remedy}};
  }
  const auto nodes = connect(started->address(), {.timeout = trial_time});
  const auto members = nodes.nodes().get();
  if (!members) {
    return {{"devices", verdict::failed, members.error().message,
             "see that no firewall blocks connections on loopback"}};
  }
  findings found;
  for (const auto& member : *members) {
    for (const auto& problem : member.problems) {
      found.push_back({"devices", verdict::failed, problem, remedy});
    }
  }
  for (const auto& each : nodes.devices()) {
    found.push_back(try_device(nodes, each));
  }
  return found.empty() ? findings{{"devices", verdict::failed, "there is none", remedy}} : found;
}

findings check_cache(const node::node_settings& settings) {
  const auto& chosen = settings.resources.cache_dir;
  const auto folder = chosen.empty() ? os::default_cache_dir() : chosen;
  const std::string remedy = "give --cache-dir a folder of this user's on a disk with room; until "
                             "then each restart compiles its kernels again";
  if (folder.empty()) {
    return {{"cache", verdict::warning, "this user has no home folder", remedy}};
  }
  std::error_code failure;
  auto present = fs::absolute(folder, failure);
  while (!fs::exists(present, failure) && present.has_relative_path()) {
    present = present.parent_path();
  }
  const auto written =
      os::atomic_file::create(present / ".gpubridge-doctor").and_then([](auto draft) {
        return draft.append("never committed");
      });
  if (!written) {
    return {{"cache", verdict::failed, folder.string() + ": " + written.error().message, remedy}};
  }
  const auto mode = fs::status(folder, failure).permissions();
  if (!failure && (mode & fs::perms::others_write) != fs::perms::none) {
    return {{"cache", verdict::failed,
             "anyone can write to " + folder.string() + ", and so have a node run their code",
             "chmod o-w it, and run `gpubridge cache clear`"}};
  }
  const auto free_bytes = fs::space(present, failure).available;
  const bool is_tight = free_bytes < ample_cache_bytes;
  return {{"cache", is_tight ? verdict::warning : verdict::ok,
           fmt::format("{} is writable, with {} free", folder.string(), format_size(free_bytes)),
           is_tight ? remedy : ""}};
}

} // namespace gpubridge::cli::doctor
