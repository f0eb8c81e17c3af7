#include <algorithm>
#include <deque>

#include "cluster/store/tables.hpp"
#include "cluster/store/transaction_batcher.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using messages::store_view;
using messages::transaction;

/// Answers only when it is told to. No lease is alive.
struct stepped_store final : net::store {
  void run(transaction wanted, handler<store_view> done) override {
    ++received;
    CHECK(wanted.conditions.size() <= 128);
    CHECK(wanted.changes.size() + wanted.reads.size() <= 128);
    waiting.emplace_back(std::move(wanted), std::move(done));
  }
  void lease(messages::lease_request /*wanted*/,
             handler<messages::lease_status> /*done*/) override {}
  void watch(messages::watch_request /*wanted*/, handler<store_view> /*done*/) override {}

  void answer_all() {
    while (!waiting.empty()) {
      const auto [wanted, done] = std::move(waiting.front());
      waiting.pop_front();
      if (is_down) {
        done(fail(errc::unavailable, "it is down", outcome::unknown));
      } else if (std::ranges::any_of(wanted.changes, &messages::store_change::lease)) {
        done(net::lease_has_ended());
      } else {
        done(tables->run(wanted, 0));
      }
    }
  }

  std::unique_ptr<net::store_tables> tables = must(net::store_tables::open({}));
  std::deque<std::pair<transaction, handler<store_view>>> waiting;
  std::size_t received = 0;
  bool is_down = false;
};

struct batched_store {
  /// Creates the keys from 0 on, each with its name, and each on the condition that it is absent.
  void create(std::size_t count, const std::function<void(std::size_t, transaction&)>& change) {
    answers.assign(count, fail(errc::internal, "no answer"));
    for (std::size_t index = 0; index < count; ++index) {
      const auto key = std::to_string(index);
      transaction wanted{{{key, 0}}, {{key, key}}, {key}};
      change(index, wanted);
      batches.run(key, std::move(wanted), 0,
                  [this, index](result<store_view> seen) { answers[index] = std::move(seen); });
    }
    store.answer_all();
  }

  void check_all_but(std::size_t odd_one) const {
    for (std::size_t index = 0; index < answers.size(); ++index) {
      if (index != odd_one) {
        const auto seen = must(answers[index]);
        CHECK(seen.applied);
        REQUIRE(seen.entries.size() == 1);
        CHECK(seen.entries.front().value == std::to_string(index));
      }
    }
  }

  stepped_store store;
  net::transaction_batcher batches{store};
  std::vector<result<store_view>> answers;
};

TEST_CASE_FIXTURE(batched_store,
                  "transactions that gather share few, and each gets its own answer") {
  store.tables->run({.changes = {{"500", "taken"}}}, 0);
  SUBCASE("the refused one reads why") {
    create(1000, [](std::size_t, transaction&) {});
    CHECK(must(answers[500]).entries.front().value == "taken");
    CHECK(store.received < 30);
  }
  SUBCASE("it does not") {
    create(1000, [](std::size_t index, transaction& wanted) {
      wanted.reads.resize(index == 500 ? 0 : 1);
    });
    CHECK(store.received < 100);
  }
  CHECK_FALSE(must(answers[500]).applied);
  check_all_but(500);
}

TEST_CASE_FIXTURE(batched_store,
                  "a lease that has ended fails only the transactions that name it") {
  create(100, [](std::size_t index, transaction& wanted) {
    wanted.changes.front().lease = index == 50 ? 7 : 0;
  });
  check_error(answers[50], errc::superseded);
  check_all_but(50);
}

TEST_CASE_FIXTURE(batched_store,
                  "a store that is down fails those that have not left, as not run") {
  store.is_down = true;
  create(1000, [](std::size_t, transaction&) {});
  const auto in_doubt = std::ranges::count_if(answers, [](const result<store_view>& answer) {
    check_error(answer, errc::unavailable, "it is down");
    return answer.error().work == outcome::unknown;
  });
  CHECK(in_doubt == 8);
  CHECK(store.received == 8);
}

} // namespace
} // namespace gpubridge::test
