#include "messages/linked_files.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "messages/entry_lookup.hpp"
#include "os/text.hpp"

namespace gpubridge::messages {

namespace {

constexpr auto npos = std::string_view::npos;

/// "sum" for "ns::sum<float>".
std::string_view template_name(std::string_view instance) {
  auto name = instance.substr(0, instance.find('<'));
  name = name.substr(0, name.find_last_not_of(' ') + 1);
  return name.substr(name.find_last_of(": ") + 1);
}

/// A file that only declares a template has the instance's symbol, but not its code.
bool defines(std::string_view ptx, const std::string& instance) {
  const auto name_at = ptx.rfind(' ' + instance + '\n');
  const auto note_at = ptx.rfind(kernel_note_start, name_at);
  if (name_at == npos || note_at == npos) {
    return false;
  }
  const auto symbol_at = note_at + kernel_note_start.size();
  const auto entry = fmt::format(".entry {}", ptx.substr(symbol_at, name_at - symbol_at));
  return ptx.find(entry) != npos && ptx.find(".extern " + entry) == npos;
}

/// Compiles a file with as many of its instances as it knows. `refusals` gets the others.
compile_result<std::string> compile_with_known(compile_job job, const file_compiler& compile,
                                               std::map<std::string, compile_failure>& refusals) {
  const auto is_refusal = [](const compile_result<std::string>& ptx) {
    return !ptx && ptx.error().cause.code == errc::entry_not_found;
  };
  auto ptx = compile(job);
  if (!is_refusal(ptx)) {
    return ptx;
  }
  const auto offered = std::exchange(job.instances, {});
  for (const auto& instance : offered) {
    auto alone = job;
    alone.instances = {instance};
    if (offered.size() > 1) {
      ptx = compile(alone);
    }
    if (is_refusal(ptx)) {
      refusals.emplace(instance, ptx.error());
    } else {
      job.instances.push_back(instance);
    }
  }
  return compile(job);
}

} // namespace

std::string kernel_note(std::string_view symbol, std::string_view name) {
  auto note = fmt::format("{}{} {}", kernel_note_start, symbol, name);
  std::ranges::replace_if(note, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return note + '\n';
}

std::string without_lines(std::string_view ptx) {
  std::string kept;
  kept.reserve(ptx.size());
  while (!ptx.empty()) {
    auto line = ptx.substr(0, std::min(ptx.find('\n'), ptx.size() - 1) + 1);
    const auto words = line.substr(std::min(line.find_first_not_of(" \t"), line.size()));
    const auto directive = words.substr(0, words.find_first_of(" \t"));
    if (directive == ".section" && words.find(".debug_str") != npos) {
      line = ptx.substr(0, std::min(ptx.find('}'), ptx.size() - 1) + 1);
    } else if (directive != ".loc" && directive != ".file" && line != own_lines_note) {
      kept += line;
    }
    ptx.remove_prefix(line.size());
  }
  return kept;
}

bool asks_for_lines(const compile_options& options) {
  return options.line_info || options.debug_info || options.check_bounds;
}

result<void> check_instances(const std::vector<std::string>& instances) {
  for (const auto& instance : instances) {
    if (instance.find_first_not_of(" \t\r\n") == npos) {
      return fail(errc::empty_entry, "the kernel's name is empty");
    }
    if (instance.find_first_of("\n\r") != npos) {
      return fail(errc::invalid_argument, "a kernel's name must be on one line: " + instance);
    }
  }
  return {};
}

std::string name_expression(std::string_view instance) {
  const auto name = without_parameters(instance);
  const auto open = instance.find('(', name.size());
  // A cast is how C++ picks one of several overloads.
  return open == npos ? std::string(name)
                      : fmt::format("static_cast<void (*){}>({})", instance.substr(open), name);
}

error refusal_of_instance(std::string_view instance, std::string_view file,
                          std::string_view complaint) {
  if (complaint.find("cannot determine which instance of overloaded function") != npos) {
    return {
        errc::ambiguous_entry,
        fmt::format("'{0}' is ambiguous in {1}; add its parameter types, as in '{0}(int*, int)'",
                    instance, file)};
  }
  return {errc::entry_not_found,
          fmt::format("'{}' names no instance of a kernel template: {}", instance, complaint)};
}

std::optional<diagnostic> read_instantiation(std::string_view line, std::string_view file) {
  constexpr std::string_view marker = " at line ";
  const auto at = line.rfind(marker);
  if (!line.starts_with("          ") || at == npos || !contains(line, "instantiation of ")) {
    return std::nullopt;
  }
  const auto place = line.substr(at + marker.size());
  auto what = trimmed(line.substr(0, at));
  consume(what, "detected during ");
  return diagnostic{severity::note,
                    std::string(contains(place, " of ") ? after(place, " of ") : file),
                    leading_number(place), std::string(what)};
}

bool mentions(const source& code, std::string_view word) {
  return after_word(code.text, word) ||
         std::ranges::any_of(code.options.headers, [&](const header& each) {
           return after_word(each.text, word).has_value();
         });
}

std::vector<source> files_of(const source& code) {
  std::vector<source> files{{code.text, code.name, code.written_in, code.options}};
  for (const auto& [text, name, written_in, headers] : code.linked) {
    auto& all = files.emplace_back(source{text, name, written_in, code.options}).options.headers;
    for (const auto& own : headers) {
      std::erase_if(all, [&](const header& shared) { return shared.name == own.name; });
    }
    all.insert(all.end(), headers.begin(), headers.end());
  }
  return files;
}

compile_result<std::vector<source>> compile_files(const compile_job& job,
                                                  const file_compiler& compile) {
  auto files = files_of(job.code);
  auto missing = job.instances;
  std::map<std::string, compile_failure> refusals;
  for (auto& file : files) {
    if (file.written_in != language::cuda) {
      continue;
    }
    compile_job part{file, missing, job.target};
    part.is_last_resort = job.is_last_resort;
    if (files.size() > 1) {
      std::erase_if(part.instances,
                    [&](const auto& instance) { return !mentions(file, template_name(instance)); });
    }
    auto ptx =
        files.size() > 1 ? compile_with_known(std::move(part), compile, refusals) : compile(part);
    if (!ptx) {
      return tl::unexpected(std::move(ptx.error()));
    }
    std::erase_if(missing, [&](const auto& instance) { return defines(*ptx, instance); });
    file.text = std::move(*ptx);
    file.written_in = language::ptx;
    file.options.headers.clear();
  }
  for (const auto& instance : missing) {
    if (const auto refused = refusals.find(instance); refused != refusals.end()) {
      return tl::unexpected(refused->second);
    }
  }
  return files;
}

} // namespace gpubridge::messages
