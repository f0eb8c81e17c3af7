#include <gpubridge/detail/grain_glue.hpp>

#include <fmt/core.h>

namespace gpubridge::detail {

using nlohmann::json;

result<json> read_arguments(const invocation& call, std::size_t expected) {
  return read_cbor(call.arguments.span(), call.max_depth).and_then([&](json list) -> result<json> {
    if (list.is_binary()) {
      expand_arrays(list);
    }
    if (!list.is_array()) {
      return fail(errc::argument_mismatch, "the arguments are not a list");
    }
    if (list.size() != expected) {
      return fail(errc::argument_mismatch,
                  fmt::format("the method takes {} argument{}, but got {}", expected,
                              expected == 1 ? "" : "s", list.size()));
    }
    return list;
  });
}

error bad_buffer(std::size_t position, error cause) {
  cause.message = fmt::format("argument {}: {}", position, cause.message);
  cause.work = outcome::not_run;
  return cause;
}

error bad_argument(std::size_t position, const std::exception& thrown) {
  auto cause = conversion_failure(thrown);
  cause.message = fmt::format("argument {} does not fit: {}", position, cause.message);
  return cause;
}

error bad_answer(error cause) {
  cause.message = "the answer does not fit: " + cause.message;
  cause.work = outcome::unknown;
  return cause;
}

error bad_message(error cause) {
  cause.message = "a message does not fit: " + cause.message;
  return cause;
}

json error_as_argument(const error& cause) {
  return {{"error", {{"code", static_cast<unsigned>(cause.code)}, {"message", cause.message}}}};
}

error error_in_argument(const json& argument) {
  const auto& cause = argument.at("error");
  check_integer(cause.at("code"), 1, UINT8_MAX);
  return {cause.at("code").get<errc>(), cause.at("message").get<std::string>(), {}};
}

void hand_out(std::span<invocation> calls, std::vector<result<bytes>> answers) {
  const auto unanswered =
      std::ranges::count_if(calls, [](const invocation& call) { return !call.answer; });
  if (std::cmp_not_equal(unanswered, answers.size())) {
    throw bad_result({errc::out_of_range, fmt::format("the method gave {} answers for {} calls",
                                                      answers.size(), unanswered)});
  }
  for (auto next = answers.begin(); auto& call : calls) {
    if (!call.answer) {
      call.answer = std::move(*next++);
    }
  }
}

result<bytes> no_answer() {
  return bytes{std::byte{0xf6}}; // CBOR's null.
}

} // namespace gpubridge::detail
