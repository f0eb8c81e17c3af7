#include "cluster/store/etcd_gateway.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <httplib.h>

#include "cluster/transport/sockets.hpp"
#include "os/files.hpp"

namespace gpubridge::net {

namespace {

constexpr std::chrono::seconds connect_patience{1};
constexpr std::size_t max_pem_bytes = 16 << 20;
constexpr std::size_t max_quoted_bytes = 300;

std::unique_ptr<httplib::Client> make_client(const std::string& url,
                                             const etcd_settings& settings) {
  return std::make_unique<httplib::Client>(url, settings.certificate, settings.key);
}

httplib::Request request_for(const std::string& path, const std::string& body) {
  httplib::Request request;
  request.method = "POST";
  request.path = path;
  request.body = body;
  // A member that is cut off from its leader then refuses, instead of keeping us waiting.
  request.headers = {{"Content-Type", "application/json"}, {"Grpc-Metadata-hasleader", "true"}};
  return request;
}

error transport_failure(httplib::Error cause) {
  const auto unsent = [](const char* reason) { return error{errc::unavailable, reason}; };
  switch (cause) {
  case httplib::Error::Connection:
  case httplib::Error::ConnectionTimeout: return unsent("it takes no connection");
  case httplib::Error::SSLConnection: return unsent("the TLS handshake failed");
  case httplib::Error::SSLLoadingCerts: return unsent("the authority's certificate is unreadable");
  case httplib::Error::SSLServerVerification:
    return unsent("its certificate is not for that host, or not from a trusted authority");
  default: return {errc::unavailable, "it hung up or did not answer", {}, outcome::unknown};
  }
}

error refusal_in(const httplib::Response& answer, bool is_secure) {
  const auto says = [&](const char* words) { return answer.body.find(words) != std::string::npos; };
  if (says("requested lease not found")) {
    return lease_has_ended().value();
  }
  if (says("etcdserver: no leader")) {
    return {errc::unavailable, "it has no leader"};
  }
  if (says("database space exceeded")) {
    return {errc::limit_exceeded,
            "its database is full; raise its --quota-backend-bytes, or if it is shared, run "
            "etcdctl compact, etcdctl defrag --cluster and etcdctl alarm disarm",
            {},
            outcome::unknown};
  }
  // The gateway is a client of its own member, to which it shows the member's certificate.
  if (is_secure && (says("connection closed") || says("bad certificate"))) {
    return {errc::unavailable,
            fmt::format("its gateway cannot reach it ({}); if that lasts, see that etcd's own "
                        "--cert-file allows clientAuth and is signed by its --trusted-ca-file",
                        answer.body.substr(0, max_quoted_bytes)),
            {},
            outcome::unknown};
  }
  if (answer.status == 404) {
    return {errc::io, "it answered 404: this is not etcd, or its enable-grpc-gateway is off"};
  }
  const bool may_pass = answer.status >= 500 || answer.status == 408 || says("too many requests");
  return {may_pass ? errc::unavailable : errc::io,
          fmt::format("it answered {} {}", answer.status, answer.body.substr(0, max_quoted_bytes)),
          {},
          outcome::unknown};
}

result<void> check_endpoint(const std::string& url, const etcd_settings& settings) {
  const bool is_secure = url.starts_with("https://");
  const auto address = url.substr(std::min(url.size(), url.find("://") + 3));
  if ((!is_secure && !url.starts_with("http://")) || !parse_endpoint(address)) {
    return fail(errc::invalid_argument,
                "'" + url +
                    "' is no etcd endpoint: expected http://HOST:PORT or https://HOST:PORT");
  }
  if (!is_secure && !(settings.authority.empty() && settings.certificate.empty())) {
    return fail(errc::invalid_argument,
                "certificates are given for etcd, but " + url + " has no TLS");
  }
  if (!make_client(url, settings)->is_valid()) {
    return fail(errc::invalid_argument,
                fmt::format("'{}' and '{}' are not a certificate and its key, in PEM",
                            settings.certificate.string(), settings.key.string()));
  }
  return {};
}

} // namespace

result<void> etcd_gateway::check(const etcd_settings& settings) {
  if (settings.endpoints.empty() || settings.certificate.empty() != settings.key.empty()) {
    return fail(errc::invalid_argument, "etcd needs an endpoint, and a certificate needs its key");
  }
  for (const auto* file : {&settings.authority, &settings.certificate, &settings.key}) {
    if (const auto read = file->empty() ? std::string() : os::read_file(*file, max_pem_bytes);
        !read) {
      return fail(read.error());
    }
  }
  for (const auto& url : settings.endpoints) {
    if (auto sound = check_endpoint(url, settings); !sound) {
      return sound;
    }
  }
  return {};
}

etcd_gateway::etcd_gateway(etcd_members& members, std::chrono::milliseconds patience)
    : members_(members), patience_(patience) {}

etcd_gateway::~etcd_gateway() = default;

result<std::string> etcd_gateway::post(const std::string& path, const std::string& body,
                                       repeatable again) {
  const auto& endpoints = members_.settings.endpoints;
  const std::size_t first = members_.current;
  error failure{errc::unavailable, "cannot use etcd"};
  for (std::size_t tried = 0; tried < endpoints.size(); ++tried) {
    auto member = (first + tried) % endpoints.size();
    auto answer = post_to(member, path, body);
    if (answer || answer.error().code == errc::superseded) {
      return answer;
    }
    failure.code = answer.error().code;
    failure.work = std::max(failure.work, answer.error().work);
    failure.message += fmt::format("{} at {}: {}", tried == 0 ? "" : ";", endpoints[member],
                                   answer.error().message);
    if (failure.code != errc::unavailable) {
      break;
    }
    members_.current.compare_exchange_strong(member, (member + 1) % endpoints.size());
    if (failure.work == outcome::unknown && again == repeatable::no) {
      break;
    }
  }
  return fail(std::move(failure));
}

result<std::string> etcd_gateway::post_to(std::size_t member, const std::string& path,
                                          const std::string& body) {
  auto* const client = client_for(member);
  if (client == nullptr) {
    return fail(errc::cancelled, "this node is stopping");
  }
  // Gathered here, since the gateway ends a refusal with a trailer, which httplib takes for a
  // failure.
  httplib::Response answer;
  auto request = request_for(path, body);
  request.response_handler = [&](const httplib::Response& head) {
    answer.status = head.status;
    return true;
  };
  request.content_receiver = [&](const char* data, std::size_t size, std::uint64_t, std::uint64_t) {
    answer.body.append(data, size);
    return true;
  };
  const auto sent = client->send(request);
  // The answer to a renewal is a stream, whose failures come with the status 200.
  if (answer.status == 200 && answer.body.starts_with(R"({"error")")) {
    answer.status = 503;
  }
  if (answer.status > 200) {
    return fail(refusal_in(answer, members_.settings.endpoints[member].starts_with("https://")));
  }
  return sent ? result<std::string>(std::move(answer.body)) : fail(transport_failure(sent.error()));
}

void etcd_gateway::stream(const std::string& path, const std::string& body,
                          const std::function<bool(std::string_view)>& more) {
  auto request = request_for(path, body);
  request.content_receiver = [&](const char* data, std::size_t size, std::uint64_t, std::uint64_t) {
    return more({data, size});
  };
  if (auto* const client = client_for(members_.current)) {
    client->send(request);
  }
}

void etcd_gateway::interrupt() {
  const std::scoped_lock lock(mutex_);
  is_interrupted_ = true;
  if (client_) {
    client_->stop();
  }
}

httplib::Client* etcd_gateway::client_for(std::size_t member) {
  const std::scoped_lock lock(mutex_);
  if (is_interrupted_) {
    return nullptr;
  }
  if (!client_ || std::exchange(connected_to_, member) != member) {
    const auto& settings = members_.settings;
    connected_to_ = member;
    client_ = make_client(settings.endpoints[member], settings);
    client_->set_ca_cert_path(settings.authority);
    client_->set_keep_alive(true);
    client_->set_tcp_nodelay(true);
    client_->set_connection_timeout(connect_patience);
    client_->set_read_timeout(patience_);
    client_->set_write_timeout(patience_);
  }
  return client_.get();
}

} // namespace gpubridge::net
