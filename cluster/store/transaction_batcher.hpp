#pragma once

// Sends many small transactions to the store as few.
//
// One that finds the store idle leaves at once. While some are under way, the others gather, and
// leave as one transaction with all their conditions, changes and reads. If the store refuses that,
// those whose own reads show why are answered, and the rest go again: each alone, if no read shows
// the reason.

#include <memory>
#include <string_view>

#include "cluster/store/store.hpp"

namespace gpubridge::net {

/// Safe to use from any thread.
class transaction_batcher {
public:
  explicit transaction_batcher(store& shared);
  transaction_batcher(const transaction_batcher&) = delete;
  transaction_batcher& operator=(const transaction_batcher&) = delete;
  /// Waits for the handlers that are running, and drops the others.
  ~transaction_batcher();

  /// As `store::run`, but in no particular order. Two with one
  /// `subject` never share a batch; two with different ones change the same key only to the same
  /// value. `answer_bytes` bounds how many large reads share a batch.
  void run(std::string_view subject, messages::transaction wanted, std::size_t answer_bytes,
           store::handler<messages::store_view> done) const;

private:
  class line;

  std::shared_ptr<line> line_;
};

} // namespace gpubridge::net
