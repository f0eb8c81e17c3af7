#include "tests/support/etcd_cluster.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "cluster/store/etcd_gateway.hpp"

namespace gpubridge::test {

namespace {

constexpr std::size_t first_client_port = 23790;
constexpr std::size_t first_peer_port = 23800;

std::string value_in(const std::string& json, const std::string& name) {
  const auto opening = '"' + name + "\":\"";
  const auto found = json.find(opening);
  const auto rest = found == std::string::npos ? "" : json.substr(found + opening.size());
  return rest.substr(0, rest.find('"'));
}

} // namespace

std::string own_loopback_host() {
  const auto process = static_cast<unsigned>(::getpid());
  return fmt::format("127.{}.{}.{}", 64 + (process >> 16U), (process >> 8U) & 255U, process & 255U);
}

std::string etcd_program() {
  return ETCD;
}

etcd_cluster::etcd_cluster(std::size_t members, security wanted, std::string host)
    : host_(std::move(host)), members_(members) {
  if (wanted == security::mutual_tls) {
    settings_.authority = settings_.certificate = make_certificate("etcd");
    settings_.key = folder_.path() / "etcd.key";
  }
  for (std::size_t member = 0; member < members; ++member) {
    settings_.endpoints.push_back((wanted == security::none ? "http://" : "https://") +
                                  address(member));
  }
  for (std::size_t member = 0; member < members; ++member) {
    start(member);
  }
  for (std::size_t member = 0; member < members; ++member) {
    await_service(member);
  }
}

void etcd_cluster::await_service(std::size_t member) const {
  const bool serves =
      eventually([&] { return ask(member, "/v3/kv/range", R"({"key":"AA=="})").has_value(); });
  REQUIRE_MESSAGE(serves, members_[member]->errors());
}

void etcd_cluster::restart(const words& flags, const std::function<void()>& meanwhile) {
  kill(0);
  meanwhile();
  start(0, flags);
  await_service(0);
}

std::filesystem::path etcd_cluster::data_dir(std::size_t member) const {
  return folder_.path() / std::to_string(member);
}

std::string etcd_cluster::urls() const {
  return fmt::to_string(fmt::join(settings_.endpoints, ","));
}

std::string etcd_cluster::address(std::size_t member) const {
  return fmt::format("{}:{}", host_, first_client_port + member);
}

void etcd_cluster::start(std::size_t member, const words& flags) {
  const auto peer_url = [this](std::size_t each) {
    return fmt::format("http://{}:{}", host_, first_peer_port + each);
  };
  words peers;
  for (std::size_t each = 0; each < members_.size(); ++each) {
    peers.push_back(fmt::format("m{}={}", each, peer_url(each)));
  }
  auto command =
      words{etcd_program()} +
      split(fmt::format("--name m{0} --listen-client-urls {1} --advertise-client-urls {1} "
                        "--listen-peer-urls {2} "
                        "--initial-advertise-peer-urls {2} --initial-cluster {3} --data-dir",
                        member, settings_.endpoints[member], peer_url(member),
                        fmt::join(peers, ","))) +
      words{data_dir(member)};
  if (!settings_.key.empty()) {
    command = command + words{"--client-cert-auth", "--trusted-ca-file",   settings_.authority,
                              "--cert-file",        settings_.certificate, "--key-file",
                              settings_.key};
  }
  members_[member].emplace(command + flags);
}

std::size_t etcd_cluster::leader() const {
  std::size_t member = 0;
  REQUIRE(eventually([&] {
    member = (member + 1) % members_.size();
    const auto status = ask(member, "/v3/maintenance/status", "{}");
    return status && value_in(*status, "leader") == value_in(*status, "member_id");
  }));
  return member;
}

void etcd_cluster::compact(std::int64_t revision) const {
  must(ask(leader(), "/v3/kv/compaction",
           fmt::format(R"({{"revision":"{}","physical":true}})", revision)));
}

std::filesystem::path etcd_cluster::make_certificate(const std::string& name,
                                                     const words& flags) const {
  auto file = folder_.path() / (name + ".pem");
  const auto made =
      running_program(
          split(fmt::format(
              "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
              "-subj /O={} -addext subjectAltName=IP:{}",
              name, host_)) +
          words{"-out", file, "-keyout", folder_.path() / (name + ".key")} + flags)
          .finish();
  REQUIRE_MESSAGE(std::filesystem::exists(file), made.err);
  return file;
}

result<std::string> etcd_cluster::ask(std::size_t member, const std::string& path,
                                      const std::string& body) const {
  net::etcd_members one{settings_};
  one.settings.endpoints = {settings_.endpoints[member]};
  return net::etcd_gateway(one, std::chrono::seconds(5))
      .post(path, body, net::etcd_gateway::repeatable::no);
}

} // namespace gpubridge::test
