#include <chrono>
#include <thread>
#include <utility>

#include "tests/gpu/cuda/stand_in/machine.hpp"

using namespace gpubridge;
using namespace gpubridge::test::stand_in;

namespace {

constexpr std::size_t queue_capacity = 1024;

struct event_object : object {
  /// Null until it is recorded.
  std::shared_ptr<stream_object> stream;
  std::uint64_t position = 0;
  bool timed = false;
  std::chrono::steady_clock::time_point time;

  bool reached() const { return !stream || stream->finished >= position; }
};

CUresult status_of(const error& fault) {
  return fault.message.find("assert") != std::string::npos ? CUDA_ERROR_ASSERT
                                                           : CUDA_ERROR_ILLEGAL_ADDRESS;
}

void run_stream(const std::shared_ptr<stream_object>& stream, const CUctx_st* device) {
  machine& all = state();
  const auto runner = device->engine->open_stream();
  machine_lock lock(all.mutex);
  const auto may_go_on = [&] {
    return stream->tasks.empty() ? stream->destroyed
                                 : stream->tasks.front().turn == stream->queue->finished;
  };
  while (await(lock, may_go_on) == CUDA_SUCCESS && !stream->tasks.empty()) {
    std::vector<gpu::operation> batch{stream->tasks.front().make()};
    stream->tasks.pop_front();
    lock.unlock();
    const auto outcome =
        wait_for<void>([&](const auto& done) { runner->submit(std::move(batch), done); });
    lock.lock();
    if (!outcome && all.sticky == CUDA_SUCCESS) {
      all.sticky = status_of(outcome.error());
    }
    ++stream->finished;
    ++stream->queue->finished;
    --all.tasks_in_flight;
    all.changed.notify_all();
  }
}

std::shared_ptr<stream_object> start_stream() {
  const auto stream = std::make_shared<stream_object>();
  CUctx_st& device = *current_context();
  stream->context = &device;
  stream->queue = device.queues.empty()
                      ? std::make_shared<hardware_queue>()
                      : device.queues[device.streams_created++ % device.queues.size()];
  std::thread(run_stream, stream, &device).detach();
  return stream;
}

} // namespace

std::shared_ptr<stream_object> gpubridge::test::stand_in::find_stream(CUstream handle) {
  if (handle != CU_STREAM_LEGACY) {
    return find<stream_object>(handle);
  }
  auto& stream = current_context()->default_stream;
  if (!stream) {
    stream = start_stream();
  }
  return stream;
}

CUresult gpubridge::test::stand_in::enqueue(machine_lock& lock, stream_object& stream,
                                            std::function<gpu::operation()> task) {
  return enqueue_all(lock, stream, {std::move(task)});
}

CUresult
gpubridge::test::stand_in::enqueue_all(machine_lock& lock, stream_object& stream,
                                       std::vector<std::function<gpu::operation()>> tasks) {
  const CUresult status = await(lock, [&] { return stream.tasks.size() < queue_capacity; });
  if (status == CUDA_SUCCESS) {
    for (auto& task : tasks) {
      stream.tasks.push_back({std::move(task), stream.queue->enqueued++});
    }
    stream.enqueued += tasks.size();
    state().tasks_in_flight += tasks.size();
    state().changed.notify_all();
  }
  return status;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return call(needs::context, [&](machine_lock&) {
    if (flags != CU_STREAM_NON_BLOCKING) {
      undefined_behaviour("streams that synchronise with the default stream are not modelled");
    }
    return publish(handle, start_stream());
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return call(needs::context, [&](machine_lock&) {
    find<stream_object>(handle)->destroyed = true;
    state().changed.notify_all();
    return destroy<stream_object>(handle);
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(needs::context, [&](machine_lock&) {
    const auto stream = find<stream_object>(handle);
    return stream->finished == stream->enqueued ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto work = [=](void*) {
      function(argument);
      return result<void>();
    };
    return enqueue(lock, *find_stream(stream), [work] { return gpu::native_operation{work, {}}; });
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto stream = find_stream(handle);
    const CUresult status = await(lock, [&] { return stream->finished == stream->enqueued; });
    stream->context->unseen_bytes = 0;
    return status;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(needs::initialisation, [&](machine_lock&) {
    std::swap(*mode, capture_mode());
    return CUDA_SUCCESS;
  });
}

// A capture records nothing and gives no graph. It only restricts the other calls.

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(needs::context, [&](machine_lock&) {
    find<stream_object>(handle);
    if (mode != CU_STREAM_CAPTURE_MODE_GLOBAL || state().captured != nullptr) {
      undefined_behaviour("only one capture at a time, in the global mode, is modelled");
    }
    state().captured = handle;
    state().capture_is_spoilt = false;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(needs::context, [&](machine_lock&) {
    if (state().captured != handle) {
      return CUDA_ERROR_ILLEGAL_STATE;
    }
    state().captured = nullptr;
    *graph = nullptr;
    return state().capture_is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call(needs::context, [&](machine_lock&) {
    const auto event = std::make_shared<event_object>();
    event->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    return publish(handle, event);
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return call(needs::context, [&](machine_lock&) { return destroy<event_object>(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return call(needs::context, [&](machine_lock& lock) {
    const auto event = find<event_object>(handle);
    event->stream = find<stream_object>(stream);
    const auto take_time = [event] {
      event->time = std::chrono::steady_clock::now() + state().skipped_time;
      return gpu::native_operation{[](void*) { return result<void>(); }, {}};
    };
    const CUresult status = event->timed ? enqueue(lock, *event->stream, take_time) : CUDA_SUCCESS;
    event->position = event->stream->enqueued;
    return status;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned flags) {
  return call(needs::context, [&](machine_lock& lock) {
    if (flags != CU_EVENT_WAIT_DEFAULT) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    // It waits for what the event has captured at this call, whatever is recorded in it later.
    const auto event = find<event_object>(handle);
    const auto wait = [source = event->stream, position = event->position](void*) {
      machine_lock again(state().mutex);
      await(again, [&] { return !source || source->finished >= position; });
      return result<void>();
    };
    return enqueue(lock, *find<stream_object>(stream),
                   [wait] { return gpu::native_operation{wait, {}}; });
  });
}

// Like a driver older than CUDA 12.8, it has only the first version.
#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming): the driver's name.
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle,
                                       CUevent end_handle) {
  return call(needs::context, [&](machine_lock&) {
    const auto start = find<event_object>(start_handle);
    const auto end = find<event_object>(end_handle);
    if (!start->timed || !end->timed || !start->stream || !end->stream) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    if (!start->reached() || !end->reached()) {
      return CUDA_ERROR_NOT_READY;
    }
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent handle) {
  return call(needs::context, [&](machine_lock&) {
    return find<event_object>(handle)->reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(needs::context, [&](machine_lock& lock) {
    return await(lock, [event = find<event_object>(handle)] { return event->reached(); });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
