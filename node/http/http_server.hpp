#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cluster/transport/sockets.hpp"

namespace gpubridge::node::http {

struct response {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

/// A port that is taken for a server.
struct port {
  net::listener listener;
  /// Whether it was allowed to be beyond loopback. If not, it answers only requests that name it
  /// by a number or as localhost, since any web page can have its own name resolve to loopback.
  bool is_public = false;
};

result<port> open_port(const std::string& address, bool is_public);

/// Answers GET and HEAD on threads of its own, until it is destroyed.
class server {
public:
  /// May block, and is called on several threads at once.
  using handler = std::function<response(std::string_view path)>;

  server(port opened, handler answer);
  server(const server&) = delete;
  server& operator=(const server&) = delete;
  ~server();

private:
  class engine;

  std::unique_ptr<engine> engine_;
};

} // namespace gpubridge::node::http
