#include "actors/grains/call_answer.hpp"

#include <fmt/core.h>

namespace gpubridge::actors {

messages::grain_answer answer_to(detail::invocation call, const detail::grain_method& method,
                                 const result<void>& whole, std::uint64_t limit_bytes) {
  auto& given = call.answer;
  auto answer =
      given && (whole || !*given) ? std::move(*given) : result<bytes>(fail(whole.error()));
  if (answer && answer->size() > limit_bytes) {
    answer = fail(errc::limit_exceeded,
                  fmt::format("an answer of {} bytes is over the limit message_bytes of {}",
                              answer->size(), limit_bytes),
                  outcome::unknown);
  }
  if (answer) {
    return {std::move(*answer)};
  }
  answer.error().message = fmt::format("{}: {}", method.name, answer.error().message);
  return {{}, std::move(answer.error())};
}

} // namespace gpubridge::actors
