#pragma once

#include <memory>
#include <string>
#include <thread>

#include "serve/service.h"

namespace httplib {
class Server;
}  // namespace httplib

namespace ingot::serve {

// Answers HTTP for a service, from threads of its own, for as long as it lives.
class Server {
 public:
  // Port 0 picks a free one. The service outlives this.
  Server(Service& service, const std::string& host, int port);
  // Stops listening, and waits until every request that has begun is answered.
  ~Server();

  int port() const { return port_; }

 private:
  Service& service_;
  std::unique_ptr<httplib::Server> http_;
  int port_;
  std::thread listener_;
};

}  // namespace ingot::serve
