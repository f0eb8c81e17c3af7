#pragma once

#include "client/programs/source/nvcc_run.hpp"

namespace gpubridge::client {

inline constexpr std::string_view no_nvcc_advice =
    "Only nvcc compiles that, and no nvcc was found. Put one on PATH, or move the kernels to a "
    "file "
    "of their own";

/// Whether it has the form of "sm_90a".
bool is_gpu_architecture(std::string_view name);

/// Whether nvcc found each of the errors among `known`, which are NVRTC's.
bool confirms(const messages::compile_failure& by_nvcc, const std::vector<diagnostic>& known);

/// The job's program with PTX in place of CUDA C++, which holds the job's instances under their
/// names. A job without a target gets the oldest architecture that compiles, and one for the CPU
/// device the oldest from sm_80 on. Files named in `spared` stay as they are, unless they may hold
/// an instance. It blocks.
messages::compile_result<source> compile_with_nvcc(const messages::compile_job& job,
                                                   const nvcc_terms& terms,
                                                   const std::vector<std::string>& spared = {});

} // namespace gpubridge::client
