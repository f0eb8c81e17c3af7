#pragma once

#include <stop_token>

#include "messages/linked_files.hpp"

namespace gpubridge::client {

/// Whether a file of the program has `main()`, or a launch outside device code.
bool starts_with_nvcc(const source& code);

/// Whether NVRTC's failure could be one that nvcc does not have.
bool may_suit_nvcc(const messages::compile_failure& by_nvrtc);

/// The job that a node should get after `first`, which is NVRTC's failure, or empty if NVRTC was
/// not tried. If there is none, the failure that best explains why. It blocks.
messages::compile_result<messages::compile_job> second_attempt(const messages::compile_job& job,
                                                               messages::compile_failure first,
                                                               std::stop_token stop);

/// The same without nvcc.
messages::compile_result<messages::compile_job> last_resort(const messages::compile_job& job,
                                                            messages::compile_failure first);

} // namespace gpubridge::client
