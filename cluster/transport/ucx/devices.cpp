#include "cluster/transport/ucx/devices.hpp"

#include <array>
#include <fstream>
#include <memory>

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <fmt/core.h>

#include "os/system_error.hpp"

namespace gpubridge::net::ucx {

namespace {

/// Empty unless it is an IP address.
std::string numeric_host(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  if (address != nullptr) {
    const socklen_t size =
        address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    ::getnameinfo(address, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return host.data();
}

} // namespace

result<std::string> interface_with(const std::string& host) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) {
    return os::system_failure("cannot list the network interfaces");
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  // An IPv6 socket shows an IPv4 address in this form, and loopback answers for all of 127/8.
  constexpr std::string_view mapped = "::ffff:";
  const auto plain = host.substr(host.starts_with(mapped) ? mapped.size() : 0);
  const auto wanted = plain.starts_with("127.") ? "127.0.0.1" : plain;
  for (const auto* entry = list; entry != nullptr && !wanted.empty(); entry = entry->ifa_next) {
    if (numeric_host(entry->ifa_addr) == wanted) {
      return entry->ifa_name;
    }
  }
  return fail(errc::unreachable, fmt::format("no network interface has the address '{}'", host));
}

std::string devices_of(const std::string& interface, const std::filesystem::path& interfaces) {
  const auto folder = interfaces / interface;
  unsigned port = 0; // The kernel counts from 0 here, and RDMA from 1.
  std::ifstream(folder / "dev_port") >> port;
  auto devices = interface;
  std::error_code absent;
  for (const auto& adapter :
       std::filesystem::directory_iterator(folder / "device" / "infiniband", absent)) {
    devices += fmt::format(",{}:{}", adapter.path().filename().string(), port + 1);
  }
  return devices;
}

} // namespace gpubridge::net::ucx
