#include "cli/version.hpp"

#include <vector>

#include <CLI/Version.hpp>
#include <fmt/format.h>
#include <nlohmann/json_fwd.hpp>
#include <openssl/crypto.h>
#include <sqlite3.h>

#include "cluster/runtime/seam/caf_release.hpp"
#include "cluster/transport/frame_guard.hpp"
#include "gpu/compiler/worker.hpp"

namespace gpubridge::cli {

namespace {

std::string those_built(std::initializer_list<std::pair<bool, const char*>> parts) {
  std::vector<std::string> names;
  for (const auto& [is_built, name] : parts) {
    if (is_built) {
      names.emplace_back(name);
    }
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

} // namespace

std::string version_text() {
  const auto compiler = gpu::compiler::toolchain_version();
  return fmt::format(
      "gpubridge {}\n"
      "back ends:  {}\n"
      "transports: {}; protocol {}\n"
      "compiler:   {}\n"
      "libraries:  CAF {}, OpenSSL {}, SQLite {}, fmt {}.{}.{}, "
      "nlohmann/json {}.{}.{}, CLI11 {}\n",
      GPUBRIDGE_VERSION,
      those_built({{GPUBRIDGE_WITH_CUDA != 0, "cuda"},
                   {GPUBRIDGE_WITH_CPU != 0, "cpu"},
                   {GPUBRIDGE_WITH_OPENCL != 0, "opencl"}}),
      those_built({{true, "tcp"}, {true, "tls"}, {GPUBRIDGE_WITH_UCX != 0, "ucx"}}),
      int{net::preface.back()}, compiler ? *compiler : "none; " + compiler.error().message,
      net::caf_release(), OpenSSL_version(OPENSSL_VERSION_STRING), sqlite3_libversion(),
      FMT_VERSION / 10000, FMT_VERSION / 100 % 100, FMT_VERSION % 100, NLOHMANN_JSON_VERSION_MAJOR,
      NLOHMANN_JSON_VERSION_MINOR, NLOHMANN_JSON_VERSION_PATCH, CLI11_VERSION);
}

} // namespace gpubridge::cli
