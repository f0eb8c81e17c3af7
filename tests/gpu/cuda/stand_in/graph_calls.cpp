#include <algorithm>
#include <variant>

#include "tests/gpu/cuda/stand_in/kernel_call.hpp"
#include "tests/gpu/cuda/stand_in/memory.hpp"

using namespace gpubridge;
using namespace gpubridge::test::stand_in;

namespace {

using task = std::function<gpu::operation()>;

struct memset_work {
  place to;
  std::uint64_t size_bytes = 0;
  bytes pattern;
};

struct copy_work {
  place from;
  place to;
  std::uint64_t size_bytes = 0;
};

using node_work = std::variant<kernel_call, memset_work, copy_work>;

struct node_object : object {
  node_work work;
};

struct graph_object : object {
  /// Each depends on the one before.
  std::vector<std::shared_ptr<node_object>> nodes;
};

struct instance_object : object {
  /// Its own copy of each node's work.
  std::vector<std::pair<std::shared_ptr<node_object>, node_work>> nodes;
  /// Where its latest launch ends.
  std::shared_ptr<stream_object> stream;
  std::uint64_t position = 0;
};

CUresult read_work(const CUDA_KERNEL_NODE_PARAMS& given, node_work& work) {
  auto& call =
      work.emplace<kernel_call>(kernel_call{given.func,
                                            {given.gridDimX, given.gridDimY, given.gridDimZ},
                                            {given.blockDimX, given.blockDimY, given.blockDimZ},
                                            given.sharedMemBytes});
  return complete_call(call, given.kernelParams, given.extra);
}

CUresult read_work(const CUDA_MEMSET_NODE_PARAMS& given, CUcontext context, node_work& work) {
  if (given.height > 1) {
    undefined_behaviour("a memset of several rows is not modelled");
  }
  const unsigned unit = given.elementSize;
  const auto to = locate(given.dst, given.width * unit);
  if (context != current_context() || (unit != 1 && unit != 2 && unit != 4) || !to ||
      given.dst % unit != 0 || given.width == 0 || given.height == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto pattern = std::as_bytes(std::span(&given.value, 1)).first(unit);
  work = memset_work{*to, given.width * unit, {pattern.begin(), pattern.end()}};
  return CUDA_SUCCESS;
}

CUresult read_work(const CUDA_MEMCPY3D& given, CUcontext context, node_work& work) {
  if (given.srcMemoryType != CU_MEMORYTYPE_DEVICE || given.dstMemoryType != CU_MEMORYTYPE_DEVICE ||
      given.Height != 1 || given.Depth != 1 ||
      (given.srcXInBytes | given.srcY | given.srcZ | given.dstXInBytes | given.dstY | given.dstZ) !=
          0) {
    undefined_behaviour("only a copy of one row within the device is modelled");
  }
  const auto from = locate(given.srcDevice, given.WidthInBytes);
  const auto to = locate(given.dstDevice, given.WidthInBytes);
  if (context != current_context() || !from || !to || given.WidthInBytes == 0 ||
      std::min(given.srcPitch, given.dstPitch) < given.WidthInBytes ||
      std::min(given.srcHeight, given.dstHeight) < given.Height ||
      (given.srcLOD | given.dstLOD) != 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  work = copy_work{*from, *to, given.WidthInBytes};
  return CUDA_SUCCESS;
}

template <class... Given>
CUresult add_node(CUgraphNode* handle, CUgraph to, std::span<const CUgraphNode> after,
                  const Given&... given) {
  const auto graph = find<graph_object>(to);
  if (after.size() != (graph->nodes.empty() ? 0 : 1) ||
      (!after.empty() && find<node_object>(after.front()) != graph->nodes.back())) {
    undefined_behaviour("only graphs that are chains are modelled");
  }
  const auto node = std::make_shared<node_object>();
  if (const CUresult status = read_work(given..., node->work); status != CUDA_SUCCESS) {
    return status;
  }
  graph->nodes.push_back(node);
  return publish(handle, node);
}

/// The node's graph must still exist.
template <class... Given>
CUresult update_node(CUgraphExec instance, CUgraphNode handle, const Given&... given) {
  auto& nodes = find<instance_object>(instance)->nodes;
  const auto own = std::ranges::find_if(
      nodes, [node = find<node_object>(handle)](const auto& each) { return each.first == node; });
  node_work work;
  if (const CUresult status = read_work(given..., work); status != CUDA_SUCCESS) {
    return status;
  }
  if (own == nodes.end() || own->second.index() != work.index()) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (auto* call = std::get_if<kernel_call>(&work)) {
    call->cluster = std::get<kernel_call>(own->second).cluster;
  } else if (const auto& set = std::get<memset_work>(work),
             &old = std::get<memset_work>(own->second);
             set.size_bytes != old.size_bytes || set.pattern.size() != old.pattern.size()) {
    return CUDA_ERROR_INVALID_VALUE; // cuda.h says that this may be refused.
  }
  if (!state().are_graphs_stale) {
    own->second = std::move(work);
  }
  return CUDA_SUCCESS;
}

CUresult make_tasks(const instance_object& instance, std::vector<task>& tasks) {
  for (const auto& [node, work] : instance.nodes) {
    task& made = tasks.emplace_back();
    if (const auto* set = std::get_if<memset_work>(&work)) {
      made = [set = *set] {
        return gpu::fill_operation{set.to.memory(), set.to.offset, set.size_bytes, set.pattern};
      };
    } else if (const auto* copy = std::get_if<copy_work>(&work)) {
      made = [copy = *copy] {
        return gpu::copy_operation{copy.from.memory(), copy.from.offset, copy.to.memory(),
                                   copy.to.offset, copy.size_bytes};
      };
    } else if (const CUresult status = make_task(std::get<kernel_call>(work), made);
               status != CUDA_SUCCESS) {
      return status;
    }
  }
  return CUDA_SUCCESS;
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuGraphCreate(CUgraph* handle, unsigned flags) {
  return call(needs::context, [&](machine_lock&) {
    return flags == 0 ? publish(handle, std::make_shared<graph_object>())
                      : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return call(needs::context, [&](machine_lock&) {
    for (const auto& node : find<graph_object>(handle)->nodes) {
      destroy<node_object>(node.get());
    }
    return destroy<graph_object>(handle);
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* after,
                              std::size_t count, const CUDA_KERNEL_NODE_PARAMS* given) {
  return call(needs::context,
              [&](machine_lock&) { return add_node(handle, graph, {after, count}, *given); });
}

CUresult cuGraphAddMemsetNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* after,
                              std::size_t count, const CUDA_MEMSET_NODE_PARAMS* given,
                              CUcontext context) {
  return call(needs::context, [&](machine_lock&) {
    return add_node(handle, graph, {after, count}, *given, context);
  });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* handle, CUgraph graph, const CUgraphNode* after,
                              std::size_t count, const CUDA_MEMCPY3D* given, CUcontext context) {
  return call(needs::context, [&](machine_lock&) {
    return add_node(handle, graph, {after, count}, *given, context);
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode handle, CUkernelNodeAttrID which,
                                       const CUkernelNodeAttrValue* value) {
  return call(needs::context, [&](machine_lock&) {
    if (which != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      undefined_behaviour("this node attribute is not modelled");
    }
    auto* const launch = std::get_if<kernel_call>(&find<node_object>(handle)->work);
    if (launch == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    launch->cluster = extent{value->clusterDim.x, value->clusterDim.y, value->clusterDim.z};
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  return call(needs::context, [&](machine_lock&) {
    if (flags != 0) {
      undefined_behaviour("the flags of an instance are not modelled");
    }
    const auto instance = std::make_shared<instance_object>();
    for (const auto& node : find<graph_object>(graph)->nodes) {
      instance->nodes.emplace_back(node, node->work);
    }
    std::vector<task> tried;
    const CUresult status = make_tasks(*instance, tried);
    return status == CUDA_SUCCESS ? publish(handle, instance) : status;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return call(needs::context, [&](machine_lock&) { return destroy<instance_object>(handle); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec instance, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* given) {
  return call(needs::context, [&](machine_lock&) { return update_node(instance, node, *given); });
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec instance, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* given, CUcontext context) {
  return call(needs::context,
              [&](machine_lock&) { return update_node(instance, node, *given, context); });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream on) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto instance = find<instance_object>(handle);
    const auto stream = find<stream_object>(on);
    if (instance->stream && instance->stream != stream &&
        instance->stream->finished < instance->position) {
      undefined_behaviour(
          "an instance that waits for its launch on another stream is not modelled");
    }
    std::vector<task> tasks;
    CUresult status = make_tasks(*instance, tasks);
    if (status == CUDA_SUCCESS) {
      status = enqueue_all(lock, *stream, std::move(tasks));
      instance->stream = stream;
      instance->position = stream->enqueued;
    }
    return status;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
