#pragma once

// How a buffer travels with a call or an answer. Its sender copies it on its own device, and sends
// a claim on that copy. The receiver redeems the claim, and a grain copies the data to its device.

#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <gpubridge/any_grain.hpp>
#include <gpubridge/cluster.hpp>

namespace gpubridge::detail {

template <class T>
inline constexpr bool is_buffer = std::is_base_of_v<any_buffer, T>;

/// What a parameter or an answer takes. Without a type, it takes any.
struct wanted_elements {
  std::optional<dtype> type{};
  std::size_t size_bytes = 1;
};

template <class Buffer>
inline constexpr wanted_elements elements_of{};

template <class T>
inline constexpr wanted_elements elements_of<buffer<T>>{dtype_of<T>, sizeof(T)};

/// The claim on a copy of `memory` as it is after the commands so far, which is also added to
/// `claims`.
nlohmann::json send_buffer(const any_buffer& memory, std::vector<shared_buffer>& claims);
/// The same as an answer, once the copy is made.
future<bytes> answer_with_buffer(const any_buffer& memory);

/// Ready when the data is there: for a grain's client on that grain's device, and otherwise where
/// it was.
future<any_buffer> receive_buffer(const cluster& receiver, const nlohmann::json& sent,
                                  wanted_elements wanted);
future<any_buffer> receive_answer(const any_grain& callee, future<bytes> answer,
                                  wanted_elements wanted);

/// As in `any_grain`, for arguments with those claims.
future<bytes> call_with_buffers(const any_grain& callee, std::string method, bytes arguments,
                                std::vector<shared_buffer> claims);
void send_with_buffers(const any_grain& callee, std::string method, bytes arguments,
                       std::vector<shared_buffer> claims);

} // namespace gpubridge::detail
