#pragma once

// Serves the requests of messages/admin.hpp. Each is a task that runs within this actor.

#include <coroutine>
#include <map>
#include <set>

#include "actors/grains/host.hpp"
#include "client/async/task_home.hpp"
#include "messages/admin.hpp"

namespace gpubridge::actors {

class admin_service final : client::task_home {
public:
  using responder = net::channel::reply_handler;

  admin_service(net::actor_ref<admin_service> self, std::uint64_t incarnation, bool has_own_types,
                grain_services& node, const call_router& tickets, net::actor_ref<grain_host> host);
  admin_service(const admin_service&) = delete;
  admin_service& operator=(const admin_service&) = delete;
  /// Drops the tasks that are waiting.
  ~admin_service() override;

  void serve(const messages::call_grain& call, responder respond);
  void on_folder_taken_up() { has_own_types_ = true; }

private:
  using answer = messages::admin::answer;
  using residents_left = std::vector<std::weak_ptr<const residence>>;

  static constexpr std::chrono::seconds store_patience{60};

  /// A request with those that follow it under one token.
  struct conversation {
    /// For the latest; null once that is answered.
    responder respond;
    std::uint64_t token = 0;
    /// It counts against the limit for those that hold much memory.
    bool is_large = false;
  };

  struct follow_up {
    messages::admin::request wanted;
    responder respond;
  };

  struct held_grain;

  void resume_after(std::shared_ptr<detail::future_core> awaited,
                    std::coroutine_handle<> sleeper) override;
  void resume(std::coroutine_handle<> sleeper);
  detail::detached run(messages::admin::request wanted, responder respond);
  task<answer> task_for(messages::admin::request& wanted, conversation& talk);
  /// Throws if there are too many such.
  void count_as_large(conversation& talk);
  /// Answers the latest request, and gives the next.
  task<messages::admin::request> answer_and_wait(conversation& talk, answer reply,
                                                 std::chrono::seconds patience);
  future<net::grain_listing> examine(const std::string& name) const;
  bool is_elsewhere(const net::grain_listing& found) const;

  // reading.cpp
  task<answer> list(const messages::admin::list& wanted, conversation& talk);
  /// Only a node with grain types has made sure that the folder is that of this very store, and not
  /// of one from which it was copied.
  bool may_change_files() const { return has_own_types_ && !node_.files.cluster().empty(); }
  task<answer> rank(top_options options, conversation& talk);
  task<answer> save_all(conversation& talk);
  /// Gives those that still lack a change from before `since`, once none has saved for `patience`.
  static task<residents_left> have_saved(residents_left grains, activation::time_point since,
                                         std::chrono::seconds patience);
  /// Whether the grain is active here with changes that it has not saved.
  task<bool> save_one(const std::string& name);
  task<answer> open(const messages::admin::open& wanted, conversation& talk);
  task<answer> serve_parts(const std::string& name, const saved_state& saved, answer reply,
                           conversation& talk);

  // changing.cpp
  task<answer> change(const messages::admin::change& wanted, conversation& talk);
  task<void> erase(held_grain& held);
  task<void> restore(held_grain& held, saved_state saved, conversation& talk);
  task<void> receive_parts(const held_grain& held, saved_buffer& plan, conversation& talk);
  task<void> commit(held_grain& held, std::optional<std::string> record, bool changes_files);
  /// Under which time the directory lists the grain's reminders.
  task<net::reminder_time> listed_reminder(const held_grain& held) const;

  net::actor_ref<admin_service> self_;
  const std::uint64_t incarnation_;
  bool has_own_types_;
  grain_services& node_;
  const call_router& tickets_;
  net::actor_ref<grain_host> host_;
  /// The addresses of the frames of `run`.
  std::set<void*> running_;
  std::map<std::uint64_t, client::promise<follow_up>> awaited_;
  unsigned large_ones_ = 0;
};

} // namespace gpubridge::actors
