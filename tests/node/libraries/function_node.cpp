// A node with a function that fails with the number of its process.

#include <unistd.h>

#include <gpubridge/node.hpp>

namespace gb = gpubridge;

int main(int argc, char** argv) {
  const auto where = [](void* /*stream*/) -> gb::result<void> {
    return gb::fail(gb::errc::unsupported, "in process " + std::to_string(::getpid()) + ".");
  };
  return gb::node_main(
      argc, argv, {},
      {{"where", gb::device_kind::cpu, where}, {"where", gb::device_kind::cuda, where}});
}
