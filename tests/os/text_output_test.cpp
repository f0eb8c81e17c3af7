#include "os/text_output.hpp"

#include <array>
#include <future>

#include "os/child_process.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

std::string read_all(int descriptor) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = ::read(descriptor, block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
  }
  return text;
}

TEST_CASE("text that a pipe does not take waits, and beyond the bound leaves a gap that is named") {
  auto pipe = must(os::make_pipe());
  std::string expected;
  std::uint64_t dropped = 0;
  std::future<std::string> heard;
  {
    os::text_output output({pipe.write.get(), nullptr, 1 << 20U, [](std::uint64_t pieces) {
                              return "[" + std::to_string(pieces) + "]";
                            }});
    // The first fills the pipe, so that no room comes free among the others.
    for (std::size_t number = 0; number < 3000; ++number) {
      const auto piece = std::string(number == 0 ? 200'000 : 1000, '.') + std::to_string(number);
      if (output.write(piece)) {
        expected += piece;
      } else {
        ++dropped;
      }
    }
    heard = std::async(std::launch::async, read_all, pipe.read.get());
    output.flush(std::chrono::minutes(1));
    CHECK(output.write("the end"));
  }
  pipe.write.reset();
  CHECK(dropped > 2000);
  CHECK(expected.size() > 1'000'000);
  CHECK((heard.get() == expected + "[" + std::to_string(dropped) + "]the end"));
}

} // namespace
} // namespace gpubridge::test
