#include "gpu/cpu/cpu_device.hpp"

#include <algorithm>

#include "gpu/cpu/processor.hpp"
#include "gpu/cpu/runtime/command_stream.hpp"
#include "gpu/cpu/runtime/loaded_object.hpp"
#include "gpu/cpu/runtime/machine.hpp"
#include "os/allotment.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// Streams that have work beyond this many wait for another to run out of it.
constexpr std::size_t max_leaders = 256;
constexpr const char* thread_name = "gpubridge-cpu";

/// The limits of a launch are those of a recent GPU, so that what runs here runs there.
device_info describe(const device_options& options, std::uint64_t memory_bytes) {
  const auto model = processor_model();
  return {.name = "cpu",
          .model = model.empty() ? "CPU" : model,
          .node = {},
          .target = host_target(),
          .memory_bytes = memory_bytes,
          .compute_units = options.threads > 0 ? options.threads : os::allotted_cores(),
          .max_threads_per_block = abi::max_threads_per_block,
          .max_shared_bytes = abi::max_shared_bytes,
          .max_block = {1024, 1024, 64},
          .max_grid = {0x7fff'ffff, 65'535, 65'535}};
}

error closing() {
  return {errc::cancelled, "the CPU device was closed", {}, outcome::unknown};
}

class stream_handle final : public stream {
public:
  explicit stream_handle(std::shared_ptr<command_stream> state) : state_(std::move(state)) {}

  void submit(std::vector<operation> batch, callback<void> done) override {
    state_->submit(std::move(batch), std::move(done));
  }

  void submit_promptly(std::vector<operation> batch, callback<void> done) override {
    state_->submit_promptly(std::move(batch), std::move(done));
  }

  void cancel(error cause) override { state_->fail_with(std::move(cause)); }

  void on_output(const text_handler& handler) override { state_->on_output(handler); }

  void set_client(std::uint64_t client) override { state_->set_client(client); }

private:
  std::shared_ptr<command_stream> state_;
};

class cpu_device final : public device {
public:
  cpu_device(device_info info, std::shared_ptr<arena> memory)
      : info_(std::move(info)), memory_(std::move(memory)),
        helpers_(info_.compute_units - 1, thread_name) {}

  ~cpu_device() override {
    for (const auto& open : close()) {
      if (const auto state = open.lock()) {
        state->fail_with(closing());
      }
    }
    leaders_.finish();
  }

  const device_info& info() const override { return info_; }

  memory_usage usage() const override { return {.free_bytes = memory_->free_bytes()}; }

  void allocate_for(memory_owner owner, std::uint64_t size_bytes,
                    callback<std::shared_ptr<memory>> done) override {
    done(memory_->allocate(owner, size_bytes));
  }

  std::uint64_t footprint_bytes(memory_owner owner, std::uint64_t size_bytes) const override {
    return arena::footprint_bytes(owner, size_bytes);
  }

  void forget(std::uint64_t client) override {
    heaps_.forget(client);
    memory_->forget(client);
  }

  void load(std::shared_ptr<const compiled_code> code,
            callback<std::shared_ptr<loaded_code>> done) override {
    link(*code, done, [this, code] { return loaded_object::load(*code, *memory_); });
  }

  void load_deferred(const std::shared_ptr<loaded_code>& program,
                     const std::shared_ptr<const compiled_code>& kernel,
                     const callback<std::shared_ptr<loaded_code>>& done) override {
    link(*kernel, done,
         [program, kernel] { return loaded_object::load_deferred(*program, *kernel); });
  }

  std::unique_ptr<stream> open_stream() override {
    auto state = std::make_shared<command_stream>(
        stream_context{*memory_, heaps_, leaders_, helpers_, info_.compute_units, stopping_});
    const std::lock_guard lock(mutex_);
    if (closed_) {
      state->fail_with(closing());
    }
    if (streams_.size() == streams_.capacity()) {
      std::erase_if(streams_, [](const auto& open) { return open.expired(); });
      streams_.reserve(2 * streams_.size());
    }
    streams_.push_back(state);
    return std::make_unique<stream_handle>(std::move(state));
  }

private:
  template <class Load>
  void link(const compiled_code& code, const callback<std::shared_ptr<loaded_code>>& done,
            const Load& work) {
    // Another processor's instructions would crash the process. Without features, it is this one's.
    if (!code.target.is_cpu() || (code.target != info_.target && !code.target.features.empty())) {
      done(fail(errc::unsupported, code.name + " was built for another processor than this one"));
    } else if (const auto posted = leaders_.post([work, done] { done(work()); }); !posted) {
      done(fail(posted.error()));
    }
  }

  std::vector<std::weak_ptr<command_stream>> close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    return std::exchange(streams_, {});
  }

  const device_info info_;
  const std::shared_ptr<arena> memory_;
  heap_table heaps_;
  std::atomic<std::uint32_t> stopping_ = 0;
  thread_pool helpers_;
  thread_pool leaders_{max_leaders, thread_name};

  std::mutex mutex_;
  std::vector<std::weak_ptr<command_stream>> streams_;
  bool closed_ = false;
};

} // namespace

result<std::unique_ptr<device>> open_device(const device_options& options) {
  auto memory =
      arena::create(options.memory_bytes, options.system_root, options.has_fixed_addresses);
  if (!memory) {
    return fail(memory.error());
  }
  auto info = describe(options, (*memory)->limit_bytes());
  return std::make_unique<cpu_device>(std::move(info), std::move(*memory));
}

} // namespace gpubridge::gpu::cpu
