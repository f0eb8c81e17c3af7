#include <gpubridge/topic.hpp>

#include "cli/commands/command.hpp"
#include "cli/console.hpp"
#include "cli/grain_reports.hpp"
#include "node/server.hpp"

namespace gpubridge::cli {

namespace {

using nlohmann::json;

class subscribe_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("TOPIC", topic_, "The topic's name").required();
    line.option("--count N", count_, "End after this many messages; with 0, never");
    line.option("--escaped", is_escaped_, "Read the name as `gpubridge grains` prints it");
    line.footer("Each message is one line of JSON. A gap is a warning on standard error.\n\n"
                "Example:\n  gpubridge subscribe totals --cluster 127.0.0.1:7400");
  }

  bool streams() const override { return true; }

  result<report> execute(session& work) override {
    work.use_no_gpu();
    return work.connect()
        .and_then([&](const cluster& nodes) -> result<void> {
          if (work.nodes().size() == 1 && work.nodes().front().address == node::embedded_address) {
            return fail(errc::invalid_argument,
                        "nobody can publish within this command; name a cluster with --cluster");
          }
          const auto messages = nodes.subscribe<json>(name_as_meant(topic_, is_escaped_));
          return messages.ready().get().and_then([&] {
            print_aside("subscribed to " + topic_ + "\n");
            return print_all(messages);
          });
        })
        .map([] { return report(); });
  }

private:
  result<void> print_all(const feed<json>& messages) const {
    constexpr std::uint64_t most_at_once = 4096;
    for (std::uint64_t printed = 0; count_ == 0 || printed < count_;) {
      const auto heard = messages.next_batch(count_ == 0 ? most_at_once : count_ - printed).get();
      if (!heard && heard.error().code == errc::timed_out) {
        continue; // The topic is only quiet.
      }
      if (!heard) {
        return fail(heard.error());
      }
      std::string lines;
      for (const auto& message : *heard) {
        if (message) {
          lines += message->dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
          ++printed;
        } else if (auto written = print_result(std::exchange(lines, {})); written) {
          print_warning(message.error().message);
        } else {
          return written;
        }
      }
      if (auto written = print_result(lines); !written) {
        return written;
      }
    }
    return {};
  }

  std::string topic_;
  bool is_escaped_ = false;
  std::uint64_t count_ = 0;
};

} // namespace

std::unique_ptr<command> make_subscribe_command() {
  return std::make_unique<subscribe_command>();
}

} // namespace gpubridge::cli
