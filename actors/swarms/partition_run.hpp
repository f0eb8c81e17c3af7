#pragma once

#include "actors/swarms/batch_intake.hpp"
#include "actors/swarms/fault_search.hpp"
#include "actors/swarms/parcel_exchange.hpp"
#include "actors/swarms/piece_chain.hpp"

namespace gpubridge::actors::swarms {

/// All that a partition does within one run. After any failure it must be dropped, and the table
/// too. One task at a time.
class partition_run {
public:
  struct setting {
    actor_table& table;
    piece_chain& chain;
    fault_findings& findings;
    any_kernel run;
    parcel_exchange::setting exchange;
  };

  partition_run(start_run started, setting given, const cut_notes& notes);

  const run_id& id() const { return started_.run; }
  const swarm_program& program() const { return started_.program; }
  batch_intake& intake() { return intake_; }
  parcel_exchange& exchange() { return exchange_; }
  fault_search& search() { return search_; }
  /// The last one of which it has taken its piece.
  std::uint64_t cut() const { return cut_; }
  /// Whether the next cut needs a piece.
  bool has_changed() const { return has_changed_ || chain_.has_changed(); }
  bool has_publications() const { return !publications_.empty(); }
  std::uint64_t size_bytes() const;

  /// Runs rounds for a short while, and tells whether it could go on.
  task<bool> work();
  activity pause();
  task<piece_taken> take(take_piece wanted);
  std::vector<set_aside_message> tend(protocol::tending what);

private:
  bool may_begin_batch() const;
  /// Null where it has nothing to run just now.
  stage* next_stage();
  /// Fills their stage if it can.
  bool has_work_of_clients();
  void fill_from_clients();
  task<void> run_round(stage& from);
  void on_failure(const stage& from, failed_record failed);

  const start_run started_;
  actor_table& table_;
  piece_chain& chain_;
  round_runner runner_;
  batch_intake intake_;
  parcel_exchange exchange_;
  fault_search search_;
  stage from_clients_;
  stage from_actors_;
  std::vector<set_aside_message> set_aside_;
  std::vector<publication> publications_;
  std::uint64_t publication_bytes_ = 0;
  std::uint64_t cut_;
  /// Since the last piece.
  std::uint64_t failures_ = 0;
  bool has_changed_ = false;
  /// In the last round.
  bool has_run_clients_ = false;
  bool is_paused_ = false;
};

} // namespace gpubridge::actors::swarms
