#include "actors/transfer/nccl/nccl_exchange.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "actors/transfer/agreement.hpp"
#include "actors/transfer/nccl/nccl_calls.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

using gpu::libraries::nccl_call;
using gpu::libraries::nccl_communicator;
using gpu::libraries::nccl_user;

constexpr std::uint32_t agreement_series = 2;
constexpr std::size_t pattern_words = 256;
constexpr std::uint64_t pattern_bytes = pattern_words * sizeof(std::uint32_t);

/// What the step shares with its work on the stream. It reads it once that has succeeded.
struct shared_state {
  std::atomic<bool> should_stop = false;
  /// Why the step has failed, once `has_failed` is set.
  error failure{};
  std::atomic<bool> has_failed = false;
  result<std::string> unique_id{};
  result<void> opened{};
  std::vector<std::uint32_t> pattern = std::vector<std::uint32_t>(pattern_words);
  /// This one belongs to the grain.
  eventually<std::shared_ptr<gpu::memory>> scratch{};
};

class nccl_exchange final : public lasting_step {
public:
  nccl_exchange(const exchange_end& end, gpu::device& device, communicators& known)
      : end_(end), part_(*end.part), device_(device), known_(known),
        agreements_(end, agreement_series) {}

  ~nccl_exchange() override { shared_->should_stop = true; }

  eventually<void> advance() override {
    while (!end_.member.failure() && stage_ != nullptr && (this->*stage_)()) {
    }
    if (end_.member.failure()) {
      if (!shared_->has_failed) {
        shared_->failure = *end_.member.failure();
        shared_->has_failed = true;
      }
      return fail(*end_.member.failure());
    }
    if (stage_ != nullptr) {
      return std::nullopt;
    }
    if (ticket_) {
      known_.keep(part_.nccl_group, std::move(entry_));
      ticket_.reset();
    }
    return objection_.empty() ? result<void>() : fail(errc::unsupported, objection_);
  }

  std::optional<messages::trace_span> describe() const override { return end_.describe(); }

private:
  /// False while it must wait.
  using stage = bool (nccl_exchange::*)();

  bool go_to(stage next) {
    stage_ = next;
    work_.reset();
    return true;
  }

  /// Moves on once all agree, or declines.
  bool agree(const position& own, stage next) {
    auto agreed = agreements_.reach(own);
    if (agreed) {
      agreed_ = std::move(*agreed);
      objection_ = agreed_.objection;
    }
    return agreed && go_to(objection_.empty() ? next : nullptr);
  }

  /// Has `issue` put this stage's work on the stream, once. True when it has succeeded.
  bool run(const std::function<void()>& issue) {
    if (!work_) {
      issue();
      work_ = end_.queue.latest_batch();
    }
    return end_.queue.has_succeeded(*work_);
  }

  /// True once it has come or failed.
  bool get_scratch(std::uint64_t size_bytes) {
    if (!std::exchange(has_asked_for_scratch_, true)) {
      device_.allocate(std::max(size_bytes, pattern_bytes),
                       [resume = end_.queue.own_resumer(), state = shared_](const auto& made) {
                         resume([state, made] { state->scratch = made; });
                       });
    }
    return shared_->scratch.has_value();
  }

  std::string scratch_failure() const {
    return !shared_->scratch || *shared_->scratch ? "" : shared_->scratch->error().message;
  }

  bool is_swap_in_place() const {
    return part_.kind == messages::exchange_kind::all_to_all && end_.memory[0] == end_.memory[1] &&
           part_.ranges[0].offset == part_.ranges[1].offset;
  }

  bool arrive() {
    if (is_swap_in_place() && (!end_.queue.has_succeeded(end_.earlier_work) ||
                               !get_scratch(part_.ranges[0].size_bytes))) {
      return false;
    }
    return agree({std::max(nccl_objection(end_), scratch_failure())}, &nccl_exchange::line_up);
  }

  bool line_up() {
    ticket_.emplace(known_, end_.member.id(), end_.member.waker());
    own_ = {.place = ticket_->place(), .must_wait = !ticket_->is_first()};
    if (!own_.must_wait) {
      take_communicator();
    }
    return go_to(&nccl_exchange::find_place);
  }

  void take_communicator() {
    entry_ = known_.take(part_.nccl_group);
    own_.objection = entry_.objection;
    own_.communicator = entry_.generation;
    own_.not_communicator = ~entry_.generation;
  }

  /// One that is first in all its lines keeps its places, and goes at once.
  bool find_place() {
    if (!agree(own_, &nccl_exchange::choose)) {
      return false;
    }
    if (agreed_.must_wait || stage_ == nullptr) {
      if (!own_.must_wait) {
        known_.keep(part_.nccl_group, std::exchange(entry_, {}));
      }
      ticket_->move_to(agreed_.place);
      stage_ == nullptr ? ticket_.reset() : void(go_to(&nccl_exchange::await_turn));
    }
    return true;
  }

  bool await_turn() {
    if (ticket_->is_first()) {
      take_communicator();
    }
    return ticket_->is_first() && go_to(&nccl_exchange::compare);
  }

  bool compare() { return agree(own_, &nccl_exchange::choose); }

  bool choose() {
    const bool have_one =
        agreed_.communicator != 0 && agreed_.communicator == ~agreed_.not_communicator;
    entry_ = have_one ? std::move(entry_) : communicators::entry{};
    entry_.used_at = os::now();
    return go_to(have_one ? &nccl_exchange::communicate : &nccl_exchange::name_communicator);
  }

  bool name_communicator() {
    const auto make_id = [this] {
      end_.queue.issue(gpu::native_operation{
          [state = shared_, is_maker = part_.rank == 0](void*) {
            state->unique_id = is_maker ? nccl_user::new_id()
                                        : nccl_user::check().map([] { return std::string(); });
            return result<void>();
          },
          {}});
    };
    if (!get_scratch(pattern_bytes) || !run(make_id)) {
      return false;
    }
    const auto& id = shared_->unique_id;
    const bool has_moved = agree(
        {.objection = id ? scratch_failure() : id.error().message, .unique_id = id.value_or("")},
        &nccl_exchange::open);
    entry_.objection = objection_;
    return has_moved;
  }

  void issue_opening() {
    const auto room = **shared_->scratch;
    entry_.opened = std::make_shared<nccl_communicator>(known_.user());
    entry_.generation = std::hash<std::string>()(agreed_.unique_id) | 1U;
    std::vector<std::uint32_t> own(pattern_words);
    std::iota(own.begin(), own.end(), part_.rank);
    const nccl_call sum{nccl_call::verb::all_reduce, room->native_pointer(0),
                        room->native_pointer(0), pattern_words, dtype::u32};
    end_.queue.issue(gpu::write_operation{room, 0, shared_bytes(std::move(own))});
    end_.queue.issue(gpu::native_operation{
        [state = shared_, opened = entry_.opened, id = agreed_.unique_id, part = end_.part,
         sum](void* stream) {
          state->opened =
              opened->open(id, part->members, part->rank, stream, state->should_stop).and_then([&] {
                return opened->run({&sum, 1}, stream, state->should_stop);
              });
          return result<void>();
        },
        {room}});
    end_.queue.issue(
        gpu::read_operation{room, 0, std::as_writable_bytes(std::span(shared_->pattern)), shared_});
  }

  bool has_right_sums() const {
    const std::uint64_t members = part_.members;
    return std::ranges::all_of(shared_->pattern, [&, index = std::uint64_t{0}](auto sum) mutable {
      return sum == static_cast<std::uint32_t>(members * (members - 1) / 2 + members * index++);
    });
  }

  bool open() {
    if (!run([this] { issue_opening(); })) {
      shared_->should_stop = agreements_.is_warned();
      return false;
    }
    own_ = {};
    if (!shared_->opened) {
      // One that was only warned leaves it to the other to say why.
      own_.objection = shared_->should_stop ? "" : shared_->opened.error().message;
    } else if (!has_right_sums()) {
      own_.objection = "NCCL has summed a test pattern wrongly";
    }
    if (!own_.objection.empty()) {
      agreements_.warn();
    }
    return go_to(&nccl_exchange::compare_openings);
  }

  bool compare_openings() {
    if (!agree(own_, &nccl_exchange::communicate)) {
      return false;
    }
    if (!objection_.empty()) {
      entry_ = {.objection = objection_, .used_at = os::now()};
    }
    return true;
  }

  void issue_calls() {
    auto buffers = end_.memory;
    void* source = buffers.empty() ? nullptr : buffers[0]->native_pointer(part_.ranges[0].offset);
    if (is_swap_in_place() && part_.ranges[0].size_bytes != 0) {
      const auto& kept = buffers.emplace_back(**shared_->scratch);
      source = kept->native_pointer(0);
      end_.queue.issue(gpu::copy_operation{end_.memory[0], part_.ranges[0].offset, kept, 0,
                                           part_.ranges[0].size_bytes});
    }
    const auto work = [state = shared_, opened = entry_.opened,
                       calls = nccl_calls_of(end_, source)](void* stream) {
      auto outcome = opened->run(calls, stream, state->should_stop);
      // The queue reports the failure of its work before that of its step.
      return !outcome && state->has_failed ? fail(state->failure) : std::move(outcome);
    };
    end_.queue.issue(gpu::native_operation{work, std::move(buffers)});
  }

  bool communicate() {
    return run([this] { issue_calls(); }) && agree({}, nullptr);
  }

  const exchange_end& end_;
  const messages::exchange_part& part_;
  gpu::device& device_;
  communicators& known_;
  agreements agreements_;
  const std::shared_ptr<shared_state> shared_ = std::make_shared<shared_state>();
  stage stage_ = &nccl_exchange::arrive;
  std::optional<step_queue::batch_number> work_;
  bool has_asked_for_scratch_ = false;
  position own_;
  position agreed_;
  std::string objection_;
  std::optional<communicators::ticket> ticket_;
  /// While it is this step's turn.
  communicators::entry entry_;
};

} // namespace

std::unique_ptr<lasting_step> start_nccl_exchange(const exchange_end& end, gpu::device& device,
                                                  communicators& known) {
  return std::make_unique<nccl_exchange>(end, device, known);
}

} // namespace gpubridge::actors
