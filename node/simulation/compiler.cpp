#include "node/simulation/compiler.hpp"

#include <future>

#include "gpu/compiler/cache/cache_key.hpp"

namespace gpubridge::testing {

namespace {

using namespace std::chrono_literals;
using gpu::compiler::job_outcome;

class compiler final : public gpu::compiler::job_runner {
public:
  compiler(std::shared_ptr<process> owner, real_compiler& real)
      : owner_(std::move(owner)), real_(real) {}
  ~compiler() override { cancel(); }

  void start(std::shared_ptr<const messages::compile_job> job,
             std::function<void(job_outcome)> done) override {
    done_ = std::move(done);
    const auto span =
        std::chrono::ceil<std::chrono::milliseconds>(owner_->chance().spread(20ms, 4));
    timer_ = owner_->start_timer(
        span,
        [this, job = std::move(job)] {
          if (!owner_->is_dead()) {
            std::exchange(done_, nullptr)(real_.compile(job));
          }
        },
        false);
  }

  void cancel() override {
    if (done_) {
      owner_->cancel_timer(timer_);
      std::exchange(done_, nullptr)(
          tl::unexpected(messages::compile_failure{{errc::cancelled, "cancelled"}}));
    }
  }

private:
  const std::shared_ptr<process> owner_;
  real_compiler& real_;
  std::function<void(job_outcome)> done_;
  std::uint64_t timer_ = 0;
};

} // namespace

real_compiler::real_compiler(const node_limits& limits)
    : worker_(limits), files_(os::default_cache_dir(), limits.disk_cache_bytes),
      toolchain_(gpu::compiler::toolchain_version().value_or("")) {}

job_outcome real_compiler::compile(const std::shared_ptr<const messages::compile_job>& job) {
  const auto key = gpu::compiler::cache_key(*job, toolchain_);
  if (const auto found = known_.find(key); found != known_.end()) {
    return found->second;
  }
  // On a real thread, so that what the real cache holds changes nothing in the simulation.
  const auto find_or_build = [&]() -> job_outcome {
    if (auto stored = files_.find(key)) {
      return stored;
    }
    const auto built = std::make_shared<std::promise<job_outcome>>();
    worker_.start(job, [built](job_outcome outcome) { built->set_value(std::move(outcome)); });
    return built->get_future().get().map([&](const std::shared_ptr<const compiled_code>& fresh) {
      auto named = *fresh;
      named.id = key;
      files_.store(named);
      return fresh;
    });
  };
  return known_[key] = std::async(std::launch::async, find_or_build)
                           .get()
                           .map([&](const std::shared_ptr<const compiled_code>& code) {
                             auto timeless = std::make_shared<compiled_code>(*code);
                             timeless->id = key;
                             timeless->compiled_at = {};
                             timeless->compile_time = {};
                             return std::shared_ptr<const compiled_code>(std::move(timeless));
                           });
}

std::unique_ptr<gpu::compiler::job_runner> make_compiler(std::shared_ptr<process> owner,
                                                         real_compiler& real) {
  return std::make_unique<compiler>(std::move(owner), real);
}

} // namespace gpubridge::testing
