#include "cli/commands/command.hpp"

#include "node/http/survey.hpp"

namespace gpubridge::cli {

namespace {

class status_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.footer("Example:\n  gpubridge status --cluster 127.0.0.1:7400");
  }

  result<report> execute(session& work) override {
    return work.connect().map([&](const cluster& nodes) {
      const auto answers = node::http::survey_cluster(nodes);
      status_report found;
      for (const auto& member : work.nodes()) {
        const auto own = std::ranges::find(answers, member.incarnation,
                                           [](const auto& each) { return each.node.incarnation; });
        const bool has_answered = own != answers.end() && own->statistics;
        found.nodes.push_back(
            {member, has_answered ? std::optional(*own->statistics) : std::nullopt});
      }
      return report(std::move(found));
    });
  }
};

} // namespace

std::unique_ptr<command> make_status_command() {
  return std::make_unique<status_command>();
}

} // namespace gpubridge::cli
