// How the host keeps a grain from running while an operator changes what it has saved.

#include "actors/grains/host.hpp"

namespace gpubridge::actors {

void grain_host::hold(const std::string& name, bool may_end, net::directory::handler done) {
  if (departure_) {
    done(unavailable("is stopping"));
    return;
  }
  if (!has_store() || node_.store != store_phase::open) {
    done(without_store());
    return;
  }
  const auto [found, is_new] = records_.try_emplace(name);
  auto& known = found->second;
  if (known.holder) {
    done(unavailable("is making another change to the grain"));
    return;
  }
  known.holder = std::make_unique<hold_request>(hold_request{may_end, std::move(done)});
  if (is_new) {
    node_.directory.acquire(name, term_->id(),
                            self_.callback(&grain_host::on_acquired_to_hold, name));
  } else if (known.grain) {
    end_for_holder(known);
  }
}

void grain_host::end_for_holder(record& known) const {
  if (known.grain->type.options.workers != 0) {
    std::exchange(known.holder, nullptr)
        ->done(fail(errc::invalid_argument, "its type is a stateless worker"));
  } else if (!known.holder->may_end) {
    const net::grain_owner self{node_.address, view_.self().incarnation};
    std::exchange(known.holder, nullptr)
        ->done(net::grain_listing{.owner = self, .epoch = known.epoch});
  } else {
    known.grain->inbox->seal();
    known.grain->members.front()->abort({errc::unavailable,
                                         "an operator is deleting or replacing the grain",
                                         {},
                                         outcome::unknown});
  }
}

void grain_host::take_back(const std::string& name, messages::revision epoch) {
  node_.directory.take_back(name, epoch, term_->id(),
                            self_.callback(&grain_host::on_acquired_to_hold, name));
}

void grain_host::on_acquired_to_hold(const std::string& name, result<net::grain_listing> acquired) {
  auto& known = records_.at(name);
  if (acquired && acquired->applied) {
    store_.note(acquired->epoch);
    known.holder->done(std::move(acquired));
    return;
  }
  if (acquired && acquired->owner && acquired->owner->incarnation == view_.self().incarnation) {
    take_back(name, acquired->epoch);
    return;
  }
  const bool may_pass = acquired ? !acquired->owner || acquired->owner->incarnation == 0
                                 : acquired.error().code == errc::superseded;
  std::exchange(known.holder, nullptr)
      ->done(may_pass ? unavailable("has lost the grain or its lease") : std::move(acquired));
  release(name, 0, entry_fate::gone);
}

void grain_host::hold_again(const std::string& name, std::unique_ptr<hold_request> holder) {
  if (holder) {
    hold(name, holder->may_end, std::move(holder->done));
  }
}

void grain_host::let_go(const std::string& name, messages::revision epoch, entry_fate entry) {
  records_.at(name).holder.reset();
  release(name, epoch, entry);
}

} // namespace gpubridge::actors
