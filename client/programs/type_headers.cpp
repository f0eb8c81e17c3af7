#include "client/programs/type_headers.hpp"

#include <utility>

#include <fmt/core.h>

namespace gpubridge::client {

std::string type_headers_for(std::string_view code) {
  std::string lines;
  for (const auto& [word, header] : {std::pair{"std::complex", "complex"},
                                     {"__half", "cuda_fp16.h"},
                                     {"__nv_bfloat16", "cuda_bf16.h"},
                                     {"cuComplex", "cuComplex.h"},
                                     {"cuFloatComplex", "cuComplex.h"},
                                     {"cuDoubleComplex", "cuComplex.h"}}) {
    if (code.find(word) != std::string_view::npos) {
      lines += fmt::format("\n#include <{}>\n", header);
    }
  }
  return lines;
}

} // namespace gpubridge::client
