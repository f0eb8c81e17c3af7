#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <variant>

#include <gpubridge/limits.hpp>

#include "actors/compile/code_source.hpp"
#include "actors/device/event_table.hpp"
#include "actors/device/eviction_hook.hpp"
#include "actors/device/memory_account.hpp"
#include "actors/device/share_table.hpp"
#include "actors/device/variable_targets.hpp"
#include "actors/transfer/exchange_table.hpp"
#include "actors/transfer/file_agent.hpp"
#include "gpu/compiler/cache/lru_cache.hpp"
#include "gpu/device.hpp"
#include "messages/commands.hpp"
#include "messages/observation.hpp"
#include "messages/protocol.hpp"

namespace gpubridge::actors {

class function_table;
class trace_collector;

/// What all the clients of a device share.
struct device_context {
  std::unique_ptr<gpu::device> device;
  /// "cpu at HOST:PORT", the origin of this device's errors.
  std::string name;
  code_source get_code;
  eviction_hook make_room;
  node_limits limits;
  /// By the code's id. Code that uses variables is not shared, and so is not here.
  gpu::compiler::lru_cache<std::shared_ptr<gpu::loaded_code>> loaded;
  share_table shares;
  trace_collector& traces;
  net::actor_ref<file_agent> files;
  exchange_table exchanges;
  std::shared_ptr<const function_table> functions;
  event_table events{};
  /// The numbers of the sessions that have something to move on.
  os::ring<std::uint64_t> woken_sessions{};
  /// The `gpu::wait_operation`s that the back end has.
  std::size_t waits_on_device = 0;
  /// Only the counts that grow.
  messages::device_statistics counted{};
  /// Only the node's own grains may open queues.
  bool is_draining = false;
};

/// All the grains of a node are one client of its devices.
enum class client_kind : std::uint8_t { grains, other };

/// Something of one client's that may have to wait for a record. With thousands of them, looking at
/// each whenever any record changes would take all the time.
struct waiter_id {
  enum class kind : std::uint8_t { queue, other };

  kind is = kind::queue;
  std::uint64_t number = 0;

  friend auto operator<=>(const waiter_id&, const waiter_id&) = default;
};

struct program_record {
  program_record() = default;
  program_record(const program_record&) = delete;
  program_record& operator=(const program_record&) = delete;
  ~program_record() {
    cancel_compile();
    if (report) {
      report(messages::done{});
    }
  }

  shared_job job;
  /// Answers `define_program::report_to`, once.
  std::function<void(messages::reply_body)> report;
  /// Also while it waits for the client's second job.
  bool compiling = false;
  canceller cancel_compile = [] {};
  eventually<compilation> built;
  /// A failed compile that may succeed next time, and those who waited for it and have yet to hear.
  /// Anyone else tries again.
  error mishap{};
  std::set<waiter_id> untold;
  bool loading = false;
  std::optional<error> load_failure;
  /// Finds code that the device's cache has no room for, while something still uses it.
  std::weak_ptr<gpu::loaded_code> loaded;
  std::shared_ptr<gpu::loaded_code> pinned;
  /// Where the code is shared, this holds the variables that only the host uses.
  std::shared_ptr<program_record> private_copy;
  bool is_private = false;
  /// Into `device_context::loaded`, once it is built.
  std::string shared_key;
  /// By symbol, those of `compiled_code::deferred` that have been needed.
  std::map<std::string, std::shared_ptr<program_record>> deferred;
  /// Any of its kernels may reach these.
  variable_targets targets;
  std::set<waiter_id> waiters;
};

struct kernel_record {
  std::shared_ptr<program_record> program;
  messages::define_kernel definition;
  std::optional<std::size_t> index{};
  /// Its code, where its program's binary leaves it out.
  std::shared_ptr<program_record> deferred{};
};

struct buffer_record {
  std::uint64_t size_bytes = 0;
  /// For a variable, its program, its name and the type that the client takes it for.
  std::shared_ptr<program_record> program{};
  std::string variable{};
  messages::launch_argument view{};
  /// It gets no memory of its own, as that comes from another client or has been refused for good.
  bool is_never_allocated = false;
  bool requested = false;
  /// As in `messages::allocate`.
  bool is_overwritten = false;
  eventually<std::shared_ptr<gpu::memory>> memory{};
  std::set<waiter_id> waiters{};
  /// For a table, the buffers that it leads to, sorted, and through how many tables at most.
  std::vector<std::shared_ptr<buffer_record>> held{};
  unsigned table_depth = 0;
};

/// A queue's step with the records that it names, which it keeps alive.
struct bound_step {
  messages::queue_step step;
  std::shared_ptr<kernel_record> kernel{};
  /// In the order in which the step names them, and then those that it reaches through tables.
  std::vector<std::shared_ptr<buffer_record>> buffers{};
  /// Set by `prepare` where the step's outcome matters to a record.
  std::function<void(const result<void>&)> on_end{};
};

/// Launches, copies and fills that follow each other in a list, and reach the back end as one.
struct list_run {
  /// Indices into the list's steps.
  std::size_t first = 0;
  std::size_t end = 0;
  /// From here on the steps have yet to be looked at.
  std::size_t next_unprepared = first;
  /// What they come to. Those that vary are null, and those with nothing to do are left out.
  std::shared_ptr<std::vector<std::shared_ptr<const gpu::list_step>>> prepared =
      std::make_shared<std::vector<std::shared_ptr<const gpu::list_step>>>();
  /// The indices of those that vary, in order.
  std::vector<std::size_t> varying{};
  std::uint64_t launches = 0;
  std::shared_ptr<gpu::list_identity> identity = std::make_shared<gpu::list_identity>();
};

struct list_record {
  std::vector<std::pair<bound_step, std::vector<messages::slot_use>>> steps;
  /// In order.
  std::vector<list_run> runs;
};

struct loop_record {
  /// The one that is being given to the device, from 0.
  std::uint64_t round = 0;
  /// As `round_count`.
  std::uint64_t completed = 0;
};

struct loaded_kernel {
  std::shared_ptr<gpu::loaded_code> code;
  std::size_t index = 0;
  const kernel_info* info = nullptr;
};

/// One client's buffers, programs, kernels and command lists on one device.
///
/// A buffer is allocated, and code is loaded, when it is first resolved. So a loop that makes and
/// drops a buffer in each round takes memory in the order of its queue, however far ahead of the
/// device the client runs, and evicted code comes back unnoticed.
class resource_table {
public:
  resource_table(device_context& context, resumer resume, client_kind kind)
      : context_(context), resume_(std::move(resume)), kind_(kind),
        account_(*context.device, context.limits.client_memory_bytes, kind == client_kind::grains) {
  }

  void define(const messages::allocate& command);
  void define(const messages::define_program& command,
              std::function<void(messages::reply_body)> report);
  void define(const messages::revise_program& command);
  void define(messages::define_kernel command);
  void define(messages::define_variable command);
  void define(messages::define_list command);
  void define(const messages::adopt_share& command);
  void define(const messages::borrow_memory& command);
  std::shared_ptr<loop_record> define_loop(messages::resource_id id);
  void release(messages::resource_id id) { records_.erase(id); }

  memory_statistics statistics() const { return account_.statistics(); }
  std::uint64_t client() const { return account_.client(); }

  /// Null where the id is not one of this client's records of that kind.
  template <class Record>
  std::shared_ptr<Record> find(messages::resource_id id) const {
    const auto entry = records_.find(id);
    if constexpr (std::is_same_v<Record, buffer_record>) {
      if (entry == records_.end() && id >= refused_.first && id <= refused_.last) {
        return refused_.record;
      }
    }
    const auto* record =
        entry == records_.end() ? nullptr : std::get_if<std::shared_ptr<Record>>(&entry->second);
    return record != nullptr ? *record : nullptr;
  }

  void wake(waiter_id waiter) { woken_.insert(waiter); }
  /// Queues first. Until the next call, it is the one on whose behalf records are resolved.
  std::optional<waiter_id> next_woken();

  // These start what is missing, and wake the asker when there is news. A null record is an error.
  eventually<std::shared_ptr<gpu::memory>> resolve(const std::shared_ptr<buffer_record>& buffer);
  eventually<std::shared_ptr<gpu::loaded_code>>
  resolve(const std::shared_ptr<program_record>& program) {
    return resolve(program, nullptr);
  }
  /// With its deferred kernels. `loaded_count` starts at zero, and the caller keeps it between
  /// calls.
  eventually<std::shared_ptr<gpu::loaded_code>>
  resolve_whole(const std::shared_ptr<program_record>& program, std::size_t& loaded_count);
  eventually<loaded_kernel> resolve(const std::shared_ptr<kernel_record>& kernel);

private:
  /// Buffers beyond what could ever get memory have no record each, but share one that has failed.
  struct refused_buffers {
    messages::resource_id first = UINT64_MAX;
    messages::resource_id last = 0;
    std::shared_ptr<buffer_record> record;
  };

  void refuse(messages::resource_id buffer);
  /// Defines a buffer whose memory is another's, and gives what hears of that.
  gpu::callback<std::shared_ptr<gpu::memory>> define_foreign(messages::resource_id id);
  result<void> hold(buffer_record& table, const std::vector<messages::resource_id>& targets) const;
  eventually<std::shared_ptr<gpu::memory>> resolve_variable(const buffer_record& buffer);
  void allocate(const std::shared_ptr<buffer_record>& buffer, unsigned attempt);
  bool could_eviction_help(std::uint64_t size_bytes) const;
  void compile(const std::shared_ptr<program_record>& program);
  /// Gives the record its job and starts it, if that is one for this device.
  void start(const std::shared_ptr<program_record>& program, shared_job job);
  /// The record of one of a built program's deferred kernels. A new one starts its compile.
  const std::shared_ptr<program_record>& record_for(program_record& program,
                                                    const deferred_kernel& kernel);
  /// `whole` is null, unless `program` is the record of one of its deferred kernels.
  eventually<std::shared_ptr<gpu::loaded_code>>
  resolve(const std::shared_ptr<program_record>& program,
          const std::shared_ptr<program_record>& whole);
  void load(const std::shared_ptr<program_record>& program,
            const std::shared_ptr<gpu::loaded_code>& whole);

  /// A callback for any thread that ends in `apply(record, outcome)` inside the grain, and wakes
  /// its waiters, if the record still exists.
  template <class Record, class Apply>
  auto updating(const std::shared_ptr<Record>& record, const Apply& apply);

  device_context& context_;
  resumer resume_;
  client_kind kind_;
  memory_account account_;
  std::set<waiter_id> woken_;
  waiter_id asker_;
  refused_buffers refused_;
  /// Those that wait for `revise_program`. Queued steps keep one that the client has released.
  std::unordered_map<messages::resource_id, std::weak_ptr<program_record>> revisable_;
  std::unordered_map<messages::resource_id,
                     std::variant<std::shared_ptr<buffer_record>, std::shared_ptr<program_record>,
                                  std::shared_ptr<kernel_record>, std::shared_ptr<list_record>,
                                  std::shared_ptr<loop_record>>>
      records_;
};

} // namespace gpubridge::actors
