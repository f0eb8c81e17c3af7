#include <gpubridge/cbor.hpp>

#include "cli/commands/command.hpp"
#include "cli/grain_reports.hpp"
#include "client/hosting/hosting.hpp"
#include "client/hosting/unwanted_answers.hpp"

namespace gpubridge::cli {

namespace {

using nlohmann::json;

result<std::string> parse_name(const std::string& text) {
  if (text.find('/') == std::string::npos) {
    return fail(errc::invalid_argument, "expected TYPE/KEY");
  }
  return text;
}

class call_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("TYPE/KEY", node::parsed_by(name_, parse_name), "The grain").required();
    line.positional("METHOD", method_, "One of its methods").required();
    line.positional("JSON",
                    node::binding(std::bind_front(&call_command::add_argument, this), {},
                                  node::binding::arity::many),
                    "Its arguments; a string needs its own quotes, as in '\"text\"'");
    line.option("--escaped", is_escaped_, "Read the key as `gpubridge grains` prints it");
    line.setting("--timeout DURATION", timeout_, "How long to wait for the answer");
    line.footer("Example:\n  gpubridge call tally/daily add 2.5 --cluster 127.0.0.1:7400");
  }

  result<report> execute(session& work) override {
    auto packed = detail::write_cbor(std::move(arguments_));
    if (!packed) {
      return fail(packed.error());
    }
    work.use_no_gpu();
    name_ = name_as_meant(name_, is_escaped_);
    const auto slash = name_.find('/');
    return work.connect()
        .and_then([&](const cluster& nodes) {
          return nodes.grain(name_.substr(0, slash), name_.substr(slash + 1))
              .call_by_name(method_, std::move(*packed))
              .within(timeout_)
              .get()
              .and_then([&](const bytes& answer) { return as_json(nodes, answer); });
        })
        .map([&](const json& answer) {
          work.end_stage("call");
          return report(call_report{name_, method_,
                                    answer.dump(-1, ' ', false, json::error_handler_t::replace)});
        });
  }

private:
  /// Of a buffer, it tells only what it is.
  static result<json> as_json(const cluster& nodes, const bytes& answer) {
    const auto held = client::hosting::free_buffer_in(nodes, answer);
    if (!held) {
      return from_cbor<json>(answer);
    }
    // The node has freed it once it answers this.
    std::ignore = client::hosting::device_at(nodes, held->incarnation, held->device).memory().get();
    return json{{"buffer", {{"dtype", to_string(held->type)}, {"size_bytes", held->size_bytes}}}};
  }

  result<void> add_argument(const std::string& text) {
    try {
      arguments_.push_back(json::parse(text));
      return {};
    } catch (const json::exception& thrown) {
      return fail(errc::invalid_argument, "expected JSON, in which a string has double quotes: " +
                                              detail::conversion_failure(thrown).message);
    }
  }

  std::string name_;
  bool is_escaped_ = false;
  std::string method_;
  json arguments_ = json::array();
  std::chrono::milliseconds timeout_ = client_options{}.timeout;
};

} // namespace

std::unique_ptr<command> make_call_command() {
  return std::make_unique<call_command>();
}

} // namespace gpubridge::cli
