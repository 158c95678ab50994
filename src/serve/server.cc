#include "serve/server.h"

// The defaults lose connections that come in a burst, and wake each idle one 100 times a second.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 100'000
#include <httplib.h>

#include <condition_variable>

namespace ingot::serve {
namespace {

using Handled = httplib::Server::HandlerResponse;

constexpr const char* kJsonLength = "Inference-Header-Content-Length";

// The library's pool may queue a connection behind others that are kept alive, however long.
class ThreadPerConnection final : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return count_ < kMostConnections; });
    try {
      std::thread([this, serve = std::move(serve)] {
        serve();
        const std::lock_guard ending(mutex_);
        --count_;
        ended_.notify_one();
      }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++count_;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  int count_ = 0;
};

void send(Reply reply, httplib::Response& response) {
  response.status = reply.status;
  if (reply.json_length) response.set_header(kJsonLength, std::to_string(*reply.json_length));
  if (reply.status == 405) response.set_header("Allow", "POST");
  if (reply.status == 503) response.set_header("Retry-After", "1");
  response.set_content(std::move(reply.body), reply.content_type);
}

Arrival arrival_of(const httplib::Request& request, const httplib::ContentReader* reader) {
  Arrival arrival{.declared_bytes = request.get_header_value_u64("Content-Length")};
  if (request.has_header(kJsonLength)) arrival.json_length = request.get_header_value(kJsonLength);
  arrival.read = [&request, reader](const auto& take) {
    if (request.is_multipart_form_data() ||
        request.get_header_value("Content-Encoding", "identity") != "identity") {
      throw InvalidArgument("the body must be neither a form nor compressed");
    }
    return reader == nullptr || (*reader)([&](const char* data, size_t size) {
             take({data, size});
             return true;
           });
  };
  return arrival;
}

// Only inference gets past the first handler, so the library never keeps a body by itself.
void add_routes(httplib::Server& http, Service& service) {
  http.set_pre_routing_handler([&](const httplib::Request& request, httplib::Response& response) {
    if (request.method == "POST" && service.is_infer_path(request.path)) return Handled::Unhandled;
    send(service.answer(request.method, request.path), response);
    return Handled::Handled;
  });
  for (const char* path : {"/v2/models/:name/infer", "/v2/models/:name/versions/:version/infer"}) {
    http.Post(path, [&](const httplib::Request& request, httplib::Response& response,
                        const httplib::ContentReader& reader) {
      send(service.infer(arrival_of(request, &reader)), response);
    });
    // Without a body.
    http.Post(path, [&](const httplib::Request& request, httplib::Response& response) {
      send(service.infer(arrival_of(request, nullptr)), response);
    });
  }
}

}  // namespace

Server::Server(Service& service, const std::string& host, int port)
    : service_(service), http_(std::make_unique<httplib::Server>()), port_(port) {
  constexpr int kIdleSeconds = 60;
  http_->new_task_queue = [] { return new ThreadPerConnection; };
  // Many clients read no answer until they have sent all, so a refused body is read and dropped.
  http_->set_payload_max_length(kMostRequestBytes);
  http_->set_tcp_nodelay(true);
  http_->set_keep_alive_max_count(std::numeric_limits<int32_t>::max());
  http_->set_keep_alive_timeout(kIdleSeconds);
  // The default, SO_REUSEPORT, would let two servers share a port unawares.
  http_->set_socket_options(
      [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  add_routes(*http_, service);

  if (port == 0) port_ = http_->bind_to_any_port(host);
  if (port == 0 ? port_ < 0 : !http_->bind_to_port(host, port)) {
    throw IoError(
        "cannot listen on port {} of {:?}: is it taken, or is that no address of this machine?",
        port, host);
  }
  listener_ = std::thread([this] { http_->listen_after_bind(); });
  http_->wait_until_ready();
}

Server::~Server() {
  http_->stop();
  service_.close();
  listener_.join();
}

}  // namespace ingot::serve
