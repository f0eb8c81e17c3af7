// A stand-in for libnccl.so.2 on the stand-in driver. It is no evidence about the real one.
//
// It defines the functions of nccl.h, and so has their prototypes. Its communicators are folders
// under GPUBRIDGE_STAND_IN_NCCL_DIR, through which ranks send each other files. A collective holds
// its stream until it ends or is aborted. It aborts the process where a rule is broken: a call on a
// communicator that is in progress or gone, ranks that issue different calls, two collectives at
// once on a GPU, or buffers that overlap in a way that NCCL does not allow.
//
// Files in that folder bring trouble while they exist:
//
//   open_fails.RANK    that rank's opening fails at once, and so the others' never ends
//   wrong_sums         sums are off by one
//   stall              collectives do not end
//   remote_error       collectives report an error, and do not end
//   abort_hangs        an abort does not return

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include <cuda.h>
#include <fmt/core.h>
#include <nccl.h>

#include <gpubridge/dtype.hpp>

#include "gpu/libraries/nccl_entries.hpp"

namespace fs = std::filesystem;
using entries = gpubridge::gpu::libraries::nccl_entries;

constexpr bool is(int ours, int theirs) {
  return ours == theirs;
}
static_assert(is(entries::success, ncclSuccess) && is(entries::in_progress, ncclInProgress) &&
              is(entries::sum, ncclSum) && is(entries::product, ncclProd) &&
              is(entries::max, ncclMax) && is(entries::min, ncclMin) &&
              is(entries::average, ncclAvg) && is(entries::int8, ncclInt8) &&
              is(entries::uint8, ncclUint8) && is(entries::int32, ncclInt32) &&
              is(entries::uint32, ncclUint32) && is(entries::int64, ncclInt64) &&
              is(entries::uint64, ncclUint64) && is(entries::float16, ncclFloat16) &&
              is(entries::float32, ncclFloat32) && is(entries::float64, ncclFloat64) &&
              is(entries::bfloat16, ncclBfloat16));
static_assert(sizeof(entries::unique_id) == sizeof(ncclUniqueId) &&
              offsetof(entries::settings, magic) == offsetof(ncclConfig_t, magic) &&
              offsetof(entries::settings, version) == offsetof(ncclConfig_t, version) &&
              offsetof(entries::settings, blocking) == offsetof(ncclConfig_t, blocking) &&
              entries::oldest_version == NCCL_VERSION(2, 14, 0));

struct ncclComm { // NOLINT(readability-identifier-naming): nccl.h declares it.
  fs::path folder;
  int ranks = 0;
  int rank = 0;
  CUcontext context = nullptr;
  bool is_open = false;
  /// A group that has ended, and is not on its stream yet.
  std::function<void()> unlaunched;
  std::atomic<bool> is_aborted = false;
  std::atomic<bool> is_running = false;
  /// The messages so far, by the other rank.
  std::map<int, unsigned> sent;
  std::map<int, unsigned> received;
  std::vector<void*> pinned;
};

namespace {

struct transfer {
  std::string what;
  const void* from = nullptr;
  /// Whom it sends to, each with a range of `from`.
  std::vector<std::pair<int, std::size_t>> sends;
  /// What these send is combined, or laid end to end.
  std::vector<int> sources;
  void* to = nullptr;
  std::size_t size_bytes = 0;
  std::function<void(std::string& total, const std::string& more, bool is_last)> combine;
};

struct group {
  int depth = 0;
  ncclComm* communicator = nullptr;
  CUstream stream = nullptr;
  std::vector<transfer> transfers;
};

thread_local group open_group;
std::atomic<int> running_collectives = 0;

void require(bool holds, const char* rule) {
  if (!holds) {
    fmt::print(stderr, "stand-in NCCL: {}\n", rule);
    std::abort();
  }
}

fs::path root() {
  return std::getenv("GPUBRIDGE_STAND_IN_NCCL_DIR");
}

bool has_trouble(const std::string& name) {
  return fs::exists(root() / name);
}

void rest() {
  std::this_thread::sleep_for(std::chrono::microseconds(300));
}

fs::path message(const ncclComm& own, int from, int to, unsigned number) {
  return own.folder / fmt::format("{}-{}-{}", from, to, number);
}

void put(const fs::path& file, const std::string& what, const char* data, std::size_t size_bytes) {
  const auto draft = file.string() + ".new";
  (std::ofstream(draft) << what << '\n').write(data, static_cast<std::streamsize>(size_bytes));
  fs::rename(draft, file);
}

/// Empty after an abort.
std::string get(ncclComm& own, int from, const transfer& wanted) {
  const auto file = message(own, from, own.rank, own.received[from]++);
  for (; !fs::exists(file) || has_trouble("stall") || has_trouble("remote_error"); rest()) {
    if (own.is_aborted) {
      return {};
    }
  }
  std::ifstream in(file);
  std::string what;
  std::getline(in, what);
  require(what == wanted.what, "the ranks have issued different calls");
  std::string data(wanted.size_bytes, '\0');
  in.read(data.data(), static_cast<std::streamsize>(data.size()));
  fs::remove(file);
  return data;
}

char* pin(ncclComm& own, std::size_t size_bytes) {
  require(cuMemHostAlloc(&own.pinned.emplace_back(), size_bytes, 0) == CUDA_SUCCESS, "no memory");
  return static_cast<char*>(own.pinned.back());
}

void on_stream(CUstream stream, std::function<void()> work) {
  cuLaunchHostFunc(
      stream,
      [](void* held) {
        (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(held)))();
      },
      new std::function(std::move(work)));
}

CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

void launch(ncclComm& own, CUstream stream, const std::vector<transfer>& transfers) {
  require(running_collectives++ == 0, "two collectives are on one GPU at once");
  own.is_running = true;
  for (const auto& each : transfers) {
    for (const auto& [peer, offset] : each.sends) {
      char* const data = pin(own, each.size_bytes);
      require(cuMemcpyDtoHAsync(data, address_of(each.from) + offset, each.size_bytes, stream) ==
                  CUDA_SUCCESS,
              "what is sent is not within a buffer of this GPU");
      on_stream(stream, [&own, each, data, to = peer] {
        put(message(own, own.rank, to, own.sent[to]++), each.what, data, each.size_bytes);
      });
    }
  }
  for (const auto& each : transfers) {
    const auto size_bytes = each.size_bytes * (each.combine ? 1 : each.sources.size());
    if (each.sources.empty()) {
      continue;
    }
    char* const data = pin(own, size_bytes);
    on_stream(stream, [&own, each, data] {
      std::string total;
      for (const int source : each.sources) {
        const auto more = get(own, source, each);
        each.combine && !total.empty() && !more.empty()
            ? each.combine(total, more, source == each.sources.back())
            : void(total += more);
      }
      total.copy(data, total.size());
    });
    require(cuMemcpyHtoDAsync(address_of(each.to), data, size_bytes, stream) == CUDA_SUCCESS,
            "what is received is not within a buffer of this GPU");
  }
  on_stream(stream, [&own] {
    --running_collectives;
    own.is_running = false;
  });
}

template <class Stored, class T = Stored>
decltype(transfer::combine) combiner_for(ncclRedOp_t op, int ranks) {
  return [op, ranks](std::string& total, const std::string& more, bool is_last) {
    const auto error = static_cast<T>(has_trouble("wrong_sums") ? 1 : 0);
    auto* const to = reinterpret_cast<Stored*>(total.data());
    for (std::size_t index = 0; index < total.size() / sizeof(Stored); ++index) {
      const auto one = static_cast<T>(to[index]);
      const auto other = static_cast<T>(reinterpret_cast<const Stored*>(more.data())[index]);
      const T made = op == ncclProd  ? one * other
                     : op == ncclMin ? std::min(one, other)
                     : op == ncclMax ? std::max(one, other)
                                     : one + other + error;
      const T value = op == ncclAvg && is_last ? made / static_cast<T>(ranks) : made;
      if constexpr (std::is_same_v<Stored, T>) {
        to[index] = value;
      } else {
        to[index] = Stored::from(value);
      }
    }
  };
}

std::size_t width_of(ncclDataType_t type) {
  constexpr std::array widths{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return widths.at(type);
}

decltype(transfer::combine) combiner_for(ncclDataType_t type, ncclRedOp_t op, int ranks) {
  switch (type) {
  case ncclUint32: return combiner_for<std::uint32_t>(op, ranks);
  case ncclUint64: return combiner_for<std::uint64_t>(op, ranks);
  case ncclFloat32: return combiner_for<float>(op, ranks);
  case ncclBfloat16: return combiner_for<gpubridge::bfloat16, double>(op, ranks);
  default: require(false, "this type is not modelled"); return {};
  }
}

/// `from` has `spread` parts and `to` has `gathered`. If they overlap, they are exactly in place.
ncclResult_t add(ncclComm* own, cudaStream_t stream, transfer made, std::size_t spread = 1,
                 std::size_t gathered = 1) {
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  require(own->is_open && !own->unlaunched && !own->is_aborted, "the communicator is not ready");
  require(current == own->context, "another GPU is current");
  require(open_group.depth > 0, "only calls within a group are modelled");
  const auto from = address_of(made.from);
  const auto to = address_of(made.to);
  const auto own_offset = own->rank * made.size_bytes;
  require(made.sends.empty() || made.sources.empty() || from + (spread * made.size_bytes) <= to ||
              to + (gathered * made.size_bytes) <= from ||
              from + (spread > 1 ? own_offset : 0) == to + (gathered > 1 ? own_offset : 0),
          "the buffers overlap, and are not in place");
  for (const auto& other : open_group.transfers) {
    require(made.sources.empty() || other.sends.empty() || other.from != made.to,
            "a group receives into what it sends");
  }
  made.what += fmt::format(" of {} bytes", made.size_bytes);
  open_group.communicator = own;
  open_group.stream = stream;
  open_group.transfers.push_back(std::move(made));
  return ncclSuccess;
}

std::vector<int> everyone(const ncclComm* own) {
  std::vector<int> ranks(own->ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<std::pair<int, std::size_t>> to_everyone(const ncclComm* own, std::size_t stride = 0) {
  std::vector<std::pair<int, std::size_t>> sends;
  for (const int rank : everyone(own)) {
    sends.emplace_back(rank, rank * stride);
  }
  return sends;
}

std::string name(const char* call, int type, int op, int root = 0) {
  return fmt::format("{} {} {} {}", call, type, op, root);
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): nccl.h has its own style.

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclRemoteError ? "a remote rank has failed" : "a system call has failed";
}

const char* ncclGetLastError(ncclComm_t /*own*/) {
  return "as the test has asked";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  const auto folder = fmt::format("communicator-{}", std::random_device()());
  folder.copy(id->internal, folder.size());
  return fs::create_directory(root() / folder) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* wanted) {
  const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  require(wanted->magic == fresh.magic && wanted->size <= fresh.size && wanted->blocking == 0,
          "the configuration is not initialised, or blocks");
  if (has_trouble(fmt::format("open_fails.{}", rank))) {
    return ncclSystemError;
  }
  *made =
      new ncclComm{root() / id.internal, ranks, rank, nullptr, false, {}, false, false, {}, {}, {}};
  cuCtxGetCurrent(&(*made)->context);
  put((*made)->folder / fmt::format("opened.{}", rank), "", nullptr, 0);
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t own, ncclResult_t* status) {
  require(!own->is_aborted, "a communicator is used after its abort");
  own->is_open = own->is_open || std::ranges::all_of(everyone(own), [&](int rank) {
                   return fs::exists(own->folder / fmt::format("opened.{}", rank));
                 });
  *status = own->is_open && !own->unlaunched ? ncclSuccess : ncclInProgress;
  if (const auto work = std::exchange(own->unlaunched, nullptr)) {
    work();
  } else if (own->is_running && has_trouble("remote_error")) {
    *status = ncclRemoteError;
  }
  return ncclSuccess;
}

/// The communicator stays, so that a later use of it is noticed.
ncclResult_t ncclCommAbort(ncclComm_t own) {
  for (; has_trouble("abort_hangs"); rest()) {
  }
  require(!own->is_aborted.exchange(true), "a communicator is aborted twice");
  for (; own->is_running; rest()) {
  }
  put(own->folder / fmt::format("aborted.{}", own->rank), "", nullptr, 0);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--open_group.depth != 0 || open_group.transfers.empty()) {
    return ncclSuccess;
  }
  const group ended = std::exchange(open_group, {});
  ended.communicator->unlaunched = [ended] {
    launch(*ended.communicator, ended.stream, ended.transfers);
  };
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t own, cudaStream_t stream) {
  return add(own, stream,
             {name("all-reduce", type, op), from, to_everyone(own), everyone(own), to,
              count * width_of(type), combiner_for(type, op, own->ranks)});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t own, cudaStream_t stream) {
  const auto size_bytes = count * width_of(type);
  return add(own, stream,
             {name("reduce-scatter", type, op), from, to_everyone(own, size_bytes), everyone(own),
              to, size_bytes, combiner_for(type, op, own->ranks)},
             own->ranks);
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t own, cudaStream_t stream) {
  return add(own, stream,
             {name("reduce", type, op, root),
              from,
              {{root, 0}},
              own->rank == root ? everyone(own) : std::vector<int>(),
              to,
              count * width_of(type),
              combiner_for(type, op, own->ranks)});
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t own, cudaStream_t stream) {
  return add(own, stream,
             {name("broadcast", type, 0, root),
              from,
              own->rank == root ? to_everyone(own) : decltype(transfer::sends)(),
              {root},
              to,
              count * width_of(type),
              {}});
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t own, cudaStream_t stream) {
  return add(own, stream,
             {name("all-gather", type, 0),
              from,
              to_everyone(own),
              everyone(own),
              to,
              count * width_of(type),
              {}},
             1, own->ranks);
}

ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t own, cudaStream_t stream) {
  return add(own, stream,
             {name("send", type, 0), from, {{peer, 0}}, {}, nullptr, count * width_of(type), {}});
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t own,
                      cudaStream_t stream) {
  return add(own, stream,
             {name("send", type, 0), nullptr, {}, {peer}, to, count * width_of(type), {}});
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
