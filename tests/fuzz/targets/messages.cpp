// What a peer sends: a connection's stream of frames, and the message in each.

#include <algorithm>
#include <ranges>

#include "cluster/transport/frame_reader.hpp"
#include "messages/codec.hpp"
#include "messages/protocol.hpp"
#include "tests/fuzz/parser.hpp"

namespace gpubridge::fuzz {

namespace {

using namespace messages;

constexpr std::uint64_t max_frame_bytes = std::uint64_t{32} << 20U;

std::string framed(const message& value) {
  bytes out;
  std::vector<borrowed_blob> borrowed;
  const auto size = append_frame(out, borrowed, value);
  auto frame = text_of(out);
  for (const auto& blob : std::views::reverse(borrowed)) {
    frame.insert(blob.position, text_of(blob.data.span()));
  }
  require(frame.size() == size, "a frame has the size that was reported");
  return frame;
}

std::string encoded(const message& value) {
  return framed(value).substr(sizeof(std::uint32_t));
}

result<void> read_message(std::string_view input) {
  const auto value = decode_message({nullptr, bytes_of(input)});
  if (value) {
    const auto sent = encoded(*value);
    const auto again = decode_message({nullptr, bytes_of(sent)});
    require(again && encoded(*again) == sent, "a message that was read can be passed on");
  }
  return verdict(value);
}

/// The frames, or else the error.
result<std::vector<std::string>> frames_in(std::string_view stream, std::size_t piece_bytes) {
  std::vector<std::string> frames;
  net::frame_reader reader(max_frame_bytes, [&](const shared_bytes& frame) {
    frames.push_back(text_of(frame.span()));
    return true;
  });
  for (std::size_t at = 0; at < stream.size(); at += piece_bytes) {
    if (auto taken = reader.read(bytes_of(stream.substr(at, piece_bytes)), -1, nullptr); !taken) {
      return fail(taken.error());
    }
  }
  return frames;
}

result<void> read_stream(std::string_view input) {
  const auto whole = frames_in(input, input.size());
  require(frames_in(input, 1 + (input.size() / 16) + (input.size() % 7)) == whole,
          "frames do not depend on how a stream arrives");
  if (whole && !whole->empty()) {
    // The first stands for the preface.
    for (const auto& frame : std::span(*whole).subspan(1)) {
      if (auto read = read_message(frame); !read) {
        return read;
      }
    }
  }
  return verdict(whole);
}

template <class... Alternatives, class Visit>
void for_each_alternative(const std::variant<Alternatives...>&, Visit visit) {
  (visit(std::variant<Alternatives...>(std::in_place_type<Alternatives>)), ...);
}

/// One of every kind with nothing in it, and some with their lists filled.
std::vector<message> samples() {
  std::vector<message> all;
  for_each_alternative(message(), [&](const message& each) { all.push_back(each); });
  for_each_alternative(request_body(),
                       [&](const auto& body) { all.emplace_back(request{1, body}); });
  for_each_alternative(reply_body(), [&](const auto& body) { all.emplace_back(reply{1, body}); });
  const auto add_command = [&](const command& body) { all.emplace_back(device_command{0, body}); };
  for_each_alternative(command(), add_command);
  for_each_alternative(queue_step(), [&](const queue_step& step) {
    add_command(enqueue{1, step});
    add_command(define_list{2, {{step, {{0, 4, 4}}}}});
  });
  add_command(enqueue{1, launch_step{2, {}, {{dtype::f32, {3, 0, 64}}}, bytes(8)}});
  add_command(enqueue{1, write_step{{3, 0, 8192}, shared_bytes(bytes(8192))}});

  compile_job job{{.text = "__global__ void k() {}"}, {"k<int>"}, {"sm_90"}};
  job.code.options.headers = {{"a.h", "#pragma once"}};
  all.emplace_back(request{1, compile{std::make_shared<const compile_job>(job)}});
  compiled_code code;
  code.kernels.emplace_back().metadata.extended.parameters.resize(2);
  code.variables.resize(1);
  code.diagnostics.resize(1);
  all.emplace_back(reply{1, compilation{std::make_shared<const compiled_code>(code)}});
  member_list members;
  members.nodes.emplace_back().devices.resize(1);
  all.emplace_back(members);
  all.emplace_back(request{1, transaction{{{"a", 1}}, {{"a", "b"}}, {"a"}, {"b/"}}});
  all.emplace_back(reply{1, store_view{true, 2, {{"a", "b"}}}});
  return all;
}

std::vector<std::string> message_seeds() {
  std::vector<std::string> seeds;
  std::ranges::transform(samples(), std::back_inserter(seeds), encoded);
  return seeds;
}

std::vector<std::string> stream_seeds() {
  const std::string preface(net::preface);
  const std::string heartbeat(sizeof(std::uint32_t), '\0');
  return {preface, preface + framed(hello{7}) + heartbeat + framed(request{1, find_code{"key"}})};
}

const target registered{{"message", read_message, message_seeds},
                        {"stream", read_stream, stream_seeds}};

} // namespace

} // namespace gpubridge::fuzz
