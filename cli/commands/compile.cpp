#include <array>
#include <deque>

#include <fmt/format.h>

#include "cli/commands/command.hpp"
#include "cli/console.hpp"
#include "cli/source_flags.hpp"
#include "client/programs/source/saved_code.hpp"
#include "messages/missing_definition.hpp"

namespace gpubridge::cli {

namespace {

result<std::string> ptx_of(const compiled_code& code) {
  if (code.ptx.empty()) {
    return fail(errc::unsupported, fmt::format("--ptx: {} holds no PTX", code.name));
  }
  return code.ptx;
}

result<std::string> cubin_of(const compiled_code& code) {
  if (code.target.is_opencl()) {
    return fail(errc::unsupported, "--cubin: the target is an OpenCL device, which has no cubins");
  }
  if (code.target.is_cpu()) {
    return fail(errc::unsupported, "--cubin: the target is the CPU device, which has no cubins; "
                                   "name a GPU architecture, as in --arch sm_90");
  }
  return std::string(reinterpret_cast<const char*>(code.binary.data()), code.binary.size());
}

/// A file that the command writes on request.
struct product {
  std::string_view spelling;
  std::string_view description;
  result<std::string> (*content_of)(const compiled_code&);
  std::optional<std::filesystem::path> path{};
  std::optional<std::size_t> file{};
};

result<void> check_all_supported(const compiled_code& code) {
  std::string refusals;
  for (const auto& kernel : code.kernels) {
    if (const auto missing =
            std::ranges::find_if(kernel.unsupported, messages::is_missing_definition);
        missing != kernel.unsupported.end()) {
      return fail(errc::compile_failed, fmt::format("kernel '{}' uses {}", kernel.name, *missing));
    }
    if (!kernel.unsupported.empty()) {
      refusals += fmt::format("\n  {} uses {}", kernel.name, fmt::join(kernel.unsupported, ", "));
    }
  }
  if (refusals.empty()) {
    return {};
  }
  return fail(errc::unsupported,
              fmt::format("{} has kernels that the target {} cannot run (--entry picks others):{}",
                          code.name, code.target.architecture, refusals));
}

/// A few at a time, as each wait has a deadline.
result<void> build_deferred(const program& code, const compiled_code& built) {
  constexpr std::size_t max_at_once = 16;
  std::deque<future<compiled_kernel>> pending;
  for (auto next = built.deferred.begin(); next != built.deferred.end() || !pending.empty();) {
    if (next != built.deferred.end() && pending.size() < max_at_once) {
      pending.push_back(code.entry((next++)->symbol).ready());
    } else if (const auto kernel = pending.front().get()) {
      pending.pop_front();
    } else {
      return fail(kernel.error());
    }
  }
  return {};
}

/// The kernels that `entries` name, or all where there are none.
result<compile_report> build(const program& code, const std::vector<std::string>& entries) {
  const auto built = code.ready().get();
  if (!built) {
    return fail(built.error());
  }
  print_diagnostics(*built->code);
  if (entries.empty()) {
    return check_all_supported(*built->code)
        .and_then([&] { return build_deferred(code, *built->code); })
        .map([&] { return compile_report{*built, built->code->kernels}; });
  }
  compile_report found{*built, {}};
  for (const auto& entry : entries) {
    auto kernel = code.entry(entry).ready().get();
    if (!kernel) {
      return fail(kernel.error());
    }
    found.kernels.push_back(std::move(kernel->info));
  }
  return found;
}

class compile_command final : public command {
public:
  void declare(node::command_line& line) override {
    source_.declare_file(line);
    source_.declare_more_files(line);
    line.option("--entry NAME", request_.entries,
                "A kernel or template instance; may be repeated (default: all)");
    line.setting("--arch NAME", request_.architecture,
                 "Such as sm_90 or cpu; needs no GPU (default: the best device's)");
    for (auto& each : products_) {
      line.option(each.spelling, each.path, std::string(each.description));
    }
    source_.declare_options(line);
    line.footer("Example:\n"
                "  gpubridge compile sum.cu --entry 'sum<float, 256>' --arch sm_90 --ptx sum.ptx");
  }

  result<report> execute(session& work) override {
    auto code = source_.read(work.outputs());
    if (!code) {
      return fail(code.error());
    }
    std::string& architecture = request_.architecture;
    if (architecture.empty() && code->options.check_bounds) {
      architecture = "cpu";
    }
    if (architecture.empty() ? code->written_in == language::opencl : architecture == "opencl") {
      work.use_only({"opencl:0"});
    } else if (!architecture.empty()) {
      work.use_no_gpu();
    }
    const auto nodes = create_products(work.outputs()).and_then([&] { return work.connect(); });
    if (!nodes) {
      return fail(nodes.error());
    }
    auto found = build(nodes->compile(std::move(*code), request_), request_.entries);
    if (!found) {
      return fail(found.error());
    }
    work.end_stage("compile");
    if (found->kernels.empty()) {
      print_warning(found->built.code->name +
                    " has no kernels; a template needs an instance, as in --entry 'sum<float>'");
    }
    return write_products(*found->built.code, work.outputs()).map([&] { return report(*found); });
  }

private:
  result<void> create_products(output_files& outputs) {
    for (auto& each : products_) {
      if (each.path) {
        const auto file = outputs.create(*each.path);
        if (!file) {
          return fail(file.error());
        }
        each.file = *file;
      }
    }
    return {};
  }

  result<void> write_products(const compiled_code& code, output_files& outputs) const {
    for (const auto& each : products_) {
      if (each.file) {
        auto written = each.content_of(code).and_then(
            [&](const std::string& content) { return outputs.append(*each.file, content); });
        if (!written) {
          return written;
        }
      }
    }
    return outputs.commit();
  }

  source_flags source_;
  build_request request_;
  std::array<product, 3> products_{{
      {"--ptx FILE", "Write the PTX", ptx_of},
      {"--cubin FILE", "Write the cubin", cubin_of},
      {"--save FILE", "Write a saved kernel, which compile and run take as FILE",
       client::saved_form},
  }};
};

} // namespace

std::unique_ptr<command> make_compile_command() {
  return std::make_unique<compile_command>();
}

} // namespace gpubridge::cli
