#include "client/session/cluster_state.hpp"
#include "client/streams/device_stages.hpp"

namespace gpubridge::detail {

namespace {

/// One is copied while the other runs.
constexpr std::size_t batches_a_device = 2;

/// Starts the next batch as each ends.
class batch_call : public std::enable_shared_from_this<batch_call> {
public:
  batch_call(const cluster& owner, std::shared_ptr<const client::device_stages> stages,
             shared_bytes items, std::size_t in_bytes, std::size_t out_bytes,
             const batch_options& options)
      : balancer_(client::job_balancer::open(owner, options.devices)), stages_(std::move(stages)),
        items_(std::move(items)), in_bytes_(in_bytes), out_bytes_(out_bytes),
        count_(items_.size() / in_bytes),
        // Even a few items go to all devices.
        each_(std::min(options.items, (count_ / balancer_->device_count()) + 1)),
        is_repeatable_(options.is_repeatable), results_(count_ * out_bytes), missing_(count_) {}

  future<bytes> start(std::chrono::milliseconds timeout) {
    if (count_ == 0) {
      done_(bytes());
    }
    for (auto slots = batches_a_device * balancer_->device_count(); slots > 0; --slots) {
      start_next();
    }
    return done_.get_future(timeout);
  }

private:
  void start_next() {
    const auto first = started_.fetch_add(each_);
    if (first >= count_) {
      return;
    }
    const auto count = std::min(each_, count_ - first);
    done_.await(balancer_->submit(stages_->job_for(
                    items_.slice(first * in_bytes_, count * in_bytes_), is_repeatable_)),
                std::bind_front(&batch_call::on_ended, shared_from_this(), first, count));
  }

  void on_ended(std::size_t first, std::size_t count, result<bytes> outcome) {
    if (!outcome) {
      started_ = count_;
      done_(std::move(outcome));
      return;
    }
    std::copy_n(outcome->data(), outcome->size(), &results_[first * out_bytes_]);
    if (missing_.fetch_sub(count) == count) {
      done_(std::move(results_));
    }
    start_next();
  }

  const std::shared_ptr<client::job_balancer> balancer_;
  const std::shared_ptr<const client::device_stages> stages_;
  const shared_bytes items_;
  const std::size_t in_bytes_;
  const std::size_t out_bytes_;
  const std::size_t count_;
  const std::size_t each_;
  const bool is_repeatable_;
  const client::relay<bytes> done_;
  bytes results_;
  std::atomic<std::size_t> started_ = 0;
  std::atomic<std::size_t> missing_;
};

} // namespace

future<bytes> run_batch(const cluster& nodes, kernel_stage work, shared_bytes items,
                        const batch_options& options) {
  const auto in_bytes = work.in.size_bytes;
  const auto out_bytes = work.out.size_bytes;
  const auto stages = std::make_shared<client::device_stages>();
  const auto sound = options.items == 0
                         ? fail(errc::invalid_argument, "a batch has at least one item")
                         : stages->add(std::move(work));
  if (!sound) {
    return future<bytes>(fail(sound.error()));
  }
  const auto call =
      std::make_shared<batch_call>(nodes, stages, std::move(items), in_bytes, out_bytes, options);
  return client::handle_access::anchored(
      call->start(client::handle_access::state(nodes)->timeout()),
      client::handle_access::anchor(nodes));
}

} // namespace gpubridge::detail
