#include "cluster/transport/ucx/worker.hpp"

#include <array>
#include <chrono>
#include <thread>

#include <poll.h>

#include <fmt/core.h>

#include "messages/chunk_memory.hpp"
#include "os/sealed.hpp"

namespace gpubridge::net::ucx {

namespace {

using namespace std::chrono_literals;

struct setting {
  /// Older releases of UCX know the setting only without this before its name, and newer ones only
  /// with it. So both are tried, and a refusal is no failure: the transport may be absent, too.
  std::string_view transport;
  const char* name;
  const char* value;
};

constexpr std::array<setting, 7> settings{{
    // Without these two, UCX leaves shared memory out of an endpoint that must survive its peer.
    {"", "MM_ERROR_HANDLING", "y"},
    {"CMA_", "MEMORY_INVALIDATE", "y"},
    // Otherwise a TCP connect blocks the thread, and with it the end of the process.
    {"TCP_", "CONN_NB", "y"},
    // The receiver fetches each payload once it has memory for it, so UCX buffers none.
    {"", "RNDV_THRESH", "32K"},
    // No sends straight from our memory over TCP. If the peer hangs up in the middle of one, UCX
    // completes it twice, and aborts.
    {"TCP_", "MAX_IOV", "0"},
    // Over TCP, a chunk in one segment instead of several.
    {"TCP_", "TX_SEG_SIZE", "264K"},
    {"TCP_", "RX_SEG_SIZE", "264K"},
}};

/// UCX takes an address without its length, and aborts on one that it cannot parse.
constexpr os::file_format address_format{"address", 1};

constexpr unsigned max_refusals_to_sleep = 64;
constexpr auto close_patience = 1s;

/// A copy from the peer's memory is scheduled by one round of progress and run by a later one, and
/// neither the round's result nor `ucp_worker_arm` tells of it.
constexpr int rounds_to_find_work = 4;

} // namespace

result<std::unique_ptr<worker>> worker::open(const std::string& devices) {
  const auto& api = load_library();
  if (!api) {
    return fail(api.error());
  }
  auto opened = std::make_unique<worker>(*api);
  if (!opened->open_context(devices) || !opened->open_worker()) {
    return fail(errc::unsupported, fmt::format("{} (on {})", opened->failure_->message, devices));
  }
  return opened;
}

bool worker::open_context(const std::string& devices) {
  ucp_config_t* config = nullptr;
  if (!check(api_.ucp_config_read(nullptr, nullptr, &config), "read its settings")) {
    return false;
  }
  check(api_.ucp_config_modify(config, "NET_DEVICES", devices.c_str()), "keep to one interface");
  for (const auto& [transport, name, value] : settings) {
    const auto status = api_.ucp_config_modify(config, name, value);
    if (transport.empty()) {
      check(status, "take a setting");
    } else {
      api_.ucp_config_modify(config, (std::string(transport) + name).c_str(), value);
    }
  }
  ucp_params_t wanted{};
  wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
  wanted.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  if (!failure_) {
    check(api_.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &context_), "start");
  }
  api_.ucp_config_release(config);
  return !failure_;
}

bool worker::open_worker() {
  const ucp_worker_params_t defaults{};
  return check(api_.ucp_worker_create(context_, &defaults, &worker_), "start a worker") &&
         check(api_.ucp_worker_get_efd(worker_, &events_), "report events");
}

worker::~worker() {
  if (endpoint_ != nullptr) {
    // UCX aborts the process if it destroys an endpoint that has such a copy scheduled.
    finish_local_work();
    // No progress after this. The closed endpoint's socket lingers, and UCX frees it at the peer's
    // farewell and then goes on to write to it.
    disconnect();
  }
  for (const auto* transfers : {&sends_, &receives_}) {
    for (const auto& unfinished : *transfers) {
      if (unfinished.request != nullptr) {
        api_.ucp_request_free(unfinished.request);
      }
    }
  }
  if (worker_ != nullptr) {
    api_.ucp_worker_destroy(worker_);
  }
  for (const auto* transfers : {&sends_, &receives_}) {
    for (const auto& unfinished : *transfers) {
      api_.ucp_mem_unmap(context_, unfinished.registration);
    }
  }
  if (context_ != nullptr) {
    api_.ucp_cleanup(context_);
  }
}

bool worker::find_work() {
  for (int round = 0; round < rounds_to_find_work; ++round) {
    if (api_.ucp_worker_progress(worker_) != 0) {
      return true;
    }
  }
  return false;
}

void worker::finish_local_work() {
  const auto deadline = std::chrono::steady_clock::now() + close_patience;
  while (find_work() && std::chrono::steady_clock::now() < deadline) {
  }
}

/// By force, since a graceful close needs the peer's help.
void worker::disconnect() {
  ucp_request_param_t how{};
  how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  how.flags = UCP_EP_CLOSE_FLAG_FORCE;
  void* const closing = api_.ucp_ep_close_nbx(endpoint_, &how);
  if (!UCS_PTR_IS_PTR(closing)) {
    return;
  }
  const auto deadline = std::chrono::steady_clock::now() + close_patience;
  while (api_.ucp_request_check_status(closing) == UCS_INPROGRESS &&
         std::chrono::steady_clock::now() < deadline) {
    if (api_.ucp_worker_progress(worker_) == 0) {
      std::this_thread::sleep_for(1ms);
    }
  }
  api_.ucp_request_free(closing);
}

result<std::string> worker::address() const {
  ucp_address_t* packed = nullptr;
  std::size_t size = 0;
  if (const auto status = api_.ucp_worker_get_address(worker_, &packed, &size); status != UCS_OK) {
    return fail(errc::unsupported,
                fmt::format("UCX has no address: {}", api_.ucs_status_string(status)));
  }
  auto sealed = os::seal(address_format, {reinterpret_cast<const std::byte*>(packed), size});
  api_.ucp_worker_release_address(worker_, packed);
  return sealed;
}

void worker::connect(const std::string& peer_address) {
  const auto packed = os::unseal(address_format, peer_address);
  if (!packed) {
    failure_ = {errc::protocol, "the peer's UCX address is damaged, or of a later format"};
    return;
  }
  ucp_ep_params_t wanted{};
  wanted.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
  wanted.address = reinterpret_cast<const ucp_address_t*>(packed->data());
  wanted.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  wanted.err_handler.arg = this;
  wanted.err_handler.cb = [](void* self, ucp_ep_h, ucs_status_t status) {
    static_cast<worker*>(self)->check(status, "reach the peer");
  };
  check(api_.ucp_ep_create(worker_, &wanted, &endpoint_), "connect");
}

void worker::send(shared_bytes payload) {
  const auto data = payload.span();
  start(sends_, std::move(payload), [&](const ucp_request_param_t& how) {
    return api_.ucp_tag_send_nbx(endpoint_, data.data(), data.size(), 0, &how);
  });
}

/// A message that a probe removes from UCX's queue must be received, or its memory is lost.
void worker::receive_next(std::size_t size_bytes) {
  const auto storage = messages::allocate_chunk(size_bytes);
  start(receives_, {storage, {storage.get(), size_bytes}}, [&](const ucp_request_param_t& how) {
    ucp_tag_recv_info_t offered{};
    auto* const message = api_.ucp_tag_probe_nb(worker_, 0, 0, 1, &offered);
    return api_.ucp_tag_msg_recv_nbx(worker_, storage.get(), size_bytes, message, &how);
  });
}

/// The memory is registered here, since without its hooks UCX has no cache of registrations. Some
/// releases before 1.22 then crash when a transfer fails whose memory they registered themselves.
template <class Begin>
void worker::start(std::deque<transfer>& transfers, shared_bytes data, Begin begin) {
  ucp_mem_map_params_t region{};
  region.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  region.address = const_cast<std::byte*>(data.span().data());
  region.length = data.size();
  region.memory_type = UCS_MEMORY_TYPE_HOST;
  ucp_request_param_t how{};
  how.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  how.memory_type = UCS_MEMORY_TYPE_HOST;
  if (!check(api_.ucp_mem_map(context_, &region, &how.memh), "register memory")) {
    return;
  }
  transfers.push_back({nullptr, how.memh, std::move(data)});
  if (void* const started = begin(how); UCS_PTR_IS_ERR(started)) {
    check(UCS_PTR_RAW_STATUS(started), "start a transfer");
  } else {
    transfers.back().request = started;
  }
}

bool worker::progress(const std::function<result<void>(std::size_t)>& admit,
                      std::vector<shared_bytes>& arrived) {
  bool worked = find_work();
  // Fetching a payload before `connect` would have UCX make an endpoint that has no error handler.
  while (endpoint_ != nullptr && !failure_) {
    ucp_tag_recv_info_t offered{};
    if (api_.ucp_tag_probe_nb(worker_, 0, 0, 0, &offered) == nullptr) {
      break;
    }
    if (auto admitted = admit(offered.length)) {
      receive_next(offered.length);
    } else {
      failure_ = std::move(admitted.error());
    }
    worked = true;
  }
  while (take_finished(sends_)) {
    worked = true;
  }
  while (auto payload = take_finished(receives_)) {
    arrived.push_back(std::move(*payload));
    worked = true;
  }
  refusals_to_sleep_ = worked ? 0 : refusals_to_sleep_;
  return worked;
}

std::optional<shared_bytes> worker::take_finished(std::deque<transfer>& transfers) {
  if (transfers.empty() || failure_) {
    return std::nullopt;
  }
  if (void* const request = transfers.front().request) {
    const auto status = api_.ucp_request_check_status(request);
    if (status == UCS_INPROGRESS || !check(status, "finish a transfer")) {
      return std::nullopt;
    }
    api_.ucp_request_free(request);
  }
  api_.ucp_mem_unmap(context_, transfers.front().registration);
  auto data = std::move(transfers.front().data);
  transfers.pop_front();
  return data;
}

void worker::wait(int descriptor) {
  std::array<pollfd, 2> sources{{{descriptor, POLLIN, 0}, {events_, POLLIN, 0}}};
  const auto armed = api_.ucp_worker_arm(worker_);
  if (armed != UCS_ERR_BUSY) {
    refusals_to_sleep_ = 0;
    if (check(armed, "wait for events")) {
      ::poll(sources.data(), sources.size(), receives_.empty() ? -1 : 1);
    }
  } else if (++refusals_to_sleep_ < max_refusals_to_sleep) {
    std::this_thread::yield();
  } else {
    ::poll(sources.data(), 1, 1); // UCX stays "busy" for as long as a frozen peer's queue is full.
  }
}

bool worker::check(ucs_status_t status, const char* action) {
  if (status != UCS_OK && !failure_) {
    failure_ = {errc::node_lost,
                fmt::format("UCX cannot {}: {}", action, api_.ucs_status_string(status))};
  }
  return status == UCS_OK;
}

} // namespace gpubridge::net::ucx
