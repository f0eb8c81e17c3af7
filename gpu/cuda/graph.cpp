#include "gpu/cuda/graph.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include <fmt/core.h>

#include "gpu/cuda/module.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// A copy is one row, and the driver limits a row's pitch.
constexpr std::uint64_t max_copy_bytes = std::uint64_t{1} << 30U;

bool is_one_element(const fill_operation& fill) {
  const std::size_t size_bytes = fill.pattern.size();
  return (size_bytes == 1 || size_bytes == 2 || size_bytes == 4) &&
         (fill.to->address() + fill.offset) % size_bytes == 0;
}

/// The pattern is one element, or all its bytes are equal.
CUDA_MEMSET_NODE_PARAMS describe(const fill_operation& fill) {
  CUDA_MEMSET_NODE_PARAMS set{};
  set.dst = fill.to->address() + fill.offset;
  set.elementSize = is_one_element(fill) ? static_cast<unsigned>(fill.pattern.size()) : 1;
  std::memcpy(&set.value, fill.pattern.data(), set.elementSize);
  set.width = fill.size_bytes / set.elementSize;
  set.height = 1;
  return set;
}

CUDA_MEMCPY3D describe(const copy_operation& copy) {
  CUDA_MEMCPY3D row{};
  row.srcMemoryType = row.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  row.srcDevice = copy.from->address() + copy.from_offset;
  row.dstDevice = copy.to->address() + copy.to_offset;
  row.WidthInBytes = row.srcPitch = row.dstPitch = copy.size_bytes;
  row.Height = row.srcHeight = row.dstHeight = row.Depth = 1;
  return row;
}

const bytes& values_of(const operation& work) {
  const auto* const launch = std::get_if<launch_operation>(&work);
  return launch != nullptr ? launch->arguments : std::get<fill_operation>(work).pattern;
}

const loaded_code* code_of(const operation& work) {
  const auto* const launch = std::get_if<launch_operation>(&work);
  return launch != nullptr ? launch->code.get() : nullptr;
}

/// Two words and a stream of their own.
class proving_ground final : public device_memory {
public:
  proving_ground(context& gpu, module_loader& loader) : gpu_(gpu), loader_(loader) {}

  ~proving_ground() override {
    loader_.put_off([&api = gpu_.api(), address = address_, stream = stream_] {
      if (stream != nullptr) {
        api.cuStreamDestroy(stream);
      }
      if (address != 0) {
        api.cuMemFree(address);
      }
    });
  }

  result<void> open() {
    call_sequence calls;
    calls.run(gpu_.api().cuMemAlloc, &address_, size_bytes());
    calls.run(gpu_.api().cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    return gpu_.check(calls.status, "set up a trial graph");
  }

  result<std::array<std::uint32_t, 2>> read() {
    std::array<std::uint32_t, 2> words{};
    call_sequence calls;
    calls.run(gpu_.api().cuMemcpyDtoHAsync, words.data(), address_, size_bytes(), stream_);
    calls.run(gpu_.api().cuStreamSynchronize, stream_);
    return gpu_.check(calls.status, "read what a trial graph wrote").map([&] { return words; });
  }

  std::uint64_t size_bytes() const override { return 2 * sizeof(std::uint32_t); }
  std::uint64_t address() const override { return address_; }
  CUstream stream() const { return stream_; }

private:
  context& gpu_;
  module_loader& loader_;
  CUdeviceptr address_ = 0;
  CUstream stream_ = nullptr;
};

} // namespace

std::string_view obstacle_to_graph(const list_step& step) {
  if (const auto* launch = std::get_if<launch_operation>(&step.work)) {
    const kernel_metadata& metadata = kernel_of(*launch).metadata;
    return metadata.extended.synchronises_grid || metadata.uses_dynamic_parallelism
               ? "a kernel synchronises its grid or launches others"
               : "";
  }
  if (const auto* fill = std::get_if<fill_operation>(&step.work)) {
    const bytes& pattern = fill->pattern;
    return is_one_element(*fill) ||
                   (!step.varies && std::equal(pattern.begin() + 1, pattern.end(), pattern.begin()))
               ? ""
               : "a fill's value is not of 1, 2 or 4 aligned bytes";
  }
  return std::get<copy_operation>(step.work).size_bytes > max_copy_bytes ? "a copy is over 1 GiB"
                                                                         : "";
}

graph::~graph() {
  if (graph_ != nullptr) {
    loader_.put_off([&api = gpu_.api(), nodes = graph_, instance = instance_,
                     code = std::move(code_), charge = std::move(charge_)] {
      if (instance != nullptr) {
        api.cuGraphExecDestroy(instance);
      }
      api.cuGraphDestroy(nodes);
    });
  }
}

result<void> graph::build(list_steps steps) {
  if (auto created = gpu_.check(gpu_.api().cuGraphCreate(&graph_, 0), "create a graph"); !created) {
    return created;
  }
  CUgraphNode previous = nullptr;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const auto& [work, varies] = *steps[index];
    const auto* const launch = std::get_if<launch_operation>(&work);
    if (launch != nullptr && std::ranges::find(code_, launch->code) == code_.end()) {
      code_.push_back(launch->code);
    }
    const auto added = add(work, previous);
    if (!added) {
      return fail(added.error());
    }
    previous = *added;
    if (varies) {
      varying_.push_back({index, previous, values_of(work), code_of(work)});
    }
  }
  return gpu_.check(gpu_.api().cuGraphInstantiateWithFlags(&instance_, graph_, 0),
                    "instantiate a graph");
}

result<CUgraphNode> graph::add(const operation& work, CUgraphNode previous) {
  const driver& api = gpu_.api();
  const std::size_t count = previous != nullptr ? 1 : 0;
  const CUgraphNode* const after = previous != nullptr ? &previous : nullptr;
  CUgraphNode node = nullptr;
  CUresult status = CUDA_SUCCESS;
  if (const auto* launch = std::get_if<launch_operation>(&work)) {
    const auto call = launcher_.describe(*launch);
    if (!call) {
      return fail(call.error());
    }
    status = api.cuGraphAddKernelNode(&node, graph_, after, count, &*call);
    if (const auto cluster = cluster_attribute(*launch); cluster && status == CUDA_SUCCESS) {
      status = api.cuGraphKernelNodeSetAttribute(node, cluster->id, &cluster->value);
    }
  } else if (const auto* fill = std::get_if<fill_operation>(&work)) {
    const CUDA_MEMSET_NODE_PARAMS set = describe(*fill);
    status = api.cuGraphAddMemsetNode(&node, graph_, after, count, &set, gpu_.primary());
  } else {
    const CUDA_MEMCPY3D row = describe(std::get<copy_operation>(work));
    status = api.cuGraphAddMemcpyNode(&node, graph_, after, count, &row, gpu_.primary());
  }
  return gpu_.check(status, "add a node to a graph").map([&] { return node; });
}

bool graph::has_code_of(list_steps steps) const {
  return std::ranges::all_of(varying_, [&](const varying_node& node) {
    return node.code == code_of(steps[node.step]->work);
  });
}

result<void> graph::launch(list_steps steps, CUstream stream) {
  for (varying_node& node : varying_) {
    const operation& work = steps[node.step]->work;
    if (values_of(work) == node.values) {
      continue;
    }
    if (auto updated = update(node.handle, work); !updated) {
      return updated;
    }
    node.values = values_of(work);
  }
  return gpu_.check(gpu_.api().cuGraphLaunch(instance_, stream), "launch a graph");
}

result<void> graph::update(CUgraphNode node, const operation& work) {
  const driver& api = gpu_.api();
  if (const auto* launch = std::get_if<launch_operation>(&work)) {
    return launcher_.describe(*launch).and_then([&](const CUDA_KERNEL_NODE_PARAMS& call) {
      return gpu_.check(api.cuGraphExecKernelNodeSetParams(instance_, node, &call),
                        "update a kernel of a graph");
    });
  }
  const CUDA_MEMSET_NODE_PARAMS set = describe(std::get<fill_operation>(work));
  return gpu_.check(api.cuGraphExecMemsetNodeSetParams(instance_, node, &set, gpu_.primary()),
                    "update a fill of a graph");
}

result<void> prove_graphs(context& gpu, module_loader& loader) {
  using words = std::array<std::uint32_t, 2>;
  constexpr std::uint64_t word_bytes = sizeof(std::uint32_t);
  constexpr words expected{0x1234'5678, 0x9abc'def0};
  const auto ground = std::make_shared<proving_ground>(gpu, loader);
  // Each run moves the second word to the first, and then sets it.
  const auto shift_in = [&](std::uint32_t value) {
    const auto pattern = std::as_bytes(std::span(&value, 1));
    return std::vector<std::shared_ptr<const list_step>>{
        std::make_shared<list_step>(
            list_step{copy_operation{ground, word_bytes, ground, 0, word_bytes}}),
        std::make_shared<list_step>(list_step{
            fill_operation{ground, word_bytes, word_bytes, {pattern.begin(), pattern.end()}},
            true})};
  };
  graph trial(gpu, loader, nullptr);
  return ground->open()
      .and_then([&] { return trial.build(shift_in(expected[0])); })
      .and_then([&] { return trial.launch(shift_in(expected[0]), ground->stream()); })
      .and_then([&] { return trial.launch(shift_in(expected[1]), ground->stream()); })
      .and_then([&] { return ground->read(); })
      .and_then([&](const words& found) -> result<void> {
        if (found != expected) {
          return fail(errc::internal,
                      fmt::format("a trial graph on {} wrote {:#x} and {:#x}, not {:#x} and {:#x}",
                                  gpu.info().name, found[0], found[1], expected[0], expected[1]));
        }
        return {};
      });
}

} // namespace gpubridge::gpu::cuda
