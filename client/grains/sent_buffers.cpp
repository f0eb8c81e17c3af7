#include <gpubridge/cbor.hpp>
#include <gpubridge/detail/grain_buffers.hpp>

#include <fmt/core.h>

#include "client/async/relay.hpp"
#include "client/grains/caller.hpp"
#include "client/grains/received_copies.hpp"
#include "client/grains/route.hpp"
#include "client/hosting/hosting.hpp"
#include "client/hosting/unwanted_answers.hpp"
#include "client/queues/event_state.hpp"
#include "client/queues/group.hpp"
#include "client/queues/sharing.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using nlohmann::json;

constexpr const char* claim_key = "gpubridge.buffer";

/// Its commands do not expose a grain's buffers, and its failure is the call's to report.
queue helper_on(const std::shared_ptr<client::device_state>& where, const detail::anchor& keep) {
  return queue({std::make_shared<client::queue_state>(where, where->open_queue(true)), keep});
}

any_buffer allocate_like(const queue& on, const any_buffer& model) {
  return client::hosting::retyped(on.allocate(dtype::opaque, model.size_bytes()), model.type());
}

json as_json(const shared_buffer& claim) {
  return {{claim_key,
           {claim.incarnation, claim.device, static_cast<unsigned>(claim.type), claim.token[0],
            claim.token[1], claim.offset_bytes, claim.size_bytes}}};
}

result<shared_buffer> claim_in(const json& sent, detail::wanted_elements wanted) {
  const auto words = sent.is_object() ? sent.value(claim_key, json()) : json();
  if (!words.is_array() || words.size() != 7 ||
      !std::ranges::all_of(words, &json::is_number_unsigned) ||
      words[2] > static_cast<unsigned>(dtype::c128)) {
    return fail(errc::argument_mismatch,
                fmt::format("a buffer is needed, not {}", sent.type_name()));
  }
  const shared_buffer claim{
      words[0], words[1], dtype{words[2].get<std::uint8_t>()}, {words[3], words[4]},
      words[5], words[6]};
  if (wanted.type.value_or(claim.type) != claim.type) {
    return fail(errc::argument_mismatch,
                fmt::format("a buffer of {} is needed, not one of {}", to_string(*wanted.type),
                            to_string(claim.type)));
  }
  if (claim.size_bytes % wanted.size_bytes != 0) {
    return fail(errc::argument_mismatch,
                fmt::format("a buffer of {} bytes has no whole number of elements of {} bytes",
                            claim.size_bytes, wanted.size_bytes));
  }
  return claim;
}

/// The queue is done when the claim's buffer has its data.
std::pair<shared_buffer, queue> copy_and_offer(const any_buffer& memory) {
  auto& original = *handle_access::state(memory);
  const auto helper = helper_on(original.device(), handle_access::anchor(memory));
  const auto& commands = *handle_access::state(helper);
  for (const auto& user : original.users.queues()) {
    if (!user.flow->was_failure_seen()) {
      commands.push(client::step_to_await(commands, client::barrier_in(user)));
    }
  }
  const auto copy = allocate_like(helper, memory);
  client::step_builder step(*commands.device);
  step.enqueue(commands, messages::copy_step{step.source_of(memory), step.range_of(copy)});
  original.note_read();
  if (!original.is_read_only()) {
    original.users.hold_until(client::barrier_in(commands));
  }
  return {client::offer(commands, copy, original.node().timeout()), helper};
}

future<any_buffer> copied_by(const queue& helper, const any_buffer& from) {
  auto own = allocate_like(helper, from);
  if (handle_access::state(from)->is_on(*handle_access::state(helper)->device)) {
    client::hosting::enqueue_copy(helper, from, own);
  } else {
    client::copy_between_devices(*handle_access::state(helper), from, own);
  }
  return helper.flush().transform([own] { return own; });
}

future<any_buffer> where_it_is(any_buffer adopted) {
  auto ready = adopted.ready();
  return std::move(ready).transform([same = std::move(adopted)] { return same; });
}

} // namespace

json detail::send_buffer(const any_buffer& memory, std::vector<shared_buffer>& claims) {
  return memory.is_null() ? json() : as_json(claims.emplace_back(copy_and_offer(memory).first));
}

future<bytes> detail::answer_with_buffer(const any_buffer& memory) {
  if (memory.is_null()) {
    return future<bytes>(to_cbor(json()));
  }
  const auto [claim, helper] = copy_and_offer(memory);
  return helper.flush().transform([sent = as_json(claim)] { return to_cbor(sent); });
}

future<any_buffer> detail::receive_buffer(const cluster& receiver, const json& sent,
                                          wanted_elements wanted) {
  if (sent.is_null()) {
    return future<any_buffer>(any_buffer(nullptr));
  }
  auto claim = claim_in(sent, wanted);
  if (!claim) {
    return future<any_buffer>(fail(std::move(claim.error())));
  }
  const auto adopted = receiver.adopt(*claim);
  const auto& grain = client::caller_of(handle_access::anchor(receiver));
  if (!grain.home) {
    return where_it_is(adopted);
  }
  const auto helper = helper_on(grain.home, handle_access::anchor(adopted));
  grain.copies->make_room(*handle_access::state(helper));
  return copied_by(helper, adopted).transform([copies = grain.copies](const any_buffer& own) {
    return copies->watched(own);
  });
}

future<any_buffer> detail::receive_answer(const any_grain& callee, future<bytes> answer,
                                          wanted_elements wanted) {
  const auto owner = handle_access::state(callee)->client();
  if (!owner) {
    return std::move(answer).transform([](const bytes&) { return any_buffer(nullptr); });
  }
  const cluster receiver({owner, handle_access::anchor(callee)});
  const auto receive = [receiver, wanted](const bytes& encoded) {
    auto sent = from_cbor<json>(encoded);
    return sent ? receive_buffer(receiver, *sent, wanted)
                : future<any_buffer>(fail(std::move(sent.error())));
  };
  return handle_access::anchored(client::followed_by(std::move(answer), owner->timeout(), receive),
                                 handle_access::anchor(callee));
}

future<bytes> detail::call_with_buffers(const any_grain& callee, std::string method,
                                        bytes arguments, std::vector<shared_buffer> claims) {
  return handle_access::anchored(handle_access::state(callee)->call(
                                     std::move(method), std::move(arguments), std::move(claims)),
                                 handle_access::anchor(callee));
}

void detail::send_with_buffers(const any_grain& callee, std::string method, bytes arguments,
                               std::vector<shared_buffer> claims) {
  handle_access::state(callee)->send(std::move(method), std::move(arguments), std::move(claims));
}

std::optional<shared_buffer> client::hosting::free_buffer_in(const cluster& client,
                                                             const bytes& answer) {
  // A claim is its key and seven numbers. Most answers need not be read.
  constexpr std::size_t key_bytes = std::string_view(claim_key).size();
  const auto claim =
      answer.size() > key_bytes && answer.size() < key_bytes + 80
          ? from_cbor<json>(answer).and_then([](const json& sent) { return claim_in(sent, {}); })
          : fail(error{});
  if (!claim) {
    return std::nullopt;
  }
  std::ignore = client.adopt(*claim);
  return *claim;
}

shared_buffer client::hosting::lend_unchanging(const any_buffer& memory) {
  const auto& original = *handle_access::state(memory);
  const auto helper = helper_on(original.device(), handle_access::anchor(memory));
  return offer(*handle_access::state(helper), memory, original.node().timeout());
}

future<any_buffer> client::hosting::borrow_unchanging(const cluster& client,
                                                      const shared_buffer& claim,
                                                      const device& home) {
  const auto adopted = client.adopt(claim);
  return (is_on(adopted, home)
              ? where_it_is(adopted)
              : copied_by(helper_on(handle_access::state(home), handle_access::anchor(adopted)),
                          adopted))
      .transform([](const any_buffer& own) {
        handle_access::state(own)->make_read_only();
        return own;
      });
}

} // namespace gpubridge
