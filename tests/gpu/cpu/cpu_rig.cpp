#include "tests/gpu/cpu/cpu_rig.hpp"

#include "gpu/cpu/translate.hpp"

namespace gpubridge::test {

cpu_rig::cpu_rig(const gpu::cpu::device_options& options)
    : rig([options](const gpu::loss_handler&) { return gpu::cpu::open_device(options); }) {}

program_on_device cpu_rig::load_ptx(std::string_view definitions,
                                    const std::vector<std::string>& kernels) {
  const auto code =
      std::make_shared<const compiled_code>(must(translate_ptx(definitions, kernels)));
  for (const auto& kernel : code->kernels) {
    if (!kernel.unsupported.empty()) {
      FAIL("it was refused for ", kernel.unsupported.front());
    }
  }
  return {code, must(try_load(code))};
}

result<void> cpu_rig::run_apart(gpu::launch_operation launch) {
  return submit(*device().open_stream(), {std::move(launch)}).get();
}

result<compiled_code> translate_ptx(std::string_view definitions,
                                    const std::vector<std::string>& kernels) {
  compiled_code code;
  code.name = "test.ptx";
  code.target = {"cpu"};
  code.ptx = ".version 8.0\n.target sm_90\n.address_size 64\n" + std::string(definitions);
  for (const auto& name : kernels) {
    code.kernels.push_back({name, name, name});
  }
  return gpu::cpu::translate(code).map([&] { return code; });
}

} // namespace gpubridge::test
