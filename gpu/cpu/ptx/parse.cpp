#include "gpu/cpu/ptx/parse.hpp"

#include "gpu/cpu/ptx/function_parser.hpp"
#include "gpu/cpu/ptx/opcodes.hpp"

namespace gpubridge::gpu::cpu::ptx {
namespace {

class module_parser {
public:
  explicit module_parser(std::string_view text) : in_(text), text_(text) {
    // From sm_80 on, cooperative groups find room for tiles of several warps at this register.
    module_.variables.push_back({"%reserved_smem_offset_1", space::shared, 1024, 16});
    scope_.variables.emplace(module_.variables.back().name, 0);
  }

  result<module> run() {
    if (in_.peek() != ".version") {
      in_.complain_expected("'.version'");
    }
    while (!in_.at_end()) {
      parse_directive();
    }
    if (in_.failure()) {
      return fail(*in_.failure());
    }
    module_.addressed = std::move(scope_.addressed);
    module_.places = scope_.lines.describe_places();
    return std::move(module_);
  }

private:
  void parse_directive() {
    if (in_.accept(".version")) {
      in_.take_literal();
    } else if (in_.accept(".target")) {
      do {
        in_.take_name();
      } while (in_.accept(","));
    } else if (in_.accept(".address_size")) {
      in_.expect("64");
    } else if (in_.accept(".file")) {
      scope_.lines.parse_file(in_);
    } else if (in_.accept(".section")) {
      in_.skip_past("}");
    } else if (in_.accept(".pragma") || in_.accept(".alias")) {
      in_.skip_past(";");
    } else {
      parse_definition();
    }
  }

  std::size_t position() const {
    return in_.at_end() ? text_.size() : static_cast<std::size_t>(in_.peek().data() - text_.data());
  }

  void parse_definition() {
    const auto start = position();
    const bool external = in_.accept(".extern");
    while (in_.accept(".visible") || in_.accept(".weak") || in_.accept(".common")) {
    }
    if (in_.peek() == ".entry" || in_.peek() == ".func") {
      const auto addressed = scope_.addressed.size();
      if (auto parsed = parse_function(in_, scope_); parsed.has_body) {
        parsed.text = text_.substr(start, position() - start);
        parsed.takes_new_address = scope_.addressed.size() > addressed;
        module_.functions.push_back(std::move(parsed));
      }
      return;
    }
    const auto where = in_.at_directive() ? find_space(in_.peek().substr(1)) : std::nullopt;
    if (where != space::global && where != space::shared) {
      in_.complain_expected("a function or a variable");
      return;
    }
    in_.take();
    const auto declared = parse_declared_type(in_);
    do {
      // It is declared before its initialiser is read, which may point into it.
      const auto next = static_cast<std::uint32_t>(module_.variables.size());
      const auto index = scope_.variables.try_emplace(in_.peek(), next).first->second;
      module_.variables.resize(scope_.variables.size());
      module_.variables[index] = parse_variable(in_, *where, declared, scope_);
      module_.variables[index].external = external;
    } while (in_.accept(","));
    in_.expect(";");
  }

  lexer in_;
  std::string_view text_;
  module module_;
  module_scope scope_;
};

} // namespace

result<module> parse(std::string_view text) {
  return module_parser(text).run();
}

} // namespace gpubridge::gpu::cpu::ptx
