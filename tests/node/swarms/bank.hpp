#pragma once

#include <numeric>

#include <gpubridge/swarm.hpp>

#include "tests/support/check.hpp"

namespace gpubridge::test {

std::string_view bank_text();

struct payment {
  std::uint64_t to = 0;
  std::int64_t amount = 0;
};

using key_list = std::vector<std::uint64_t>;
using amounts = std::vector<std::int64_t>;

inline source bank_source(std::vector<std::string> defines = {}) {
  return {std::string(bank_text()), "bank.cu", language::cuda, {.defines = std::move(defines)}};
}

inline key_list keys_below(std::size_t end) {
  key_list keys(end);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

/// What `note` makes of the values from 0 to before `end`.
inline std::uint64_t history_of(std::uint32_t end, std::uint64_t history = 7) {
  for (std::uint32_t value = 0; value < end; ++value) {
    history = (history * 31) + value;
  }
  return history;
}

/// A sender to the swarm of bank.cu.
struct bank {
  explicit bank(const cluster& client, const swarm_options& options = {},
                std::vector<std::string> defines = {})
      : all(client.swarm("bank", bank_source(std::move(defines)), options)) {}
  explicit bank(swarm opened) : all(std::move(opened)) {}

  void flush() const { must(all.flush().get()); }
  std::int64_t balance_of(swarm_key key) const { return must(balance.ask(key).get()); }
  amounts balances_below(std::size_t end) const { return must(balance.ask(keys_below(end)).get()); }
  std::uint64_t actors() const { return must(all.info().get()).actors; }

  swarm all;
  swarm_handler<void(std::int64_t)> deposit = all.handler<void(std::int64_t)>("deposit");
  swarm_handler<void(payment)> pay = all.handler<void(payment)>("pay");
  swarm_handler<std::int64_t()> balance = all.handler<std::int64_t()>("balance");
  swarm_handler<std::int64_t(std::int64_t)> add = all.handler<std::int64_t(std::int64_t)>("add");
  swarm_handler<void()> close = all.handler<void()>("close");
  swarm_handler<void(std::uint32_t)> note = all.handler<void(std::uint32_t)>("note");
  swarm_handler<std::uint64_t()> history = all.handler<std::uint64_t()>("history");
  swarm_handler<void(payment)> dictate = all.handler<void(payment)>("dictate");
  swarm_handler<void(payment)> scatter = all.handler<void(payment)>("scatter");
  swarm_handler<void(std::int64_t)> relay = all.handler<void(std::int64_t)>("relay");
  swarm_handler<void()> explode = all.handler<void()>("explode");
  swarm_handler<void(payment)> announce = all.handler<void(payment)>("announce");
  swarm_handler<void(int)> risk = all.handler<void(int)>("risk");
};

/// Sends random payments, and keeps the balances that they must leave.
struct ledger {
  explicit ledger(std::size_t accounts) : balances(accounts) {}

  /// `random(bound)` gives a number below that.
  template <class Random>
  void pay(const bank& with, std::size_t count, Random random) {
    key_list keys;
    std::vector<payment> payments;
    for (std::size_t index = 0; index < count; ++index) {
      const auto from = keys.emplace_back(random(balances.size()));
      const auto paid = payments.emplace_back(
          payment{random(balances.size()), static_cast<std::int64_t>(1 + random(100))});
      balances[from] -= paid.amount;
      balances[paid.to] += paid.amount;
    }
    with.pay.send(keys, payments);
  }

  void check(const bank& with) const {
    const bool is_equal = with.balances_below(balances.size()) == balances;
    CHECK(is_equal);
  }

  amounts balances;
};

} // namespace gpubridge::test
