#include "gpu/compiler/toolchain/ptx_outline.hpp"

#include <algorithm>
#include <utility>

#include "gpu/ptx_tokens.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using kind = ptx_item::kind;

struct declaration {
  std::string_view name{};
  std::string_view type{};
  std::uint64_t element_bytes = 1;
  std::uint64_t count = 1;
  bool is_array = false;
  bool is_pointer = false;
};

bool is_type(std::string_view token) {
  return token.size() > 2 && token[0] == '.' && contains("bfsu", token.substr(1, 1)) &&
         is_digit(token[2]);
}

/// Calls `visit` with each token up to the sign that closes the one just read.
template <class Visit>
void read_group(ptx_tokens& tokens, std::string_view open, std::string_view close, Visit visit) {
  int depth = 1;
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    depth += static_cast<int>(token == open) - static_cast<int>(token == close);
    if (depth == 0) {
      return;
    }
    visit(token);
  }
}

void skip_group(ptx_tokens& tokens, std::string_view open, std::string_view close) {
  read_group(tokens, open, close, [](std::string_view) {});
}

/// Reads up to the end of a name and its dimensions.
declaration read_declaration(ptx_tokens& tokens) {
  declaration read;
  for (auto token = tokens.next(); !token.empty() && token != ";"; token = tokens.next()) {
    if (ptx_tokens::is_name(token)) {
      read.name = token;
      break;
    }
    if (token == "(") {
      skip_group(tokens, "(", ")");
    } else if (is_type(token)) {
      read.type = token;
      read.element_bytes *= leading_number(token.substr(2)) / 8 * (token.ends_with("x2") ? 2 : 1);
    } else if (token == ".v2" || token == ".v4") {
      read.element_bytes *= leading_number(token.substr(2));
      read.is_array = true;
    }
    read.is_pointer |= token == ".ptr";
  }
  while (tokens.peek() == "[") {
    tokens.next();
    read.count *= leading_number<std::uint64_t>(tokens.peek());
    read.is_array = true;
    skip_group(tokens, "[", "]");
  }
  return read;
}

/// PTX calls every integer unsigned, and an address an integer.
parameter parameter_of(const declaration& read) {
  parameter described{static_cast<std::uint32_t>(read.element_bytes * read.count)};
  if (read.is_array) {
    return described;
  }
  if (read.is_pointer) {
    described.kind = parameter_kind::pointer;
  } else if (read.type.starts_with(".f")) {
    described.kind = parameter_kind::floating;
    described.type = parse_dtype(read.type.substr(1)).value_or(dtype::opaque);
  } else if (!read.type.starts_with(".b") && described.size_bytes < sizeof(std::uint64_t)) {
    described.kind = parameter_kind::integer;
  }
  return described;
}

std::uint32_t read_thread_count(ptx_tokens& tokens) {
  auto count = leading_number(tokens.next());
  while (tokens.peek() == ",") {
    tokens.next();
    count *= leading_number(tokens.next());
  }
  return count;
}

bool is_atomic(std::string_view word) {
  return word.starts_with("atom.") || word.starts_with("red.") || word.starts_with("sured.") ||
         word.starts_with("multimem.red.");
}

void read_body(ptx_tokens& tokens, ptx_item& function,
               const std::vector<std::string_view>& parameter_names) {
  // A parameter that is loaded into a register, which is then converted as an address, is a
  // pointer.
  std::map<std::string_view, std::size_t> loaded_from;
  read_group(tokens, "{", "}", [&](std::string_view token) {
    function.uses_atomics |= is_atomic(token);
    function.declares_shared_memory |= token == ".shared";
    function.reads_grid_workspace |= token == "%envreg1";
    function.traps |= token == "trap";
    function.has_dynamic_stack |=
        token == ".callprototype" || token == ".calltargets" || token.starts_with("alloca.");
    if (token == "ld.param.u64" || token == "ld.param.b64" || token == "cvta.to.global.u64") {
      auto ahead = tokens;
      const auto output = ahead.next();
      ahead.next();
      if (const auto input = ahead.next(); input == "[") {
        loaded_from[output] =
            std::ranges::find(parameter_names, ahead.next()) - parameter_names.begin();
      } else if (const auto origin = loaded_from.find(input);
                 origin != loaded_from.end() && origin->second < parameter_names.size()) {
        function.parameters[origin->second].kind = parameter_kind::pointer;
      }
    } else if (ptx_tokens::is_name(token) && !token.starts_with('%') && !contains(token, ".")) {
      function.mentions.push_back(token);
    }
  });
}

void read_function(ptx_tokens& tokens, ptx_item& function) {
  function.name = read_declaration(tokens).name;
  // Only a scalar has a name here, as only a scalar can be a pointer.
  std::vector<std::string_view> parameter_names;
  for (auto token = tokens.next(); !token.empty() && token != ";"; token = tokens.next()) {
    if (token == ".param") {
      const auto read = read_declaration(tokens);
      parameter_names.push_back(read.is_array ? std::string_view() : read.name);
      function.parameters.push_back(parameter_of(read));
    } else if (token == ".maxntid") {
      function.bounds.most = read_thread_count(tokens);
    } else if (token == ".reqntid") {
      function.bounds.exactly = read_thread_count(tokens);
    } else if (token == ".pragma") {
      skip_group(tokens, {}, ";");
    } else if (token == "{") {
      function.is_definition = true;
      read_body(tokens, function, parameter_names);
      return;
    }
  }
}

void read_variable(ptx_tokens& tokens, ptx_item& variable) {
  const auto read = read_declaration(tokens);
  std::uint64_t values = 1;
  read_group(tokens, {}, ";", [&](std::string_view token) {
    values += token == "," ? 1 : 0;
    if (ptx_tokens::is_name(token)) {
      variable.mentions.push_back(token);
    }
  });
  variable.name = read.name;
  if (!read.is_array && !read.type.empty()) {
    variable.type = parse_dtype(read.type.substr(1)).value_or(dtype::opaque);
  }
  variable.is_definition = variable.linkage != ".extern";
  // An array without a length has that of its initialiser, or else is defined elsewhere.
  variable.size_bytes =
      read.element_bytes * (read.count == 0 && variable.is_definition ? values : read.count);
}

ptx_item read_item(ptx_tokens& tokens, std::string_view first) {
  const char* const start = tokens.position() - first.size();
  ptx_item item;
  auto token = first;
  if (token == ".visible" || token == ".extern" || token == ".weak" || token == ".common") {
    item.linkage = std::exchange(token, tokens.next());
  }
  if (token == ".entry" || token == ".func") {
    item.is = token == ".entry" ? kind::kernel : kind::function;
    read_function(tokens, item);
  } else if (token == ".global" || token == ".const" || token == ".shared") {
    item.is = token == ".shared" ? kind::shared_variable : kind::variable;
    read_variable(tokens, item);
  } else {
    skip_group(tokens, {}, ";");
  }
  item.text = {start, tokens.position()};
  return item;
}

} // namespace

ptx_outline::ptx_outline(std::string_view text) {
  ptx_tokens tokens(text);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token == ".version") {
      version_ = tokens.next();
    } else if (token == ".target") {
      target_ = tokens.next();
    } else if (token == ".file") {
      tokens.skip_line();
    } else if (token == ".section") {
      skip_group(tokens, {}, "{");
      skip_group(tokens, "{", "}");
    } else if (token.starts_with('.') && token != ".address_size") {
      items_.push_back(read_item(tokens, token));
      if (const auto& item = items_.back(); item.is_definition || !by_name_.contains(item.name)) {
        by_name_[item.name] = items_.size() - 1;
      }
    }
  }
}

ptx_usage ptx_outline::usage_of(const ptx_item& kernel) const {
  ptx_usage usage;
  bool reads_grid_workspace = false;
  bool traps = false;
  std::set<std::size_t> reached;
  for (std::vector<const ptx_item*> waiting{&kernel}; !waiting.empty();) {
    const auto& item = *waiting.back();
    waiting.pop_back();
    reads_grid_workspace |= item.reads_grid_workspace;
    traps |= item.traps;
    usage.unbounded_stack |= item.has_dynamic_stack;
    usage.atomics |= item.uses_atomics;
    usage.shared_memory |= item.declares_shared_memory || item.is == kind::shared_variable;
    usage.child_launches |= item.name.starts_with("__cudaCDP2LaunchDevice") ||
                            item.name.starts_with("cudaLaunchDevice");
    for (const auto name : item.mentions) {
      // A kernel that is mentioned is launched, not called, and has resources of its own.
      if (const auto found = by_name_.find(name); found != by_name_.end() &&
                                                  items_[found->second].is != kind::kernel &&
                                                  reached.insert(found->second).second) {
        waiting.push_back(&items_[found->second]);
      }
    }
  }
  // A grid's barrier traps unless the launch gave it a workspace. Reading alone is no sign of one:
  // unoptimised code does that for every `this_grid()`.
  usage.grid_sync = reads_grid_workspace && traps;
  usage.unbounded_stack |= has_recursion(reached);
  return usage;
}

/// Takes away the functions that nothing calls, until none or only circles are left.
bool ptx_outline::has_recursion(const std::set<std::size_t>& reached) const {
  std::map<std::string_view, std::size_t> callers;
  for (const auto index : reached) {
    if (items_[index].is == kind::function) {
      callers.emplace(items_[index].name, 0);
    }
  }
  const auto for_each_callee = [&](std::string_view caller, auto visit) {
    for (const auto name : items_[by_name_.at(caller)].mentions) {
      if (const auto callee = callers.find(name); callee != callers.end()) {
        visit(callee->first, callee->second);
      }
    }
  };
  for (const auto& each : callers) {
    for_each_callee(each.first, [](std::string_view, std::size_t& count) { ++count; });
  }
  std::vector<std::string_view> uncalled;
  for (const auto& [name, count] : callers) {
    if (count == 0) {
      uncalled.push_back(name);
    }
  }
  for (std::size_t next = 0; next < uncalled.size(); ++next) {
    for_each_callee(uncalled[next], [&](std::string_view name, std::size_t& count) {
      if (--count == 0) {
        uncalled.push_back(name);
      }
    });
  }
  return uncalled.size() < callers.size();
}

std::optional<source_line> source_line_of(std::string_view ptx, std::uint32_t ptx_line) {
  std::string_view file_number;
  source_line place;
  std::map<std::string_view, std::string_view> files;
  for (std::uint32_t line = 1; !ptx.empty(); ++line) {
    ptx_tokens tokens(take_until(ptx, '\n'));
    if (const auto directive = tokens.next(); directive == ".loc" && line <= ptx_line) {
      file_number = tokens.next();
      place.line = leading_number(tokens.next());
    } else if (directive == ".file") {
      const auto number = tokens.next();
      files[number] = tokens.next();
    }
  }
  // The name has the working folder, the root, before it.
  auto quoted = files[file_number];
  quoted.remove_prefix(std::min(quoted.find_first_not_of("\"/"), quoted.size()));
  place.file = take_until(quoted, '"');
  return place.file.empty() || place.line == 0 ? std::nullopt : std::optional(place);
}

} // namespace gpubridge::gpu::compiler
