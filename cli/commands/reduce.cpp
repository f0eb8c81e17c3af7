#include <array>

#include "cli/commands/command.hpp"
#include "cli/kernel_argument.hpp"
#include "cli/transfers.hpp"

namespace gpubridge::cli {

namespace {

struct named_operation {
  std::string_view name;
  reduce_op op = reduce_op::sum;
};

result<named_operation> parse_operation(std::string_view text) {
  constexpr std::array<named_operation, 6> operations{{
      {"sum", reduce_op::sum},
      {"min", reduce_op::min},
      {"max", reduce_op::max},
      {"mean", reduce_op::mean},
      {"argmin", reduce_op::argmin},
      {"argmax", reduce_op::argmax},
  }};
  for (const auto& operation : operations) {
    if (operation.name == text) {
      return operation;
    }
  }
  return fail(errc::invalid_argument, "expected sum, min, max, mean, argmin or argmax");
}

/// An empty one is more likely an unset shell variable than a wish for no map.
result<std::string> parse_map(const std::string& text) {
  if (text.empty()) {
    return fail(errc::invalid_argument, "expected an expression in x, such as 'x * x'");
  }
  return text;
}

/// The compiler's later messages follow from its first, and quote a kernel that the user never saw.
error blame_map(error failure, const std::string& map) {
  constexpr std::string_view marker = ": error: ";
  const auto place = failure.message.find(marker);
  if (failure.code == errc::compile_failed && !map.empty() && place != std::string::npos) {
    const auto start = place + marker.size();
    failure.message = "--map '" + map + "' does not compile as CUDA C++: " +
                      failure.message.substr(start, failure.message.find('\n', start) - start);
  }
  return failure;
}

class reduce_command final : public command {
public:
  void declare(node::command_line& line) override {
    line.positional("FILE", file_, "A .npy file, or raw data with --dtype; - is standard input")
        .required();
    line.option("--op OP", node::parsed_by(operation_, parse_operation),
                "sum, min, max, mean, argmin or argmax")
        .required();
    line.option("--map EXPRESSION", node::parsed_by(map_, parse_map),
                "CUDA C++ to apply to each element x first");
    line.option("--dtype TYPE", node::parsed_by(type_, parse_type_name),
                "Of raw data: bool, i8 to i64, u8 to u64, f16, bf16, f32, f64, c64 or c128");
    line.footer("Examples:\n"
                "  gpubridge reduce values.npy --op sum --map 'x * x'\n"
                "  gpubridge reduce samples.bin --dtype i16 --op argmax --nodes 3");
  }

  result<report> execute(session& work) override {
    auto input = open_array(file_, type_);
    if (!input) {
      return fail(input.error());
    }
    const auto nodes = work.connect();
    if (!nodes) {
      return fail(nodes.error());
    }
    const auto reduction = nodes->reducer(input->type(), operation_.op, map_);
    const auto fed_bytes = stream(
        *input, [&](std::uint64_t, const shared_bytes& piece) { return reduction.feed(piece); });
    if (!fed_bytes) {
      return fail(blame_map(fed_bytes.error(), map_));
    }
    work.end_stage("stream");
    const auto value = reduction.finish().get();
    if (!value) {
      return fail(blame_map(value.error(), map_));
    }
    work.end_stage("combine");
    return reduce_report{.operation = std::string(operation_.name),
                         .value = *value,
                         .elements = *fed_bytes / size_of(input->type()),
                         .portions = reduction.portions()};
  }

private:
  std::filesystem::path file_;
  named_operation operation_;
  std::string map_;
  std::optional<dtype> type_;
};

} // namespace

std::unique_ptr<command> make_reduce_command() {
  return std::make_unique<reduce_command>();
}

} // namespace gpubridge::cli
