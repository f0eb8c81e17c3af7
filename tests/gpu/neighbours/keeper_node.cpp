#include <gpubridge/node.hpp>

#include "tests/gpu/neighbours/keeper.hpp"

int main(int argc, char** argv) {
  return gpubridge::node_main(argc, argv, {gpubridge::test::keeper_type()});
}
