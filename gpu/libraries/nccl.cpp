#include "gpu/libraries/nccl.hpp"

#include <cstdlib>
#include <future>
#include <optional>
#include <thread>

#include <fmt/core.h>

#include "gpu/libraries/nccl_entries.hpp"
#include "gpu/shared_library.hpp"

namespace gpubridge::gpu::libraries {
namespace {

using namespace std::chrono_literals;
using messages::combiner;

/// Beyond its patience, a collective gets the time that its data takes at 10 MB/s.
constexpr std::uint64_t slowest_bytes_a_millisecond = 10'000;
constexpr auto spinning_time = 200us;
constexpr auto poll_interval = 50us;
constexpr int stream_not_ready = 600;

struct library : nccl_entries {
  int (*query_stream)(void* stream) = nullptr;
};

auto cannot_load(const shared_library& file) {
  return fail(errc::unsupported, "NCCL cannot be loaded: " + file.problem() +
                                     "; install it, or name its file in GPUBRIDGE_NCCL");
}

result<library> load() {
  library api;
  const char* const named = std::getenv("GPUBRIDGE_NCCL");
  shared_library nccl({named != nullptr ? named : "libnccl.so.2"});
  nccl.bind(api.version, "ncclGetVersion");
  if (int code = 0;
      nccl && (api.version(&code) != library::success || code < library::oldest_version)) {
    return fail(errc::unsupported,
                fmt::format("NCCL has the version code {}, and 2.14 is needed", code));
  }
  nccl.bind(api.error_name, "ncclGetErrorString");
  nccl.bind(api.last_error, "ncclGetLastError");
  nccl.bind(api.new_id, "ncclGetUniqueId");
  nccl.bind(api.open, "ncclCommInitRankConfig");
  nccl.bind(api.state_of, "ncclCommGetAsyncError");
  nccl.bind(api.abort, "ncclCommAbort");
  nccl.bind(api.start_group, "ncclGroupStart");
  nccl.bind(api.end_group, "ncclGroupEnd");
  nccl.bind(api.all_reduce, "ncclAllReduce");
  nccl.bind(api.reduce_scatter, "ncclReduceScatter");
  nccl.bind(api.reduce, "ncclReduce");
  nccl.bind(api.broadcast, "ncclBroadcast");
  nccl.bind(api.all_gather, "ncclAllGather");
  nccl.bind(api.send, "ncclSend");
  nccl.bind(api.receive, "ncclRecv");
  if (!nccl) {
    return cannot_load(nccl);
  }
  shared_library driver({"libcuda.so.1"});
  driver.bind(api.query_stream, "cuStreamQuery");
  return driver ? result<library>(api) : cannot_load(driver);
}

const result<library>& loaded() {
  static const auto api = load();
  return api;
}

error failure_of(int status, void* communicator) {
  const char* const detail = loaded()->last_error(communicator);
  const bool has_detail = detail != nullptr && *detail != '\0';
  return {errc::unreachable,
          fmt::format("NCCL has failed: {}{}{}", loaded()->error_name(status),
                      has_detail ? "; " : "", has_detail ? detail : ""),
          {},
          outcome::unknown};
}

std::optional<int> code_of(dtype type) {
  switch (type) {
  case dtype::i8: return library::int8;
  case dtype::u8: return library::uint8;
  case dtype::i32: return library::int32;
  case dtype::u32: return library::uint32;
  case dtype::i64: return library::int64;
  case dtype::u64: return library::uint64;
  case dtype::f16: return library::float16;
  case dtype::bf16: return library::bfloat16;
  case dtype::f32: return library::float32;
  case dtype::f64: return library::float64;
  default: return std::nullopt;
  }
}

int code_of(combiner op) {
  switch (op) {
  case combiner::min: return library::min;
  case combiner::max: return library::max;
  case combiner::product: return library::product;
  case combiner::mean: return library::average;
  default: return library::sum;
  }
}

int make(const nccl_call& call, void* handle, void* stream) {
  using enum nccl_call::verb;
  const library& api = *loaded();
  const auto& [does, from, to, count, element, combined, rank] = call;
  const int type = code_of(element).value_or(-1);
  const int op = code_of(combined);
  const auto peer = static_cast<int>(rank);
  switch (does) {
  case all_reduce: return api.all_reduce(from, to, count, type, op, handle, stream);
  case reduce_scatter: return api.reduce_scatter(from, to, count, type, op, handle, stream);
  case reduce: return api.reduce(from, to, count, type, op, peer, handle, stream);
  case broadcast: return api.broadcast(from, to, count, type, peer, handle, stream);
  case all_gather: return api.all_gather(from, to, count, type, handle, stream);
  case send: return api.send(from, count, type, peer, handle, stream);
  default: return api.receive(to, count, type, peer, handle, stream);
  }
}

bool is_failure(int status) {
  return status != library::success && status != library::in_progress;
}

} // namespace

bool is_nccl_type(dtype type) {
  return code_of(type).has_value();
}

result<void> nccl_user::check() {
  return loaded().map([](const auto&) {});
}

result<std::string> nccl_user::new_id() {
  return loaded().and_then([](const library& api) -> result<std::string> {
    library::unique_id id;
    if (const int status = api.new_id(&id); status != library::success) {
      return fail(failure_of(status, nullptr));
    }
    return std::string(id.bytes.begin(), id.bytes.end());
  });
}

nccl_communicator::~nccl_communicator() {
  if (handle_ != nullptr) {
    user_->aborts_.post([handle = handle_] { loaded()->abort(handle); });
  }
}

result<void> nccl_communicator::open(const std::string& id, std::uint32_t members,
                                     std::uint32_t rank, void* stream,
                                     const std::atomic<bool>& should_stop) {
  library::unique_id name;
  id.copy(name.bytes.data(), name.bytes.size());
  library::settings never_blocking;
  const int status = loaded()->open(&handle_, static_cast<int>(members), name,
                                    static_cast<int>(rank), &never_blocking);
  return await(status, stream, user_->patience_, should_stop);
}

result<void> nccl_communicator::run(std::span<const nccl_call> calls, void* stream,
                                    const std::atomic<bool>& should_stop) {
  const library& api = *loaded();
  auto patience = user_->patience_;
  int status = api.start_group();
  if (!is_failure(status)) {
    for (auto call = calls.begin(); call != calls.end() && !is_failure(status); ++call) {
      status = make(*call, handle_, stream);
      patience += 1ms * (call->count * size_of(call->type) / slowest_bytes_a_millisecond);
    }
    const int ended = api.end_group();
    status = is_failure(status) ? status : ended;
  }
  return await(status, stream, patience, should_stop);
}

result<void> nccl_communicator::await(int status, void* stream, std::chrono::milliseconds patience,
                                      const std::atomic<bool>& should_stop) {
  const library& api = *loaded();
  std::optional<error> failure;
  for (const auto began = std::chrono::steady_clock::now(); !failure;) {
    // Its kernels are on the stream only once it is no longer in progress.
    const bool has_ended =
        status == library::success && api.query_stream(stream) != stream_not_ready;
    if (!is_failure(status)) {
      const int asked = api.state_of(handle_, &status);
      status = asked != library::success ? asked : status;
    }
    const auto waited = std::chrono::steady_clock::now() - began;
    if (is_failure(status)) {
      failure = failure_of(status, handle_);
    } else if (has_ended) {
      return {};
    } else if (should_stop) {
      failure = {errc::cancelled, "the collective was given up", {}, outcome::unknown};
    } else if (waited > patience) {
      failure = {errc::timed_out,
                 fmt::format("NCCL has not finished within {} ms, though all members are there; "
                             "NCCL_DEBUG=INFO on the nodes shows what it waits for",
                             patience.count()),
                 {},
                 outcome::unknown};
    } else if (waited > spinning_time) {
      std::this_thread::sleep_for(poll_interval);
    }
  }
  abort_and_wait();
  return fail(std::move(*failure));
}

void nccl_communicator::abort_and_wait() {
  if (handle_ == nullptr) {
    return;
  }
  const auto ended =
      user_->aborts_.ask([handle = std::exchange(handle_, nullptr)] { loaded()->abort(handle); });
  if (ended.wait_for(user_->patience_) != std::future_status::ready) {
    user_->on_stuck_("NCCL does not return from aborting a collective");
  }
}

} // namespace gpubridge::gpu::libraries
