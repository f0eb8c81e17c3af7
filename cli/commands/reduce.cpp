#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "cli/arrays/file_reduction.hpp"
#include "cli/commands/command.hpp"
#include "cli/console.hpp"
#include "cli/kernel_argument.hpp"
#include "cli/transfers.hpp"
#include "messages/safetensors.hpp"
#include "messages/statistic_names.hpp"
#include "os/text.hpp"

namespace gpubridge::cli {

namespace {

using messages::named_operation;
using messages::operation_names;
using messages::parse_operation;

/// How often files are read again because a device went with their data.
constexpr unsigned max_restarts = 8;

result<int> parse_axis(std::string_view text) {
  const auto axis = whole_number<int>(text);
  return axis ? result<int>(*axis)
              : fail(errc::invalid_argument, "expected an axis, such as 0 or -1");
}

result<double> parse_fraction(std::string_view text) {
  const auto q = whole_number<double>(text).value_or(-1);
  return q >= 0 && q <= 1
             ? result<double>(q)
             : fail(errc::invalid_argument, "expected a number from 0 to 1, such as 0.99");
}

result<std::filesystem::path> parse_path(const std::string& text) {
  if (text.empty()) {
    return fail(errc::invalid_argument, "expected the name of a file");
  }
  return text;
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
    line.positional("FILE", files_,
                    "A .npy or .safetensors file, or raw data with --dtype; - is standard input. "
                    "--map calls several x, y, z, w, v, u, t and s")
        .required();
    line.option("--op OP", node::parsed_by(operation_, parse_operation),
                std::string(operation_names))
        .required();
    line.option("--q FRACTION", node::parsed_by(fraction_, parse_fraction),
                "Which quantile, from 0 to 1");
    line.option("--map EXPRESSION", node::parsed_by(map_, parse_map),
                "CUDA C++ to apply to each element x first");
    line.option("--axis N", node::parsed_by(axis_, parse_axis),
                "Reduce along this axis alone; -1 is the last");
    line.option("--by KEYS.npy", node::parsed_by(by_, parse_path),
                "Reduce the elements that have the same key in this file");
    line.option("--output OUT.npy", node::parsed_by(output_, parse_path), "Write the result there");
    line.option("--output-keys OUT.npy", node::parsed_by(keys_output_, parse_path),
                "With --by, write the different keys there");
    line.option("--dtype TYPE", node::parsed_by(type_, parse_type_name),
                "Of raw data: bool, i8 to i64, u8 to u64, f16, bf16, f32, f64, c64 or c128");
    line.option("--tensor NAME", tensors_,
                "Of a .safetensors file that has several; give one for each such file");
    line.footer("Examples:\n"
                "  gpubridge reduce values.npy --op sum --map 'x * x'\n"
                "  gpubridge reduce samples.bin --dtype i16 --op argmax --nodes 3\n"
                "  gpubridge reduce table.npy --op mean --axis 0 --output means.npy\n"
                "  gpubridge reduce price.npy amount.npy --op sum --map 'x * y' --by shop.npy");
  }

  result<void> check(const session& /*work*/) const override {
    const auto all = paths();
    const auto flaws = std::to_array<std::pair<bool, const char*>>({
        {files_.size() > file_names.size(), "there can be up to 8 files"},
        {files_.size() > 1 && map_.empty(), "several files need a --map, such as 'x * y'"},
        {std::ranges::count(all, "-") > 1, "only one file can be standard input"},
        {operation_.takes_fraction() && !fraction_, "a quantile needs --q, such as --q 0.99"},
        {!operation_.takes_fraction() && fraction_, "--q is only for --op quantile or nanquantile"},
        {axis_ && !by_.empty(), "--axis and --by exclude each other"},
        {!keys_output_.empty() && by_.empty(), "--output-keys needs --by"},
        {tensors_.size() > 1 && std::ranges::count_if(all, has_tensors) != std::ssize(tensors_),
         "give one --tensor, or one for each .safetensors file"},
    });
    const auto* const found = std::ranges::find(flaws, true, &std::pair<bool, const char*>::first);
    return found != flaws.end() ? fail(errc::invalid_argument, found->second) : result<void>();
  }

  result<report> execute(session& work) override {
    reduction_request request{operation_.which, map_, axis_, !by_.empty()};
    request.wanted.fraction = fraction_;
    auto inputs = open_inputs();
    if (const auto sound =
            inputs.and_then([&](file_set& all) { return check_request(request, all); });
        !sound) {
      return fail(sound.error());
    }
    auto values = array_output::open(work.outputs(), output_);
    auto keys = values.and_then(
        [&](const auto&) { return array_output::open(work.outputs(), keys_output_); });
    const auto nodes = keys.and_then([&](const auto&) { return work.connect(); });
    if (!nodes) {
      return fail(nodes.error());
    }
    auto portions = reduce_files(*nodes, request, *inputs, *values, *keys);
    for (unsigned restarts = 0;
         !portions && restarts < max_restarts && can_start_again(portions.error(), *values, *keys);
         ++restarts) {
      print_warning("a device was lost, so the files are read again");
      inputs = nodes->nodes().get().and_then([&](const auto&) { return open_inputs(); });
      portions = inputs.and_then(
          [&](file_set& all) { return reduce_files(*nodes, request, all, *values, *keys); });
    }
    if (!portions) {
      return fail(blame_map(portions.error(), map_));
    }
    work.end_stage("stream");
    if (const auto committed = work.outputs().commit(); !committed) {
      return fail(committed.error());
    }
    work.end_stage("combine");
    if (values->shape().empty()) {
      return reduce_report{std::string(operation_.name), values->at(0), inputs->elements_read(),
                           *portions};
    }
    return work.wants_json()
               ? worded_report{.json = as_json(*values, *keys, inputs->elements_read())}
               : worded_report{.text = as_text(*values, *keys)};
  }

private:
  static bool has_tensors(const std::filesystem::path& file) {
    return file.extension() == safetensors_extension;
  }

  /// Those of the values, and then that of the keys.
  std::vector<std::filesystem::path> paths() const {
    std::vector<std::filesystem::path> all(files_.begin(), files_.end());
    if (!by_.empty()) {
      all.push_back(by_);
    }
    return all;
  }

  result<file_set> open_inputs() const {
    const auto all = paths();
    const bool goes_by_name = std::ranges::any_of(all, has_tensors);
    std::vector<array_reader> readers;
    for (std::size_t named = 0; const auto& path : all) {
      const bool has_values = readers.size() < files_.size();
      const bool is_named = !tensors_.empty() && (goes_by_name ? has_tensors(path) : has_values);
      auto reader = open_array(path, has_values ? type_ : std::nullopt,
                               is_named ? tensors_[named++ % tensors_.size()] : "");
      if (!reader) {
        return fail(reader.error());
      }
      readers.push_back(std::move(*reader));
    }
    return file_set::of(std::move(readers));
  }

  /// A quantile's data is on the devices alone.
  bool can_start_again(const error& cause, const array_output& values,
                       const array_output& keys) const {
    return (operation_.which == statistic::median || operation_.which == statistic::nanmedian) &&
           (cause.code == errc::shard_lost || is_loss(cause.code)) &&
           values.type() == dtype::opaque && keys.type() == dtype::opaque &&
           std::ranges::all_of(paths(), [](const auto& path) {
             std::error_code ignored;
             return path != "-" && std::filesystem::is_regular_file(path, ignored);
           });
  }

  std::string as_text(const array_output& values, const array_output& keys) const {
    const bool shows_keys = !by_.empty() && keys.is_kept();
    if (!shows_keys || !values.is_kept()) {
      return shows_keys ? keys.text() : values.is_kept() ? values.text() : "";
    }
    std::string lines;
    for (std::uint64_t index = 0; index < keys.shape().front(); ++index) {
      lines += to_string(keys.at(index)) + ' ' + to_string(values.at(index)) + '\n';
    }
    return lines;
  }

  std::string as_json(const array_output& values, const array_output& keys,
                      std::uint64_t elements) const {
    auto object =
        fmt::format(R"({{"op":"{}","dtype":"{}","shape":[{}],"elements":{})", operation_.name,
                    to_string(values.type()), fmt::join(values.shape(), ","), elements);
    object += !by_.empty() && keys.is_kept() ? ",\"keys\":" + keys.json() : "";
    object += values.is_kept() ? ",\"values\":" + values.json() : "";
    return object + '}';
  }

  std::vector<std::string> files_;
  named_operation operation_;
  std::optional<double> fraction_;
  std::string map_;
  std::optional<int> axis_;
  std::filesystem::path by_;
  std::filesystem::path output_;
  std::filesystem::path keys_output_;
  std::optional<dtype> type_;
  std::vector<std::string> tensors_;
};

} // namespace

std::unique_ptr<command> make_reduce_command() {
  return std::make_unique<reduce_command>();
}

} // namespace gpubridge::cli
