#include <array>
#include <cstdio>

#include "cli/commands/command.hpp"
#include "cli/console.hpp"
#include "cli/grain_reports.hpp"
#include "cli/json_report.hpp"
#include "messages/grains.hpp"
#include "os/log.hpp"
#include "os/system_error.hpp"

namespace gpubridge::cli {

namespace {

enum class grains_action : std::uint8_t { list, show, erase, move, top };

result<grains_action> parse_action(std::string_view text) {
  constexpr std::array<std::string_view, 5> names{"list", "show", "delete", "move", "top"};
  const auto* const found = std::ranges::find(names, text);
  if (found == names.end()) {
    return fail(errc::invalid_argument, "expected list, show, delete, move or top");
  }
  return static_cast<grains_action>(found - names.begin());
}

result<grain_order> parse_order(std::string_view text) {
  if (text != "load" && text != "size") {
    return fail(errc::invalid_argument, "expected load or size");
  }
  return text == "load" ? grain_order::busiest : grain_order::largest;
}

/// Holds JSON back in a file until it is whole, so that a failure is still the only object printed.
class spool {
public:
  result<void> append(std::string_view text) {
    return file_ && std::fwrite(text.data(), 1, text.size(), file_.get()) == text.size()
               ? result<void>()
               : os::system_failure("cannot write a temporary file");
  }

  result<void> print() {
    if (std::fflush(file_.get()) != 0 || std::fseek(file_.get(), 0, SEEK_SET) != 0) {
      return os::system_failure("cannot write a temporary file");
    }
    std::string chunk(64 << 10, '\0');
    while (const auto count = std::fread(chunk.data(), 1, chunk.size(), file_.get())) {
      if (auto printed = print_result({chunk.data(), count}); !printed) {
        return printed;
      }
    }
    return std::ferror(file_.get()) == 0 ? result<void>()
                                         : os::system_failure("cannot read a temporary file");
  }

private:
  struct closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::unique_ptr<std::FILE, closer> file_{std::tmpfile()};
};

class grains_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("ACTION", node::parsed_by(action_, parse_action),
                    "list, show, delete, move or top")
        .required();
    line.positional("NAME", name_,
                    "For list, one TYPE or none; for show, delete and move, TYPE/KEY");
    line.positional("NODE", node_, "For move: the address of a node, as status prints it");
    line.option("--by ORDER", node::parsed_by(top_.order, parse_order),
                "For top: load (the default) or size");
    line.option("--count N", node::binding(top_.count, 1, 10'000), "For top: how many grains");
    line.footer("Examples:\n"
                "  gpubridge grains list tally --cluster 127.0.0.1:7400\n"
                "  gpubridge grains show tally/daily --cluster 127.0.0.1:7400");
  }

  result<void> check(const session& work) const override {
    const bool has_slash = name_ && name_->find('/') != std::string::npos;
    const bool is_move = action_ == grains_action::move;
    if ((touches_saves() || is_move) && !has_slash) {
      return fail(errc::invalid_argument, "show, delete and move need a TYPE/KEY");
    }
    if (is_move != node_.has_value()) {
      return fail(errc::invalid_argument, is_move ? "move needs a NODE" : "only move takes a NODE");
    }
    if (action_ == grains_action::list && has_slash) {
      return fail(errc::invalid_argument, "list takes a TYPE, with no key");
    }
    if (action_ == grains_action::top && name_) {
      return fail(errc::invalid_argument, "top takes no name");
    }
    return work.require_cluster();
  }

  bool streams() const override { return action_ == grains_action::list; }

  result<report> execute(session& work) override {
    if (touches_saves()) {
      work.act_as_operator();
    }
    return work.connect()
        .and_then([&](const cluster& nodes) { return act(grain_admin(nodes), work); })
        .map([&](worded_report found) {
          work.end_stage("grains");
          return report(std::move(found));
        })
        .map_error(printable);
  }

private:
  bool touches_saves() const {
    return action_ == grains_action::show || action_ == grains_action::erase;
  }

  /// It is no error, as the grains of a type that has gone are still stored.
  void warn_of_unknown_type(const std::vector<node_info>& nodes) const {
    const auto has_type = [this](const node_info& node) {
      return std::ranges::count(node.grain_types, *name_) != 0;
    };
    if (name_ && !messages::is_library_type(*name_) && std::ranges::none_of(nodes, has_type)) {
      print_warning("no node has the grain type '" + os::printable(*name_) + "'");
    }
  }

  result<worded_report> act(const grain_admin& admin, session& work) const {
    if (action_ == grains_action::list) {
      warn_of_unknown_type(work.nodes());
      return (work.wants_json() ? list_as_json(admin, work) : list_as_text(admin)).map([] {
        return worded_report{};
      });
    }
    if (action_ == grains_action::top) {
      return admin.top(top_).get().map([](const auto& ranking) { return describe(ranking); });
    }
    const auto type = unescaped(messages::type_in(*name_));
    const auto key = unescaped(messages::key_in(*name_));
    if (action_ == grains_action::move) {
      return admin.move(type, key, *node_).get().map([&] {
        return describe_move(type, key, *node_);
      });
    }
    if (action_ == grains_action::show) {
      return admin.show(type, key).get().map([](const auto& grain) { return describe(grain); });
    }
    return admin.erase(type, key).get().and_then([&](bool has_existed) -> result<worded_report> {
      if (!has_existed) {
        return fail(errc::invalid_argument, "the cluster has no grain " + *name_);
      }
      return describe_deletion(type, key);
    });
  }

  /// Gives `write` the words for each page.
  result<void> list(const grain_admin& admin,
                    const std::function<std::string(const grain_summary&)>& word,
                    const std::function<result<void>(std::string_view)>& write) const {
    grain_query query{name_.value_or("")};
    do {
      auto page = admin.list(query).get();
      if (!page) {
        return fail(page.error());
      }
      std::string text;
      for (const auto& grain : page->grains) {
        text += word(grain);
      }
      if (auto written = write(text); !written) {
        return written;
      }
      query.after = std::move(page->next);
    } while (!query.after.empty());
    return {};
  }

  result<void> list_as_text(const grain_admin& admin) const {
    auto heading = list_heading();
    return list(admin, to_line, [&](std::string_view lines) {
      return print_result(std::exchange(heading, {}).append(lines));
    });
  }

  result<void> list_as_json(const grain_admin& admin, session& work) const {
    spool held;
    const char* separator = "\n    ";
    const auto word = [&](const grain_summary& grain) {
      return std::exchange(separator, ",\n    ") + to_json(grain);
    };
    return held.append("{\n  \"grains\": [")
        .and_then([&] { return list(admin, word, std::bind_front(&spool::append, &held)); })
        .and_then([&] {
          work.end_stage("grains");
          // All but the opening brace of a report that has only the stages.
          return held.append("\n  ]," + to_json(worded_report{}, work.stages()).substr(1));
        })
        .and_then([&] { return held.print(); });
  }

  grains_action action_ = grains_action::list;
  std::optional<std::string> name_;
  std::optional<std::string> node_;
  top_options top_;
};

} // namespace

std::unique_ptr<command> make_grains_command() {
  return std::make_unique<grains_command>();
}

} // namespace gpubridge::cli
