#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include <fmt/format.h>

#include "cli/commands/command.hpp"
#include "cli/kernel_argument.hpp"
#include "cli/operands.hpp"
#include "cli/source_flags.hpp"
#include "os/system_error.hpp"

namespace gpubridge::cli {

namespace {

result<std::string> parse_device_name(const std::string& text) {
  const auto is_of_kind = [&](std::string_view kind) {
    return text == kind || node::device_ordinal(text, kind);
  };
  if (text == "cpu" || is_of_kind("cuda") || is_of_kind("opencl")) {
    return text;
  }
  return fail(errc::invalid_argument, "expected cpu, cuda[:N] or opencl[:N]");
}

result<std::uint32_t> parse_shared_bytes(std::string_view text) {
  const auto size = node::parse_byte_size(text);
  if (size && *size > UINT32_MAX) {
    return fail(errc::invalid_argument, "expected less than 4 GiB");
  }
  return size.map([](std::uint64_t count) { return static_cast<std::uint32_t>(count); });
}

/// Prints a kernel's text on the waiting thread, as a slow reader must not hold up the runtime's.
class output_relay {
public:
  void add(std::string_view text) {
    const std::scoped_lock lock(mutex_);
    text_ += text;
    changed_.notify_one();
  }

  void end(result<void> outcome) {
    const std::scoped_lock lock(mutex_);
    outcome_ = std::move(outcome);
    changed_.notify_one();
  }

  result<void> print_until_end() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return outcome_ || !text_.empty(); });
      if (text_.empty()) {
        return *outcome_;
      }
      const auto text = std::exchange(text_, {});
      lock.unlock();
      if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() ||
          std::fflush(stdout) != 0) {
        return os::system_failure("cannot write to standard output");
      }
      lock.lock();
    }
  }

private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string text_;
  std::optional<result<void>> outcome_;
};

class run_command final : public command {
public:
  void declare(node::command_line& line) override {
    const auto add_argument = [this](const std::string& text) {
      if (given_.empty() && source_.take_as_file(text)) {
        return result<void>();
      }
      return parse_kernel_argument(text).map([&](auto one) { given_.push_back(std::move(one)); });
    };
    const auto add_variable = [this](const std::string& text) {
      return parse_variable_value(text).map(
          [&](auto one) { variables_.push_back(std::move(one)); });
    };
    source_.declare_file(line);
    line.positional("ARG", node::binding(add_argument, {}, node::binding::arity::many),
                    "More files to link, then the kernel's arguments, in the forms below");
    line.option("--entry NAME", entry_, "The kernel, as in scale or 'ns::sum<float, 256>'")
        .required();
    line.option("--grid X[,Y[,Z]]", node::parsed_by(shape_.grid, parse_extent), "Blocks")
        .required();
    line.option("--block X[,Y[,Z]]", node::parsed_by(shape_.block, parse_extent), "Threads a block")
        .required();
    line.option("--shared BYTES", node::parsed_by(shape_.dynamic_shared_bytes, parse_shared_bytes),
                "Dynamic shared memory a block");
    line.option("--variable NAME=ARG", node::binding(add_variable, {}, node::binding::arity::many),
                "The value of a __constant__ or __device__ variable");
    line.setting("--device NAME", node::parsed_by(device_name_, parse_device_name),
                 "Such as cpu, cuda, cuda:1 or opencl (default: the best)");
    line.setting("--timeout DURATION", timeout_,
                 "For the kernel itself, without compiling and copying");
    source_.declare_options(line);
    line.footer(
        "Forms of ARG, where TYPE is bool, i8 to i64, u8 to u64, f16, bf16, f32, f64, c64 or "
        "c128:\n"
        "  TYPE:VALUE             A value, as in i32:5, f64:2.5 or c64:1,-2\n"
        "  TYPExN:VALUES          A vector, as in f32x4:1,2,3,4\n"
        "  in:FILE                A buffer with the data of a .npy file\n"
        "  out:FILE:TYPE:COUNT    A buffer of zeros, saved afterwards; COUNT may be a "
        "shape, as in 32,32\n"
        "  inout:INPUT:OUTPUT     A buffer with the data of INPUT, saved afterwards as "
        "OUTPUT\n"
        "  as:TYPE:BUFFER         The bytes of a buffer as another type, as in as:f32:in:a.npy\n"
        "  null                   A null pointer\n"
        "  '{ARG,ARG,...}'        A struct, in which a buffer is a pointer\n"
        "  '[ARG,ARG,...]'        A table: a buffer of pointers, of structs or of values\n\n"
        "Example:\n"
        "  gpubridge run add.cu --entry add --grid 4 --block 256 \\\n"
        "      in:a.npy in:b.npy out:c.npy:f32:1024 i32:1024");
  }

  result<report> execute(session& work) override {
    auto code = source_.read(work.outputs());
    if (!code) {
      return fail(code.error());
    }
    operands given;
    if (auto opened = given.open(given_, variables_, work.outputs()); !opened) {
      return fail(opened.error());
    }
    if (device_name_.empty() && code->options.check_bounds) {
      device_name_ = "cpu";
    }
    if (device_name_ == "cpu" || node::device_ordinal(device_name_, "cuda")) {
      work.use_only({device_name_});
    } else if (device_name_.starts_with("opencl")) {
      work.use_apart(device_name_ == "opencl" ? "opencl:0" : device_name_);
    }
    const auto nodes = work.connect();
    if (!nodes) {
      return fail(nodes.error());
    }
    const auto where = nodes->device({.name = device_name_});
    if (const auto found = where.ready().get(); !found) {
      return fail(found.error());
    }
    const build_request request{{entry_}, where.info().target.architecture};
    const auto whole = nodes->compile(std::move(*code), request);
    const auto kernel = whole.entry(entry_);
    const auto built = kernel.warm(where).get();
    if (!built) {
      return fail(built.error());
    }
    print_diagnostics(*built->from.code);
    work.end_stage("compile");
    const auto commands = where.queue();
    if (auto assigned = given.assign_variables(whole, *built->from.code, commands); !assigned) {
      return fail(assigned.error());
    }
    return launch(kernel, commands, given, work).map([&](auto written) {
      return report(
          run_report{where.info(), built->info.name, built->from.cache, std::move(written)});
    });
  }

private:
  result<std::vector<written_array>> launch(const any_kernel& kernel, const queue& commands,
                                            operands& given, session& work) const {
    const auto arguments = given.allocate(commands);
    // Launching no threads finds wrong arguments before what may be a long upload.
    commands.launch_with(kernel, over(0), arguments);
    if (const auto sent =
            commands.flush().get().and_then([&] { return given.upload_inputs(commands); });
        !sent) {
      return fail(sent.error());
    }
    work.end_stage("upload");
    if (const auto ran = run_kernel(kernel, commands, arguments); !ran) {
      return fail(ran.error());
    }
    work.end_stage("kernel");
    auto written = given.save_outputs(commands, work.outputs());
    work.end_stage("download");
    return written;
  }

  result<void> run_kernel(const any_kernel& kernel, const queue& commands,
                          std::span<const argument> arguments) const {
    const auto relay = std::make_shared<output_relay>();
    commands.on_output([relay](std::string_view text) { relay->add(text); });
    commands.launch_with(kernel, shape_, arguments);
    // A handler would hold on to the cluster, and might be the last to, after `main` has returned.
    const std::jthread waiter([&] { relay->end(commands.flush().within(timeout_).get()); });
    auto ran = relay->print_until_end();
    if (!ran) {
      commands.cancel();
    }
    if (ran || ran.error().code != errc::timed_out) {
      return ran;
    }
    return fail(errc::timed_out,
                fmt::format("the kernel {} was cancelled: it still ran after the --timeout of {} s",
                            entry_, std::chrono::duration<double>(timeout_).count()),
                outcome::unknown);
  }

  source_flags source_;
  std::vector<kernel_argument> given_;
  std::vector<variable_value> variables_;
  std::string entry_;
  launch_shape shape_;
  std::string device_name_;
  std::chrono::milliseconds timeout_ = client_options{}.timeout;
};

} // namespace

std::unique_ptr<command> make_run_command() {
  return std::make_unique<run_command>();
}

} // namespace gpubridge::cli
