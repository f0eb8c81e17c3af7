#pragma once

// What a node and its worker process say to each other, over a socket that is the worker's
// standard input. Each message is a 64-bit length and then a value in the encoding of
// messages/codec.hpp.
//
//   worker  a greeting, once, when it has loaded its compiler and entered its sandbox
//   node    a compile_job   } any number of times, in turn
//   worker  a worker_reply  }

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <variant>

#include "messages/codec.hpp"

namespace gpubridge::gpu::compiler {

struct greeting {
  /// Why the worker cannot compile; it then exits.
  std::optional<error> failure;
  /// Why the sandbox could not be entered; empty where it was.
  std::string sandbox_problem;
};

using worker_reply = std::variant<compiled_code, messages::compile_failure>;

using frame_length = std::uint64_t;

template <class Message>
bytes make_frame(const Message& message) {
  bytes frame(sizeof(frame_length));
  messages::writer(frame).put(message);
  const frame_length length = frame.size() - sizeof(frame_length);
  std::memcpy(frame.data(), &length, sizeof(length));
  return frame;
}

} // namespace gpubridge::gpu::compiler
