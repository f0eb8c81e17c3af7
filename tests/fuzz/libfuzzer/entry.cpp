// What libFuzzer calls. `fuzz_TARGET --seeds DIR` writes the target's seeds there instead.

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cluster/runtime/runtime.hpp"
#include "tests/fuzz/libfuzzer/word_mutator.hpp"
#include "tests/fuzz/parser.hpp"
#include "tests/fuzz/repository.hpp"

namespace {

using gpubridge::fuzz::parsers;

void write_seeds(const std::filesystem::path& folder) {
  for (char choice = 0; const auto& each : parsers()) {
    auto seeds = each.seeds();
    std::ranges::copy(gpubridge::fuzz::findings_of(each.name), std::back_inserter(seeds));
    for (int number = 0; const auto& seed : seeds) {
      std::ofstream file(folder / (std::string(each.name) + '-' + std::to_string(number++)));
      file.exceptions(std::ios::failbit | std::ios::badbit);
      file << choice << seed << std::flush;
    }
    ++choice;
  }
}

const gpubridge::fuzz::parser& chosen_by(std::uint8_t first) {
  return parsers()[first % parsers().size()];
}

std::string_view rest_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data) + 1, size - 1};
}

} // namespace

// The real one would bring CAF, and a fuzzer has no actors.
bool gpubridge::net::is_actor_thread() {
  return false;
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chose these names.
extern "C" {

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

int LLVMFuzzerInitialize(int* argc, char*** argv) {
  if (*argc == 3 && std::string_view((*argv)[1]) == "--seeds") {
    write_seeds((*argv)[2]);
    std::_Exit(0); // NVRTC does not free all that it allocates.
  }
  // libFuzzer's own limit is in wall time. This makes `ulimit -t` end a run as gracefully.
  std::signal(SIGXCPU, [](int) { std::raise(SIGUSR1); });
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) {
    return -1;
  }
  chosen_by(data[0]).read(rest_of(data, size));
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                    unsigned seed) {
  if (size < 2 || !chosen_by(data[0]).has_words || seed % 4 == 0) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  const auto text = gpubridge::fuzz::mutate_words(rest_of(data, size), seed);
  return 1 + text.copy(reinterpret_cast<char*>(data) + 1, max_size - 1);
}
}
// NOLINTEND(readability-identifier-naming)
