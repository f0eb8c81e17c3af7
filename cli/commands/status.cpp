#include "cli/commands/command.hpp"

#include "node/http/survey.hpp"

namespace gpubridge::cli {

namespace {

class status_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.option("--wait-for N", node::binding(awaited_nodes_, 1),
                "First wait until N nodes serve; a node with its GPUs counts as one");
    line.option("--timeout DURATION", timeout_, "How long to wait for them");
    line.footer("Examples:\n"
                "  gpubridge status --cluster 127.0.0.1:7400\n"
                "  gpubridge status --rendezvous cluster.txt --wait-for 4");
  }

  result<void> check(const session& work) const override {
    return awaited_nodes_ > work.own_nodes() ? work.require_cluster() : result<void>();
  }

  result<report> execute(session& work) override {
    work.wait_for_nodes(awaited_nodes_, timeout_);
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

private:
  unsigned awaited_nodes_ = 0;
  std::chrono::milliseconds timeout_ = std::chrono::minutes(5);
};

} // namespace

std::unique_ptr<command> make_status_command() {
  return std::make_unique<status_command>();
}

} // namespace gpubridge::cli
