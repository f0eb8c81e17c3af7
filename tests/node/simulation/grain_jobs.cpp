#include "tests/node/simulation/grain_jobs.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <gpubridge/grain.hpp>

namespace {

namespace gb = gpubridge;
using count_type = std::int64_t;

/// The buffer of one key in three is saved in a file.
gb::buffer<count_type> cells_of(gb::grain_context& self) {
  return self.buffer<count_type>("cells", self.key().back() % 3 == 0 ? 3000 : 2);
}

gb::task<count_type> last_cell(gb::grain_context& self) {
  co_return gb::unwrap(co_await self.queue().download(cells_of(self))).back();
}

struct journal {
  gb::task<void> on_activate(gb::grain_context& self) const {
    const auto cell = gb::unwrap(co_await last_cell(self));
    history->push_back({"activate", self.key(), self.epoch(), count, cell});
  }

  gb::task<void> append(gb::grain_context& self, count_type caller, count_type number, bool saves) {
    history->push_back({"start", self.key(), self.epoch(), caller, number});
    self.queue().fill(cells_of(self), ++count);
    if (saves) {
      gb::unwrap(co_await self.save());
      history->push_back({"saved", self.key(), self.epoch(), count});
    }
  }

  std::vector<gb::test::history_line>* history = nullptr;
  count_type count = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(journal, count)
GPUBRIDGE_GRAIN(journal, "journal", append);

struct counter {
  gb::task<void> on_activate(gb::grain_context& self) const {
    const auto cell = gb::unwrap(co_await last_cell(self));
    gb::test::expect(cell == total, "fields and buffers are of one save");
  }

  count_type add(gb::grain_context& self) {
    self.queue().fill(cells_of(self), ++total);
    return total;
  }

  gb::task<count_type> add_and_save(gb::grain_context& self) {
    add(self);
    gb::unwrap(co_await self.save());
    co_return total;
  }

  count_type add_and_leave(gb::grain_context& self) {
    self.deactivate();
    return add(self);
  }

  count_type read_and_leave(gb::grain_context& self) const {
    self.deactivate();
    return total;
  }

  void throw_up() const { throw std::runtime_error("as asked"); }

  count_type total = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(counter, total)
GPUBRIDGE_GRAIN(counter, "counter", add, add_and_save, add_and_leave, read_and_leave, throw_up);

/// Makes a counter's caller a grain.
struct relay {
  gb::future<count_type> add(gb::grain_context& self) const {
    return self.cluster().grain<counter>(self.key()).call<&counter::add_and_save>();
  }
};
GPUBRIDGE_GRAIN(relay, "relay", add);

} // namespace

namespace gpubridge::test {

namespace {

using namespace std::chrono_literals;

constexpr int journals = 6;
constexpr int journal_callers = 3;
constexpr int counters_of_a_caller = 3;

const char* event_for(const result<void>& answer) {
  if (answer) {
    return "answered";
  }
  if (answer.error().code == errc::timed_out) {
    return "hung";
  }
  return answer.error().work == outcome::not_run ? "refused" : "lost";
}

cluster& connect_anywhere(const grain_setting& setting) {
  return setting.clients.emplace_back(setting.lab.connect(setting.lab.random(setting.lab.size())));
}

/// Its calls overlap each other, and some of them a fault. A newcomer is a new client in each
/// round, so it has no ticket, and takes a grain over from a node that others still call.
repeated_job journal_caller(const grain_setting& setting, int index, bool is_newcomer) {
  auto attempt = [&lab = setting.lab, &history = setting.history, is_newcomer, caller = index,
                  client = connect_anywhere(setting), number = count_type{}]() mutable {
    if (is_newcomer) {
      client = lab.connect(lab.random(lab.size()));
      caller += journal_callers;
    }
    std::vector<std::pair<history_line, future<void>>> calls;
    for (auto left = 1 + lab.random(12); left != 0; --left) {
      const history_line made{{}, std::to_string(lab.random(journals)), 0, caller, ++number};
      calls.emplace_back(made, client.grain<journal>(made.key).call<&journal::append>(
                                   made.first, made.second, lab.random(4) == 0));
      lab.advance(lab.random(4) == 0 ? 1us * (1 << lab.random(18)) : 0us);
    }
    result<void> all;
    for (auto& [line, pending] : calls) {
      const auto answer = pending.get();
      line.event = event_for(answer);
      history.push_back(line);
      all = all ? answer : all;
    }
    return all;
  };
  return {fmt::format("journals {}", index), std::move(attempt), is_newcomer ? 800ms : 400ms};
}

/// What the only caller of a counter knows of its total.
class counter_model {
public:
  counter_model(std::string name, bool saves_each_call, bool nothing_is_lost)
      : name_(std::move(name)), saves_each_call_(saves_each_call),
        nothing_is_lost_(nothing_is_lost) {}

  void on_total(count_type total, bool is_saved) {
    const auto found = fmt::format("{} has {}, after {} with {} saved and at most {}", name_,
                                   total - 1, least_, saved_, most_);
    expect(total > saved_, "an acknowledged save is never lost: " + found);
    expect(total > least_, "nothing is undone in silence: " + found);
    expect(total <= most_ + 1, "a call runs at most once: " + found);
    least_ = most_ = total;
    saved_ = is_saved || saves_each_call_ ? total : saved_;
  }

  /// Through a grain, a call that ended in doubt may still run after the next activation's calls.
  void on_relayed_total(count_type total) {
    const auto most = most_ + 1;
    on_total(total, true);
    most_ = most;
  }

  void on_flushed(count_type count) {
    least_ += count;
    most_ += count;
  }

  /// `may_have_run` counts the calls that did, if the error does not say otherwise.
  void on_failure(const error& cause, count_type may_have_run, bool is_flush = false) {
    const bool is_certain = cause.work == outcome::not_run && cause.code != errc::rolled_back;
    expect(is_certain || !nothing_is_lost_, "a clean stop loses nothing: " + to_string(cause));
    most_ += is_flush || cause.work == outcome::unknown ? may_have_run : 0;
    if (cause.code == errc::rolled_back) {
      least_ = saved_;
    }
  }

private:
  const std::string name_;
  const bool saves_each_call_;
  const bool nothing_is_lost_;
  count_type saved_ = 0;
  count_type least_ = 0;
  count_type most_ = 0;
};

result<void> count_once(testing::cluster& lab, const grain_ref<counter>& grain,
                        counter_model& model) {
  const auto choice = lab.random(16);
  if (choice == 0) {
    auto thrown = grain.call<&counter::throw_up>().get();
    expect(!thrown, "a throw fails its call");
    if (thrown.error().code == errc::threw) {
      return {};
    }
    model.on_failure(thrown.error(), 0);
    return thrown;
  }
  if (choice < 4) {
    const auto count = static_cast<count_type>(1 + lab.random(20));
    for (auto left = count; left != 0; --left) {
      grain.send<&counter::add>();
    }
    auto flushed = grain.flush().get();
    flushed ? model.on_flushed(count) : model.on_failure(flushed.error(), count, true);
    return flushed;
  }
  const auto total = (choice < 6   ? grain.call<&counter::add_and_save>()
                      : choice < 7 ? grain.call<&counter::add_and_leave>()
                                   : grain.call<&counter::add>())
                         .get();
  total ? model.on_total(*total, choice < 6) : model.on_failure(total.error(), 1);
  return total.map([](count_type) {});
}

repeated_job counter_caller(const grain_setting& setting, const std::string& type) {
  const auto& client = connect_anywhere(setting);
  std::vector<std::pair<grain_ref<counter>, counter_model>> counters;
  counters.reserve(counters_of_a_caller);
  for (int key = 0; key < counters_of_a_caller; ++key) {
    counters.emplace_back(grain_ref<counter>(client.grain(type, std::to_string(key))),
                          counter_model(fmt::format("{}/{}", type, key), type == "every_call",
                                        setting.nothing_is_lost));
  }
  auto attempt = [&lab = setting.lab, counters = std::move(counters)]() mutable {
    auto& [grain, model] = counters[lab.random(counters.size())];
    return count_once(lab, grain, model);
  };
  return {type, std::move(attempt), 200ms};
}

repeated_job relayed_caller(const grain_setting& setting) {
  auto attempt = [grain = connect_anywhere(setting).grain<relay>("relayed 0"),
                  model =
                      counter_model("counter/relayed 0", true, setting.nothing_is_lost)]() mutable {
    const auto total = grain.call<&relay::add>().get();
    total ? model.on_relayed_total(*total) : model.on_failure(total.error(), 1);
    return total.map([](count_type) {});
  };
  return {"relay", std::move(attempt), 400ms};
}

} // namespace

std::vector<grain_type> simulated_grains(std::vector<history_line>& history) {
  std::vector types{host<journal>({}, [&history] { return journal{&history}; }), host<relay>(),
                    host<counter>()};
  types.emplace_back(host<counter>({.saving = saving::every_call})).name = "every_call";
  types.emplace_back(host<counter>({.saving = saving::on_request})).name = "on_request";
  return types;
}

bool keeps_stale_saves_out(testing::cluster& lab, std::size_t node) {
  const auto name = fmt::format("cut off {} ", lab.now().count());
  const auto call_all = [&]<auto Method>(std::size_t through) {
    const auto client = lab.connect(through);
    std::vector<future<count_type>> calls;
    calls.reserve(2 * lab.size());
    for (std::size_t key = 0; key < 2 * lab.size(); ++key) {
      calls.push_back(client.grain<counter>(name + std::to_string(key)).template call<Method>());
    }
    return when_all(std::move(calls)).get();
  };
  const auto other = (node + 1) % lab.size();
  const auto added = call_all.operator()<&counter::add>(node);
  if (!added) {
    return true;
  }
  // The checkpoint waits in the network, for longer than the lease and not so long as the link.
  lab.partition({node});
  lab.advance(3100ms);
  const auto taken_over = call_all.operator()<&counter::read_and_leave>(other);
  lab.heal();
  lab.advance(1s);
  const auto later = call_all.operator()<&counter::read_and_leave>(other);
  // Other faults may undo more.
  return !taken_over || !later ||
         std::ranges::equal(*later, *taken_over, std::ranges::less_equal());
}

std::vector<repeated_job> grain_jobs(const grain_setting& setting) {
  std::vector jobs{relayed_caller(setting)};
  for (int caller = 0; caller < journal_callers; ++caller) {
    jobs.push_back(journal_caller(setting, caller, caller == 0));
  }
  for (const auto* const type : {"counter", "every_call", "on_request"}) {
    jobs.push_back(counter_caller(setting, type));
  }
  return jobs;
}

} // namespace gpubridge::test
