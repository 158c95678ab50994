// One model behind a one-stage flow: all of a server but its sockets.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "runtime/model.h"
#include "serve/metrics.h"
#include "serve/options.h"
#include "serve/reply.h"

namespace ingot::serve {

// An inference request whose body has not been read yet.
struct Arrival {
  uint64_t declared_bytes = 0;
  std::optional<std::string> json_length;
  // Passes the body on, piece by piece. False if it broke off.
  std::function<bool(const std::function<void(std::string_view)>&)> read;
};

// Every method is thread-safe.
class Service {
 public:
  // Throws if the model cannot be served.
  Service(std::string name, std::shared_ptr<Model> model, const ServiceOptions& options);

  bool is_infer_path(std::string_view path) const { return route_of(path) == "/infer"; }
  Reply infer(const Arrival& arrival);
  // Any other request.
  Reply answer(std::string_view method, std::string_view path) const;

  // Refuses new requests. Returns when the others have been read, and wait for no batch to fill.
  void close();

  // False unless the compiler proved that the model keeps the items of a batch apart.
  bool can_batch() const { return stage_.max_batch > 1; }

 private:
  // What follows the model's name and version in a path. None if it has others.
  std::optional<std::string_view> route_of(std::string_view path) const;
  Reply admit_and_run(const Arrival& arrival);
  void require_known_outputs(const InferRequest& request) const;

  std::string name_;
  std::shared_ptr<Model> model_;
  ServiceOptions options_;
  Reply metadata_;
  flow::Stage stage_;
  flow::Flow flow_;
  Metrics metrics_;

  std::atomic<bool> is_closed_ = false;
  std::atomic<int64_t> in_flight_ = 0;
  std::atomic<int64_t> arriving_ = 0;  // those of them that the flow does not have yet
};

}  // namespace ingot::serve
