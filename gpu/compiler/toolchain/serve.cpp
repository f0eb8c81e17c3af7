#include "gpu/compiler/toolchain/serve.hpp"

#include "gpu/compiler/toolchain/file_guard.hpp"
#include "gpu/compiler/toolchain/landlock.hpp"
#include "gpu/compiler/toolchain/node_link.hpp"
#include "gpu/compiler/toolchain/standard_headers.hpp"

namespace gpubridge::gpu::compiler {

int serve(const std::vector<std::string>& command_line, cpu_translator translate) {
  if (command_line.size() != 3) {
    return refuse_manual_start();
  }
  limit_own_harm();
  auto front_end = nvrtc::load(command_line[1], command_line[2]);
  if (!front_end) {
    return refuse_jobs(front_end.error());
  }
  toolchain tools{*front_end, linker(command_line[1], front_end->major_version()), translate};

  auto visible = tools.back_end.files();
  visible.push_back(front_end->include_dir());
  guard_files(visible);
  amend_files([version = front_end->version()](const auto& file) {
    return amended_toolkit_header(file, version);
  });
  return serve_jobs(enter_landlock(visible), [&](const auto& job) { return build(job, tools); });
}

} // namespace gpubridge::gpu::compiler
