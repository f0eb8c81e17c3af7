#include "cli/swarm_values.hpp"

#include <cmath>
#include <cstring>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "os/log.hpp"
#include "os/text.hpp"

namespace gpubridge::cli {

namespace {

using nlohmann::json;

/// Each number of a layout on its own.
std::vector<member_run> numbers_of(const value_layout& layout) {
  std::vector<member_run> numbers;
  for (const auto& run : layout.members) {
    const auto type = run.type == dtype::opaque ? dtype::u8 : run.type;
    for (std::uint32_t index = 0; index < run.count; ++index) {
      numbers.push_back(
          {type, run.offset_bytes + static_cast<std::uint32_t>(index * size_of(type)), 1});
    }
  }
  return numbers;
}

/// Calls `use` with a zero of that type.
template <class Use>
auto with_type(dtype type, Use use) {
  switch (type) {
  case dtype::boolean: return use(false);
  case dtype::i8: return use(std::int8_t{});
  case dtype::i16: return use(std::int16_t{});
  case dtype::i32: return use(std::int32_t{});
  case dtype::i64: return use(std::int64_t{});
  case dtype::u16: return use(std::uint16_t{});
  case dtype::u32: return use(std::uint32_t{});
  case dtype::u64: return use(std::uint64_t{});
  case dtype::f32: return use(0.0F);
  case dtype::f64: return use(0.0);
  default: return use(std::uint8_t{});
  }
}

template <class T>
std::optional<T> number_in(std::string_view word) {
  if constexpr (std::is_same_v<T, bool>) {
    return word == "true" || word == "false" ? std::optional(word == "true") : std::nullopt;
  } else {
    return whole_number<T>(word);
  }
}

} // namespace

result<std::uint64_t> parse_key(std::string_view text) {
  const auto refuse = [shown = os::printable(text.substr(0, 80))](const char* reason) {
    return fail(errc::invalid_argument, fmt::format("the key '{}' {}", shown, reason));
  };
  const auto is_digits = [](std::string_view word) {
    return !word.empty() && std::ranges::all_of(word, is_digit);
  };
  if (is_digits(text)) {
    const auto number = whole_number<std::uint64_t>(text);
    return number ? result<std::uint64_t>(*number) : refuse("has over 64 bits");
  }
  if (text.starts_with('"')) {
    const auto parsed = json::parse(text, nullptr, false);
    if (!parsed.is_string()) {
      return refuse("is no JSON string in UTF-8");
    }
    const auto& name = parsed.get_ref<const std::string&>();
    // A spreadsheet may put every cell in quotes.
    return is_digits(name) ? refuse("may be a number or a text; leave out the quotes, and for a "
                                    "text write text: before it")
                           : result<std::uint64_t>(key_of(name));
  }
  if (auto rest = text; consume(rest, "text:") && is_digits(rest)) {
    return key_of(rest);
  }
  const auto is_plain = [](char sign) {
    return is_identifier_character(sign) || contains("-.@:/", {&sign, 1}) ||
           static_cast<unsigned char>(sign) > 127;
  };
  if (text.empty() || !std::ranges::all_of(text, is_plain) || whole_number<double>(text) ||
      os::printable(text) != text) {
    return refuse(
        "is no whole number and no plain word in UTF-8; put any other text in double quotes");
  }
  return key_of(text);
}

result<void> parse_message(std::string_view text, const handler_info& handler, bytes& messages) {
  constexpr std::string_view separators = "[], \t";
  const auto refuse = [&](const std::string& reason) {
    return fail(errc::argument_mismatch, fmt::format("{} takes {}, {}", handler.name,
                                                     format_layout(handler.message), reason));
  };
  bool has_empty_cell = false;
  const auto next_word = [&] {
    const auto gap = text.substr(0, text.find_first_not_of(separators));
    text.remove_prefix(gap.size());
    const auto word = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(word.size());
    has_empty_cell |= !word.empty() && std::ranges::count(gap, ',') > 1;
    const bool is_quoted = word.size() > 2 && word.starts_with('"') && word.ends_with('"');
    return is_quoted ? word.substr(1, word.size() - 2) : word;
  };
  messages.resize(messages.size() + handler.message.size_bytes);
  const auto message = std::span(messages).last(handler.message.size_bytes);
  for (const auto& member : numbers_of(handler.message)) {
    const auto word = next_word();
    const bool is_stored = with_type(member.type, [&](auto zero) {
      const auto number = number_in<decltype(zero)>(word);
      if (number) {
        std::memcpy(&message[member.offset_bytes], &*number, sizeof zero);
      }
      return number.has_value();
    });
    if (!is_stored) {
      return refuse(word.empty() ? "and was given too little"
                                 : fmt::format("and '{}' is no {}", word.substr(0, 80),
                                               to_string(member.type)));
    }
  }
  if (has_empty_cell) {
    return refuse("and was given an empty cell");
  }
  return next_word().empty() ? result<void>() : refuse("and was given too much");
}

std::string format_value(std::span<const std::byte> value, const value_layout& layout) {
  std::vector<std::string> words;
  for (const auto& member : numbers_of(layout)) {
    words.push_back(with_type(member.type, [&](auto number) {
      std::memcpy(&number, &value[member.offset_bytes], sizeof number);
      return std::isfinite(static_cast<double>(number)) ? fmt::format("{}", number)
                                                        : fmt::format("\"{}\"", number);
    }));
  }
  if (words.size() <= 1) {
    return words.empty() ? "null" : words.front();
  }
  return fmt::format("[{}]", fmt::join(words, ", "));
}

std::string format_layout(const value_layout& layout) {
  constexpr std::uint32_t max_repeated = 4;
  std::vector<std::string> words;
  for (const auto& run : layout.members) {
    const auto type = to_string(run.type == dtype::opaque ? dtype::u8 : run.type);
    if (run.count > max_repeated) {
      words.push_back(fmt::format("[{} of {}]", run.count, type));
    } else {
      words.insert(words.end(), run.count, std::string(type));
    }
  }
  if (words.size() <= 1) {
    return words.empty() ? "nothing" : words.front();
  }
  return fmt::format("[{}]", fmt::join(words, ", "));
}

result<message_list> parse_lines(std::string_view text, const handler_info& handler) {
  message_list list;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const auto line = trimmed(take_until(text, '\n'));
    if (line.empty()) {
      continue;
    }
    std::size_t end = 0;
    for (bool is_quoted = false;
         end < line.size() && (is_quoted || !contains(" \t,", line.substr(end, 1))); ++end) {
      is_quoted ^= line[end] == '"';
      end += is_quoted && line[end] == '\\' ? 1 : 0;
    }
    end = std::min(end, line.size());
    auto parsed = parse_key(line.substr(0, end)).and_then([&](std::uint64_t key) {
      list.keys.push_back(key);
      return parse_message(line.substr(end), handler, list.messages);
    });
    if (!parsed) {
      parsed.error().message = fmt::format("line {}: {}", number, parsed.error().message);
      return fail(std::move(parsed.error()));
    }
  }
  return list;
}

} // namespace gpubridge::cli
