#include <array>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "cli/commands/command.hpp"
#include "cli/swarm_values.hpp"
#include "client/programs/source/text_encoding.hpp"
#include "os/files.hpp"
#include "os/text.hpp"

namespace gpubridge::cli {

namespace {

using nlohmann::json;

constexpr std::uint64_t max_input_bytes = std::uint64_t{1} << 30U;

std::string dumped(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

json as_json(const scalar& number) {
  return std::isfinite(number.as<double>()) ? json::parse(to_string(number))
                                            : json(to_string(number));
}

template <class Number>
Number number_in(const std::string& word, const char* what) {
  if (const auto number = whole_number<Number>(word)) {
    return *number;
  }
  throw bad_result({errc::invalid_argument, fmt::format("'{}' is no {}", word, what)});
}

class swarm_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("ACTION", action_, "One of those below").required();
    line.positional("NAME", name_, "The swarm").required();
    line.positional("WORD", words_, "What the action takes");
    line.option("--input FILE", input_,
                "For send and ask: lines with a key and a message each; - for standard input");
    line.option("-D,--define NAME[=VALUE]", compiling_.defines, "For load: define a macro");
    line.option("-I,--include DIR", include_dirs_, "For load: look for headers here too");
    line.option("--check", compiling_.check_bounds,
                "For load: report stray accesses; needs the CPU device");
    line.option("--partitions N", options_.partitions,
                "For load: of a new swarm; 0 for the default");
    line.option("--max-hops N", options_.max_hops, "For load: the longest chain of handlers");
    line.option("--waiting-bytes N", options_.waiting_bytes,
                "For load: of the actors' messages at one partition");
    line.option("--handler-time DURATION", options_.handler_time,
                "For load: after which a handler counts as endless");
    std::string usage = "Actions:\n";
    for (const auto& each : actions()) {
      usage += fmt::format("  {:<42}{}\n", fmt::format("{} NAME {}", each.name, each.words),
                           each.summary);
    }
    line.footer(
        usage +
        "\nPut -- before a word that starts with a minus and is no number.\n\n"
        "Example:\n  gpubridge swarm send accounts pay 17 '[42, 5]' --cluster 127.0.0.1:7400");
  }

  result<void> check(const session& work) const override {
    const auto* const chosen = action();
    if (chosen == nullptr) {
      return fail(errc::invalid_argument, fmt::format("there is no action '{}'", action_));
    }
    if (input_ && chosen->run != &swarm_command::send && chosen->run != &swarm_command::ask) {
      return fail(errc::invalid_argument, "only send and ask take --input");
    }
    if (input_ ? words_.size() != 1
               : words_.size() < chosen->least || words_.size() > chosen->most) {
      return fail(errc::invalid_argument,
                  fmt::format("expected {} NAME {}", action_,
                              input_ ? "HANDLER, with --input" : chosen->words));
    }
    return work.require_cluster();
  }

  result<report> execute(session& work) override {
    try {
      std::optional<source> code;
      if (action()->run == &swarm_command::load) {
        code = unwrap(read_sources({words_[0]}, compiling_, include_dirs_));
      }
      const auto nodes = unwrap(work.connect());
      auto found =
          (this->*action()->run)(code ? nodes.swarm(name_, *code, options_) : nodes.swarm(name_));
      work.end_stage("swarm");
      return report(std::move(found));
    } catch (const bad_result& thrown) {
      return fail(thrown.cause());
    }
  }

private:
  struct known_action {
    std::string_view name;
    std::string_view words;
    std::size_t least;
    std::size_t most;
    std::string_view summary;
    worded_report (swarm_command::*run)(const swarm&) const;
  };

  static std::span<const known_action> actions() {
    using self = swarm_command;
    static constexpr std::array<known_action, 12> all{{
        {"load", "FILE", 1, 1, "Make the swarm, or replace its source", &self::load},
        {"show", "", 0, 0, "Its size and its handlers", &self::show},
        {"send", "HANDLER KEY [MESSAGE]", 2, 3, "Send, and wait until that is saved", &self::send},
        {"ask", "HANDLER KEY [MESSAGE]", 2, 3, "The same, and print the answer", &self::ask},
        {"broadcast", "HANDLER [MESSAGE]", 1, 2, "Send to every actor", &self::broadcast},
        {"reduce", "OP EXPRESSION", 2, 2, "sum, min, max, mean, argmin or argmax", &self::reduce},
        {"top", "COUNT EXPRESSION", 2, 2, "The actors with the greatest values", &self::top},
        {"histogram", "BINS LOW HIGH EXPRESSION", 4, 4, "Counts in equal bins", &self::histogram},
        {"failed", "", 0, 0, "The messages that are set aside", &self::failed},
        {"retry", "", 0, 0, "Deliver those again", &self::retry},
        {"drop", "", 0, 0, "Drop them", &self::drop},
        {"delete", "", 0, 0, "Delete the swarm with all its actors", &self::erase},
    }};
    return all;
  }

  const known_action* action() const {
    const auto found = std::ranges::find(actions(), action_, &known_action::name);
    return found != actions().end() ? &*found : nullptr;
  }

  handler_info handler_in(const swarm& target) const {
    const auto all = unwrap(target.info().get()).handlers;
    const auto found = std::ranges::find(all, words_[0], &handler_info::name);
    if (found == all.end()) {
      std::vector<std::string_view> names;
      std::ranges::transform(all, std::back_inserter(names), &handler_info::name);
      throw bad_result(
          {errc::unknown_method, fmt::format("the swarm has no handler '{}'; there are: {}",
                                             words_[0], fmt::join(names, ", "))});
    }
    return *found;
  }

  static any_handler use_of(const swarm& target, const handler_info& handler) {
    return target.handler(handler.name, {dtype::opaque, handler.message.size_bytes},
                          {dtype::opaque, handler.answer.size_bytes});
  }

  /// All are read before any is sent.
  message_list messages_for(const handler_info& handler) const {
    if (!input_) {
      message_list list{{unwrap(parse_key(words_[1]))}, {}};
      unwrap(parse_message(words_.size() > 2 ? words_[2] : "", handler, list.messages));
      return list;
    }
    const auto file = *input_ == "-" ? "/dev/stdin" : input_->string();
    const auto content = unwrap(os::read_file(file, max_input_bytes, client_options{}.timeout));
    return unwrap(parse_lines(unwrap(client::decode_text(content, file)), handler));
  }

  worded_report load(const swarm& target) const { return show(target); }

  worded_report show(const swarm& target) const {
    const auto info = unwrap(target.info().get());
    auto text = fmt::format("{}: {} actors in {} partitions, {} messages set aside\n  state {}\n",
                            os::printable(name_), info.actors, info.partitions, info.set_aside,
                            format_layout(info.state));
    auto handlers = json::array();
    for (const auto& each : info.handlers) {
      text += fmt::format("  {} takes {}, and answers {}\n", each.name, format_layout(each.message),
                          format_layout(each.answer));
      handlers.push_back({{"name", each.name},
                          {"message", format_layout(each.message)},
                          {"answer", format_layout(each.answer)}});
    }
    return {text, dumped({{"name", name_},
                          {"actors", info.actors},
                          {"partitions", info.partitions},
                          {"set_aside", info.set_aside},
                          {"state", format_layout(info.state)},
                          {"handlers", handlers}})};
  }

  worded_report send(const swarm& target) const {
    const auto handler = handler_in(target);
    const auto list = messages_for(handler);
    use_of(target, handler).send_bytes(list.keys, list.messages);
    unwrap(target.flush().get());
    return {{}, dumped({{"sent", list.keys.size()}})};
  }

  worded_report ask(const swarm& target) const {
    const auto handler = handler_in(target);
    const auto list = messages_for(handler);
    auto asked = use_of(target, handler).ask_bytes(list.keys, list.messages).get();
    if (!asked && list.keys.size() > 1 && asked.error().code == errc::kernel_fault) {
      asked.error().message += "; the lines whose handlers did not fail have taken effect";
    }
    const auto answers = unwrap(std::move(asked));
    std::vector<std::string> values;
    std::string text;
    for (std::size_t index = 0; index < list.keys.size(); ++index) {
      const auto answer = std::span(answers).subspan(index * handler.answer.size_bytes);
      text += values.emplace_back(format_value(answer, handler.answer)) + "\n";
    }
    return {text, fmt::format("{{\"answers\": [{}]}}", fmt::join(values, ","))};
  }

  worded_report broadcast(const swarm& target) const {
    const auto handler = handler_in(target);
    bytes message;
    unwrap(parse_message(words_.size() > 1 ? words_[1] : "", handler, message));
    use_of(target, handler).broadcast_bytes(message);
    unwrap(target.flush().get());
    return {};
  }

  worded_report reduce(const swarm& target) const {
    constexpr std::array<std::string_view, 6> names{"sum",  "min",    "max",
                                                    "mean", "argmin", "argmax"};
    const auto* const name = std::ranges::find(names, words_[0]);
    if (name == names.end()) {
      throw bad_result({errc::invalid_argument,
                        fmt::format("'{}' is none of {}", words_[0], fmt::join(names, ", "))});
    }
    const auto found =
        unwrap(target.reduce(static_cast<reduce_op>(name - names.begin()), words_[1]).get());
    return {to_string(found) + "\n", dumped({{"value", as_json(found)}})};
  }

  worded_report top(const swarm& target) const {
    std::string text;
    auto actors = json::array();
    const auto count = number_in<std::size_t>(words_[0], "count");
    for (const auto& [key, value] : unwrap(target.top(count, words_[1]).get())) {
      text += fmt::format("{} {}\n", key, to_string(value));
      actors.push_back({{"key", key}, {"value", as_json(value)}});
    }
    return {text, dumped({{"actors", actors}})};
  }

  worded_report histogram(const swarm& target) const {
    const auto counts = unwrap(target
                                   .histogram(words_[3], number_in<std::size_t>(words_[0], "count"),
                                              number_in<double>(words_[1], "number"),
                                              number_in<double>(words_[2], "number"))
                                   .get());
    return {fmt::format("{}\n", fmt::join(counts, "\n")), dumped({{"counts", counts}})};
  }

  worded_report failed(const swarm& target) const {
    const auto handlers = unwrap(target.info().get()).handlers;
    std::string text;
    auto messages = json::array();
    for (const auto& each : unwrap(target.set_aside().get())) {
      const auto handler = std::ranges::find(handlers, each.handler, &handler_info::name);
      const auto size_bytes = static_cast<std::uint32_t>(each.message.size());
      const bool is_known = handler != handlers.end() && handler->message.size_bytes == size_bytes;
      const auto message = format_value(
          each.message,
          is_known ? handler->message : value_layout{size_bytes, {{dtype::u8, 0, size_bytes}}});
      text += fmt::format("{} {} {}: {}\n", each.handler, each.key, message,
                          os::printable(each.cause.message));
      messages.push_back({{"handler", each.handler},
                          {"key", each.key},
                          {"message", json::parse(message)},
                          {"cause", each.cause.message}});
    }
    return {text, dumped({{"messages", messages}})};
  }

  worded_report retry(const swarm& target) const {
    unwrap(target.retry_set_aside().get());
    if (const auto left = unwrap(target.set_aside().get()); !left.empty()) {
      throw bad_result({left.front().cause.code,
                        fmt::format("{} messages are still set aside; the first, as {}",
                                    left.size(), left.front().cause.message),
                        {}});
    }
    return {};
  }

  worded_report drop(const swarm& target) const {
    unwrap(target.drop_set_aside().get());
    return {};
  }

  worded_report erase(const swarm& target) const {
    unwrap(target.remove().get());
    return {"deleted " + os::printable(name_) + "\n", dumped({{"deleted", name_}})};
  }

  std::string action_;
  std::string name_;
  std::vector<std::string> words_;
  std::optional<std::filesystem::path> input_;
  compile_options compiling_;
  std::vector<std::filesystem::path> include_dirs_;
  swarm_options options_;
};

} // namespace

std::unique_ptr<command> make_swarm_command() {
  return std::make_unique<swarm_command>();
}

} // namespace gpubridge::cli
