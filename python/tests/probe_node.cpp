// A node with a grain type and a native function, for Python to call.

#include <algorithm>
#include <numeric>

#include <gpubridge/gpubridge.hpp>
#include <gpubridge/node.hpp>

namespace gb = gpubridge;

struct probe {
  nlohmann::json echo(const nlohmann::json& value) const { return value; }
  double sum(const std::vector<float>& values) const {
    return std::accumulate(values.begin(), values.end(), 0.0);
  }
  int add(int amount) { return total += amount; }
  void fail() const { throw std::runtime_error("as it was asked to"); }
  gb::buffer<float> bounce(gb::buffer<float> values) const { return values; }
  void announce(gb::grain_context& self, const std::string& topic) const {
    self.publish(topic, total);
  }

  int total = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(probe, total)
GPUBRIDGE_GRAIN(probe, "probe", echo, sum, add, fail, bounce, announce);

namespace {

gb::result<void> cap(void* /*stream*/, std::span<float> values, float most) {
  for (float& value : values) {
    value = std::min(value, most);
  }
  return {};
}

} // namespace

int main(int argc, char** argv) {
  return gb::node_main(argc, argv, {gb::host<probe>()}, {{"cap", gb::device_kind::cpu, cap}});
}
