#include "actors/grains/factory_memo.hpp"

#include <gpubridge/grain_context.hpp>

#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

/// For an object that is only looked at, and so must reach nothing.
class inert_context final : public grain_context {
public:
  explicit inert_context(const std::string& key) : key_(key) {}

  const std::string& key() const override { return key_; }
  std::uint64_t epoch() const override { return 0; }
  bool was_rolled_back() const override { return false; }
  const gpubridge::cluster& cluster() const override { refuse(); }
  gpubridge::queue queue() override { refuse(); }
  void keep(const std::string& /*name*/, const any_buffer& /*memory*/) override {}
  void forget(const std::string& /*name*/) override {}
  task<void> save() override { refuse(); }
  task<void> erase() override { refuse(); }
  void deactivate() override {}
  void cancel_timer(const std::string& /*timer*/) override {}
  std::chrono::system_clock::time_point now() const override { return os::wall_time(); }
  void cancel_reminder(const std::string& /*reminder*/) override {}
  std::vector<reminder_info> reminders() const override { return {}; }
  void cancel_task(const std::string& /*name*/) override {}
  bool has_task(const std::string& /*name*/) const override { return false; }
  future<void> unsubscribe(const std::string& /*topic*/) override { refuse(); }

private:
  [[noreturn]] static void refuse() {
    throw bad_result({errc::unsupported, "this object is only made to be compared"});
  }

  any_kernel shared_kernel(const source& /*code*/, const std::string& /*entry*/) override {
    refuse();
  }
  std::optional<any_buffer> kept(const std::string& /*name*/, dtype /*type*/,
                                 std::size_t /*element_bytes*/,
                                 std::size_t /*count*/) const override {
    refuse();
  }
  future<versioned<any_buffer>> shared_copy(const std::string& /*name*/, std::uint64_t /*at_least*/,
                                            dtype /*type*/,
                                            std::size_t /*element_bytes*/) override {
    refuse();
  }
  void note_missing(const std::string& /*name*/, const any_buffer& /*empty*/) const override {}
  void set_timer(const std::string& /*timer*/, std::chrono::milliseconds /*delay*/,
                 bool /*repeats*/, step /*action*/) override {}
  void set_reminder(const std::string& /*reminder*/, reminder_schedule /*when*/,
                    const std::string& /*method*/, bytes /*arguments*/) override {}
  void start_task(const std::string& /*name*/, step /*action*/) override {}
  future<void> subscribe_method(const std::string& /*topic*/,
                                const std::string& /*method*/) override {
    refuse();
  }

  const std::string& key_;
};

bool makes_other_fields(const grain_type& type, const std::string& key, const digest& fields) {
  try {
    inert_context context(key);
    const auto second = type.behaviour.create(context);
    return digest_of(unwrap(type.behaviour.save_fields(second.get(), {}))) != fields;
  } catch (...) { // It needs its grain's context, so only later grains can tell.
    return false;
  }
}

} // namespace

void factory_memo::note(const grain_type& type, const std::string& key, const digest& fields) {
  std::unique_lock lock(mutex_);
  const bool is_first = !first_;
  const bool differs = (is_first ? first_.emplace(fields) : *first_) != fields;
  lock.unlock();
  if (differs || (is_first && makes_other_fields(type, key, fields))) {
    varies_ = true;
  }
}

} // namespace gpubridge::actors
