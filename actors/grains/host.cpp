#include "actors/grains/host.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "actors/grains/compiler_grain.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::chrono::milliseconds checkpoint_poll_interval{20};
constexpr unsigned max_checkpoint_polls = 1500;

messages::reply_body reply_with(result<messages::grain_location> answer) {
  return answer ? messages::reply_body(std::move(*answer))
                : messages::reply_body(std::move(answer.error()));
}

/// Any other may call grains that save.
bool is_built_in(const grain_type* type) {
  return type != nullptr && type->name == compiler_grain_name;
}

} // namespace

bool grain_host::record::is_wanted(call_source from) const {
  return std::ranges::find(waiting, from, &request::from) != waiting.end();
}

const grain_host::request& grain_host::record::leading_request() const {
  return *std::ranges::max_element(waiting, {}, [](const request& asked) {
    return std::pair(asked.wanted.handover, asked.wanted.destination != 0);
  });
}

grain_host::grain_host(net::actor_ref<grain_host> self, net::peers& view,
                       const std::vector<grain_type>& types, grain_services& node,
                       call_router& tickets, bool is_store_in_memory)
    : self_(std::move(self)), view_(view), types_(types), node_(node), tickets_(tickets),
      residents_(node, tickets, view.self().incarnation), store_(is_store_in_memory),
      rebalancers_(view.self().devices.size()) {
  for (const auto& type : types) {
    for (const auto& method : type.behaviour.methods) {
      if (!messages::is_library_type(type.name)) {
        own_methods_.push_back(net::method_id(type.name, method.name));
      }
    }
  }
  std::ranges::sort(own_methods_);
}

void grain_host::start(const cluster* own, const std::vector<grain_device*>& grain_devices) {
  own_client_ = own;
  for (auto* const home_device : grain_devices) {
    residents_.add_device(*home_device, [self = self_](std::function<void()> task) {
      self.tell([task = std::move(task)](grain_host&) { task(); });
    });
  }
}

void grain_host::use_term(std::shared_ptr<const net::lease_term> term) {
  term_ = std::move(term);
  published_ = {};
  if (!own_methods_.empty() || !node_.files.cluster().empty()) { // It may be given grains.
    publish_changed_load();
  }
  if (!std::exchange(is_checking_, true)) { // Workers' tickets name the store even in an outage.
    node_.directory.read_history(
        self_.callback(&grain_host::on_history_read, std::vector<request>()));
  }
  for (const auto& grain : residents_.all()) {
    grain->members.front()->use_term(term_);
  }
}

void grain_host::wake_all() {
  for (const auto& grain : residents_.all()) {
    std::ranges::for_each(grain->members, &activation::wake);
  }
}

void grain_host::count(const std::shared_ptr<messages::node_statistics>& sheet) {
  sheet->holds_lease = has_store();
  if (node_.store != store_phase::open) {
    sheet->finishing = work_under_way();
  }
  residents_.count(types_, *sheet);
}

void grain_host::locate(messages::locate_grain wanted, call_source from, responder respond) {
  serve({std::move(wanted), from, std::move(respond)});
}

void grain_host::serve(request asked) {
  auto name = asked.wanted.name;
  const auto* const type = type_of(name);
  if (const auto sound =
          messages::check_grain_name(messages::type_in(name), messages::key_in(name));
      !sound) {
    asked.respond(sound.error());
    return;
  }
  const auto device = type != nullptr ? asked.wanted.device : std::nullopt;
  if (!is_built_in(type) && !store_.passes(asked.wanted.stamp)) {
    unchecked_.push_back(std::move(asked));
    check_stamps();
    return;
  }
  if (type != nullptr && lacks_method(*type, asked)) {
    find_method(*type, asked.wanted, std::bind_front(&grain_host::follow_method, this, asked));
    return;
  }
  if (type != nullptr && type->options.workers != 0) {
    locate_worker(*type, std::move(asked));
    return;
  }
  if (asked.from == call_source::outside && node_.store != store_phase::open) {
    asked.respond(without_store().value());
    return;
  }
  const auto [known, is_new] = records_.try_emplace(name);
  if (must_move(known->second, asked)) {
    move_on_request(name, std::move(asked));
    return;
  }
  if (try_admit(known->second, asked)) {
    return;
  }
  known->second.waiting.push_back(std::move(asked));
  if (is_new && device) {
    acquire(name, *device, 0);
  } else if (is_new && term_ && !has_store()) {
    conclude(name, without_store());
  } else if (is_new) {
    node_.directory.look_up(name, type != nullptr && placer_.wants_loads(os::now()),
                            self_.callback(&grain_host::on_looked_up, name));
  }
}

void grain_host::check_stamps() {
  if (term_ && !has_store()) {
    for (auto& asked : std::exchange(unchecked_, {})) {
      answer_unchecked(std::move(asked), without_store().value());
    }
  } else if (!unchecked_.empty() && !std::exchange(is_checking_, true)) {
    node_.directory.read_history(
        self_.callback(&grain_host::on_history_read, std::exchange(unchecked_, {})));
  }
}

void grain_host::on_history_read(std::vector<request> waiting,
                                 const result<messages::store_view>& view) {
  is_checking_ = false;
  const auto learnt = view.and_then(std::bind_front(&store_check::learn, &store_));
  for (auto& asked : waiting) {
    if (!learnt) {
      answer_unchecked(std::move(asked), learnt.error());
    } else if (store_.passes(asked.wanted.stamp)) {
      serve(std::move(asked));
    } else {
      refuse_stamp(asked);
    }
  }
  check_stamps();
}

void grain_host::answer_unchecked(request asked, const error& obstacle) {
  const auto* const type = type_of(asked.wanted.name);
  if (type == nullptr || type->options.workers == 0) {
    asked.respond(obstacle);
  } else if (store_.rules_out(asked.wanted.stamp)) {
    refuse_stamp(asked);
  } else {
    locate_worker(*type, std::move(asked));
  }
}

void grain_host::refuse_stamp(const request& asked) const {
  auto refusal = store_.refusal_of(asked.wanted.stamp);
  refusal.origin = node_.address;
  asked.respond(std::move(refusal));
}

const grain_type* grain_host::type_of(std::string_view name) const {
  const auto found = std::ranges::find(types_, messages::type_in(name), &grain_type::name);
  return found != types_.end() ? &*found : nullptr;
}

/// False if the request must wait.
bool grain_host::try_admit(const record& known, const request& asked) const {
  if (known.grain && known.epoch != 0 && !has_store()) {
    asked.respond(without_store().value());
    return true;
  }
  const auto round =
      known.grain ? known.grain->inbox->admit(asked.wanted.fence, asked.from) : std::nullopt;
  if (!round) {
    return false;
  }
  messages::grain_location here{node_.address,
                                view_.self().incarnation,
                                known.grain->device,
                                {known.grain->entry, *round},
                                node_.limits.message_bytes};
  here.stamp = store_.for_tickets();
  if (asked.wanted.seen == messages::change_mark{}) {
    asked.respond(std::move(here));
    return true;
  }
  known.grain->members.front()->check_mark(
      asked.wanted.seen, [here, respond = asked.respond](std::optional<error> rollback) mutable {
        here.rollback = std::move(rollback);
        respond(std::move(here));
      });
  return true;
}

/// Workers are in no directory, so they need neither the store nor the lease.
void grain_host::locate_worker(const grain_type& type, request asked) {
  if (asked.wanted.destination != 0) {
    asked.respond(
        error{errc::invalid_argument, type.name + " is a stateless worker, and has no place"});
    return;
  }
  if (!asked.wanted.device) {
    auto placed = place(type, asked.from == call_source::own_grain, asked.wanted);
    if (!placed || placed->incarnation != view_.self().incarnation) {
      asked.respond(reply_with(std::move(placed)));
      return;
    }
    asked.wanted.device = placed->device;
  }
  const auto name = fmt::format("{}/{}", type.name, *asked.wanted.device);
  const auto device = *asked.wanted.device;
  const auto [known, is_new] = records_.try_emplace(name);
  if (!try_admit(known->second, asked)) {
    known->second.waiting.push_back(std::move(asked));
  }
  if (is_new) {
    acquire(name, device, 0);
  }
}

void grain_host::on_looked_up(const std::string& name, result<net::grain_listing> found) {
  if (!found) {
    conclude(name, fail(std::move(found.error())));
    return;
  }
  if (!found->loads.empty()) {
    placer_.set_loads(std::move(found->loads));
  }
  const auto& known = records_.at(name);
  if (found->owner && found->epoch != known.leading_request().wanted.handover) {
    follow_owner(name, *found);
    return;
  }
  const auto* const type = type_of(name);
  auto placed = type != nullptr ? place(*type, known.is_wanted(call_source::own_grain),
                                        known.leading_request().wanted)
                                : net::find_type(name, view_.members(), found->type_is_known);
  if (placed && placed->incarnation == view_.self().incarnation) {
    acquire(name, *placed->device, 0);
  } else {
    conclude(name, std::move(placed));
  }
}

void grain_host::follow_owner(const std::string& name, const net::grain_listing& found) {
  if (found.owner->incarnation == view_.self().incarnation) {
    release(name, found.epoch, entry_fate::to_give_up);
  } else {
    conclude(name, messages::grain_location{found.owner->address, found.owner->incarnation});
  }
}

result<messages::grain_location> grain_host::place(const grain_type& type, bool is_for_own_grain,
                                                   const messages::locate_grain& wanted) {
  auto members = view_.members();
  if (wanted.destination != 0) {
    const auto chosen = std::ranges::find(members, wanted.destination, &node_info::incarnation);
    if (chosen == members.end()) {
      return fail(errc::unavailable, "the node that it is to move to is no member");
    }
    if (!net::has_type(*chosen, type.name, members)) {
      return fail(errc::unknown_type, fmt::format("the node {} does not have the grain type '{}'",
                                                  chosen->address, type.name));
    }
    members = {*chosen};
  }
  const auto choose = [&] {
    return placer_.place(wanted, type.options.needs, type.options.placement, members,
                         residents_.load());
  };
  const auto own = std::ranges::find(members, view_.self().incarnation, &node_info::incarnation);
  if (!departure_ || own == members.end()) {
    return choose();
  }
  own->is_draining = true;
  if (auto elsewhere = choose(); elsewhere || !is_for_own_grain) {
    return elsewhere;
  }
  own->is_draining = false;
  return choose().and_then([this](messages::grain_location here) {
    // Not `unavailable`, as its caller would keep trying.
    return departure_->takes_grains()
               ? result<messages::grain_location>(std::move(here))
               : fail(errc::cancelled,
                      fmt::format("the node {} is stopping, and waits for no more calls",
                                  node_.address));
  });
}

void grain_host::acquire(const std::string& name, std::uint32_t device, unsigned attempt) {
  const auto& type = *type_of(name);
  const bool is_worker = type.options.workers != 0;
  if (departure_ &&
      !(departure_->takes_grains() && records_.at(name).is_wanted(call_source::own_grain))) {
    conclude(name, unavailable("is stopping"));
  } else if (device >= residents_.device_count() || residents_.home_device(device).is_lost) {
    conclude(name, unavailable("does not serve that device"));
  } else if (!is_worker && !has_store()) {
    conclude(name, without_store());
  } else if (const auto lacking = residents_.book(type, device); lacking != 0) {
    residents_.make_room(device, {lacking, attempt, true},
                         self_.callback(&grain_host::on_room_made, name, device, attempt));
  } else if (is_worker) {
    on_acquired(name, device, nullptr, net::grain_listing{.applied = true});
  } else if (const auto epoch = records_.at(name).leading_request().wanted.handover; epoch != 0) {
    node_.directory.take_over(name, epoch, term_->id(),
                              self_.callback(&grain_host::on_acquired, name, device, term_));
  } else {
    node_.directory.acquire(name, term_->id(),
                            self_.callback(&grain_host::on_acquired, name, device, term_));
  }
}

void grain_host::on_room_made(const std::string& name, std::uint32_t device, unsigned attempt,
                              bool is_worth_trying) {
  if (is_worth_trying) {
    acquire(name, device, attempt + 1);
    return;
  }
  conclude(name,
           unavailable(fmt::format(
               "cannot reserve {} bytes of {} beside its grains that are busy or cannot be saved",
               type_of(name)->options.needs.reserved_bytes,
               residents_.home_device(device).handle.info().name)));
}

void grain_host::on_acquired(const std::string& name, std::uint32_t device,
                             const std::shared_ptr<const net::lease_term>& term,
                             result<net::grain_listing> acquired) {
  const auto& type = *type_of(name);
  if (!acquired || !acquired->applied) {
    residents_.cancel_booking(type, device);
    if (acquired && acquired->owner) {
      follow_owner(name, *acquired);
    } else {
      const bool may_pass = acquired || acquired.error().code == errc::superseded;
      conclude(name,
               may_pass ? unavailable("has lost its lease") : fail(std::move(acquired.error())));
    }
    return;
  }
  auto& known = records_.at(name);
  known.epoch = acquired->epoch;
  store_.note(known.epoch);
  known.grain = residents_.move_in(type, device, name, term, std::move(*acquired));
  known.members_left = known.grain->members.size();
  if (term != term_) {
    known.grain->members.front()->use_term(term_);
  }
  if (departure_ && !(departure_->takes_grains() && known.is_wanted(call_source::own_grain))) {
    departure_->stop(*known.grain);
  } else if (departure_ || (type.options.workers == 0 && node_.store != store_phase::open)) {
    known.grain->inbox->set_closed_to_outside(true);
  }
  const auto& reason = known.leading_request();
  known.is_pinned =
      reason.wanted.near || (reason.wanted.destination != 0 && reason.wanted.handover == 0);
  if (reason.wanted.destination != 0) {
    known.settled_at = os::now();
    known.grain->members.front()->start_unasked();
  }
  start_publishing();
  if (known.holder) {
    end_for_holder(known);
  }
  ask_again(std::exchange(known.waiting, {}));
}

void grain_host::make_room(std::uint32_t device, shortage need, std::function<void(bool)> done) {
  make_room_after_checkpoints(device, need, 0, std::move(done));
}

/// Their copies of large buffers may be all that is in the way.
void grain_host::make_room_after_checkpoints(std::uint32_t device, shortage need, unsigned waits,
                                             std::function<void(bool)> done) {
  const bool is_saving = node_.checkpoints->is_saving_large_grains();
  if (is_saving && waits < max_checkpoint_polls && need.attempt == 0) {
    net::start_timer(checkpoint_poll_interval,
                     self_.callback(&grain_host::make_room_after_checkpoints, device, need,
                                    waits + 1, std::move(done)));
  } else if (waits != 0) {
    done(true);
  } else {
    residents_.make_room(device, need, std::move(done));
  }
}

void grain_host::on_ended(const std::string& name, const result<void>& outcome, entry_fate entry) {
  if (departure_) {
    ++node_.departures;
    departure_->on_ended(name, outcome);
  }
  auto& known = records_.at(name);
  if (--known.members_left != 0) {
    return;
  }
  residents_.move_out(*std::exchange(known.grain, nullptr));
  if (known.holder && entry != entry_fate::gone) {
    take_back(name, known.epoch);
  } else if (known.move && entry == entry_fate::to_hand_over) {
    hand_over(name);
  } else {
    release(name, known.epoch, entry);
  }
}

void grain_host::release(const std::string& name, messages::revision epoch, entry_fate entry) {
  ++releasing_;
  if (entry != entry_fate::gone) {
    node_.directory.release(name, epoch, entry != entry_fate::to_give_up,
                            self_.callback(&grain_host::on_released, name));
  } else {
    on_released(name, {});
  }
}

void grain_host::on_released(const std::string& name, const result<net::grain_listing>& released) {
  --releasing_;
  if (!released) {
    conclude(name, fail(released.error()));
    return;
  }
  auto dropped = std::move(records_.extract(name).mapped());
  for (auto& asked : dropped.waiting) {
    asked.wanted.device.reset();
  }
  hold_again(name, std::move(dropped.holder));
  ask_again(std::move(dropped.waiting));
  check_departure();
}

void grain_host::conclude(const std::string& name, result<messages::grain_location> answer) {
  const auto concluded = records_.extract(name);
  const auto body = reply_with(std::move(answer));
  for (const auto& asked : concluded.mapped().waiting) {
    asked.respond(body);
  }
  hold_again(name, std::move(concluded.mapped().holder));
  check_departure();
}

void grain_host::ask_again(std::vector<request> waiting) {
  for (auto& asked : waiting) {
    serve(std::move(asked));
  }
}

tl::unexpected<error> grain_host::without_store() const {
  return unavailable(term_ ? term_->trouble() : "has not reached the cluster store yet");
}

tl::unexpected<error> grain_host::unavailable(const std::string& reason) const {
  return fail(errc::unavailable, fmt::format("the node {} {}", node_.address, reason));
}

} // namespace gpubridge::actors
