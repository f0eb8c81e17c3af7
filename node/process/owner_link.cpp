#include "node/process/owner_link.hpp"

#include <cstdlib>

#include <fcntl.h>
#include <sys/socket.h>

#include "messages/codec.hpp"
#include "os/system_error.hpp"

namespace gpubridge::node {

namespace {

constexpr std::size_t max_packet_bytes = 64 << 10;

using wire_report = std::variant<report, error>;

/// Unpacks by position, so that a new setting or limit does not compile until it is listed.
auto fields_of(auto& message) {
  auto& [part, settings, share, expects_grains, gpu_uuid, parent] = message;
  auto& [listen, advertise, join, etcd, tls_dir, insecure, ucx, ports, node_timeout, join_time,
         drain_time, read_dir, write_dir, resources, http, insecure_http, log] = settings;
  auto& [endpoints, prefix, authority, certificate, key, is_shared] = etcd;
  // The grain types and the functions are the program's own.
  auto& [devices, cache_dir, compilers, limits, grains, data_dir, state_dir, in_memory, functions,
         plugins, collectives] = resources;
  auto& [source, time, memory, frame, pending, memory_cache, disk_cache, loaded_code, client_memory,
         waiting_calls, json_depth, cancel_time, gpu_stack, gpu_heap, gpu_printf] = limits;
  return std::tie(part, share.index, share.count, listen, advertise, tls_dir, join, endpoints,
                  prefix, authority, certificate, key, insecure, ucx, ports.first, ports.last,
                  node_timeout, join_time, drain_time, read_dir, devices, cache_dir, compilers,
                  data_dir, state_dir, in_memory, source, time, memory, frame, pending,
                  memory_cache, disk_cache, loaded_code, client_memory, waiting_calls, json_depth,
                  cancel_time, http, insecure_http, log.level, log.format, is_shared,
                  expects_grains, plugins, gpu_uuid, gpu_stack, gpu_heap, gpu_printf, collectives,
                  write_dir, parent);
}

void get_field(messages::reader& in, auto& field) {
  in.get(field);
}

void get_field(messages::reader& in, std::filesystem::path& field) {
  std::string text;
  in.get(text);
  field = text;
}

void get_field(messages::reader& in, std::vector<std::filesystem::path>& field) {
  std::vector<std::string> texts;
  in.get(texts);
  field.assign(texts.begin(), texts.end());
}

bool send_packet(int socket, const bytes& packet) {
  return ::send(socket, packet.data(), packet.size(), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

/// Empty if there is none.
shared_bytes receive_packet(int socket) {
  bytes packet(max_packet_bytes);
  const auto size = ::recv(socket, packet.data(), packet.size(), MSG_DONTWAIT);
  packet.resize(size < 0 ? 0 : size);
  return shared_bytes(std::move(packet));
}

} // namespace

std::optional<owner_link> owner_link::inherit() {
  if (std::getenv(variable) == nullptr) {
    return std::nullopt;
  }
  ::unsetenv(variable);
  ::fcntl(node_descriptor, F_SETFD, FD_CLOEXEC);
  return owner_link(os::unique_fd(node_descriptor));
}

result<void> owner_link::send(const orders& message) const {
  bytes packet;
  messages::writer out(packet);
  std::apply([&](const auto&... field) { (out.put(field), ...); }, fields_of(message));
  if (!send_packet(descriptor(), packet)) {
    return os::system_failure("cannot send a node its settings");
  }
  return {};
}

result<orders> owner_link::receive_orders() const {
  orders message;
  messages::reader in(receive_packet(descriptor()));
  std::apply([&](auto&... field) { (get_field(in, field), ...); }, fields_of(message));
  if (!in.complete()) {
    return fail(errc::protocol, std::string(variable) + " is set, but no process of this version "
                                                        "of gpubridge started this one");
  }
  return message;
}

void owner_link::send(const result<report>& message) const {
  send_packet(descriptor(),
              messages::encode(message ? wire_report(*message) : wire_report(message.error())));
}

std::optional<result<report>> owner_link::receive_report() const {
  auto packet = receive_packet(descriptor());
  if (packet.size() == 0) {
    return std::nullopt;
  }
  return messages::decode<wire_report>(std::move(packet))
      .and_then([](const wire_report& message) -> result<report> {
        if (const auto* failure = std::get_if<error>(&message)) {
          return fail(*failure);
        }
        return std::get<report>(message);
      });
}

void owner_link::hang_up() const {
  ::shutdown(descriptor(), SHUT_WR);
}

} // namespace gpubridge::node
