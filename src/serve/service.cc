#include "serve/service.h"

#include <chrono>
#include <cstring>
#include <thread>

#include "flow/model_stage.h"
#include "inspect/text.h"
#include "runtime/control.h"

namespace ingot::serve {
namespace {

using Clock = std::chrono::steady_clock;

// Counts one for as long as it lives.
class Ticket {
 public:
  explicit Ticket(std::atomic<int64_t>& count) : count_(count), number_(++count) {}
  Ticket(const Ticket&) = delete;
  ~Ticket() { --count_; }

  int64_t number() const { return number_; }

 private:
  std::atomic<int64_t>& count_;
  int64_t number_;
};

MemoryReport servable_tensors(const Model& model) {
  MemoryReport tensors = model.tensors();
  if (!tensors.states.empty()) {
    throw Unsupported("clients would share the model's state: compile it without --state");
  }
  if (!tensors.unbound_weights.empty()) {
    throw Unsupported("the model lacks weights: compile it without --unbound");
  }
  return tensors;
}

flow::Graph graph_of(const flow::Stage& stage, const ServiceOptions& options) {
  const std::chrono::duration<double, std::milli> wait(options.batch_wait_ms);
  flow::Graph graph;
  graph.output("outputs", graph.add("model", stage, graph.input<flow::Tensors>("inputs"),
                                    {.replicas = options.replicas,
                                     .queue = options.queue,
                                     .batch = std::min(options.batch, options.queue),
                                     .wait = std::chrono::round<std::chrono::nanoseconds>(wait)}));
  return graph;
}

// What the model refuses is the fault of the request.
Reply failure_reply(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const flow::Error& error) {
    return error.cause ? failure_reply(error.cause) : error_reply(500, error.what());
  } catch (const Error& error) {
    const bool is_ours = error.failure() == Failure::Io || error.failure() == Failure::InvalidFile;
    return error_reply(is_ours ? 500 : 400, error.what());
  } catch (const std::exception& error) {
    return error_reply(500, error.what());
  }
}

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

Service::Service(std::string name, std::shared_ptr<Model> model, const ServiceOptions& options)
    : name_(std::move(name)),
      model_(std::move(model)),
      options_(options),
      metadata_(metadata_reply(name_, servable_tensors(*model_))),
      stage_(flow::model_stage(model_)),
      flow_(graph_of(stage_, options), {.capacity = options.queue}) {
  // A damaged file fails now, rather than at each request.
  for (const Model::Variant& variant : model_->snapshot()->variants)
    variant.executable->check_weights();
}

std::optional<std::string_view> Service::route_of(std::string_view path) const {
  if (!skip(path, "/v2/models/") || !skip(path, name_)) return std::nullopt;
  if (skip(path, "/versions/") && !skip(path, kModelVersion)) return std::nullopt;
  return path;
}

Reply Service::answer(std::string_view method, std::string_view path) const {
  const std::optional<std::string_view> route = route_of(path);
  if (route == "/infer") return error_reply(405, "inference takes POST");
  if (method == "GET" || method == "HEAD") {
    if (route == "") return metadata_;
    if (path == "/v2/health/live") return {.body = R"({"live":true})"};
    if (path == "/v2/health/ready" || route == "/ready") {
      if (is_closed_) return error_reply(503, "the server is shutting down");
      return {.body = route ? fmt::format(R"({{"name":{},"ready":true}})", json_string(name_))
                            : R"({"ready":true})"};
    }
    if (path == "/v2" || path == "/v2/") {
      return {.body = R"({"name":"ingot","version":")" INGOT_VERSION
                      R"(","extensions":["binary_tensor_data"]})"};
    }
    if (path == "/metrics") {
      return {.body = metrics_.text(name_, in_flight_, flow_.stats().at(0)),
              .content_type = "text/plain; version=0.0.4; charset=utf-8"};
    }
  }
  return error_reply(404, fmt::format("this server has the model {:?}, and nothing for {} {:?}",
                                      name_, method, path));
}

Reply Service::infer(const Arrival& arrival) {
  const Clock::time_point start = Clock::now();
  Reply reply;
  try {
    reply = admit_and_run(arrival);
  } catch (...) {
    reply = failure_reply(std::current_exception());
  }
  metrics_.count(reply.status, std::chrono::duration<double>(Clock::now() - start).count());
  return reply;
}

Reply Service::admit_and_run(const Arrival& arrival) {
  const auto limit = static_cast<uint64_t>(options_.max_request_bytes);
  const auto too_large = [&] {
    return error_reply(413, fmt::format("the request is past the limit of {} bytes", limit));
  };
  if (arrival.declared_bytes > limit) return too_large();

  // Counted before the check, so that `close` cannot miss a request that passes it.
  std::optional<Ticket> arriving(std::in_place, arriving_);
  if (is_closed_) return error_reply(503, "the server is shutting down");
  const Ticket place(in_flight_);
  if (place.number() > options_.queue) {
    return error_reply(503, fmt::format("the queue of {} requests is full", options_.queue));
  }

  InferRequest request;
  {
    AlignedBuffer body(
        static_cast<int64_t>(arrival.declared_bytes));  // untouched, it costs nothing
    uint64_t bytes = 0;
    const bool is_whole = arrival.read([&](std::string_view piece) {
      const uint64_t start = std::exchange(bytes, bytes + piece.size());
      if (bytes <= limit) std::memcpy(grow(body, bytes, start) + start, piece.data(), piece.size());
    });
    if (bytes > limit) return too_large();
    if (!is_whole) throw InvalidArgument("the request's body broke off");
    request =
        parse_request({reinterpret_cast<const char*>(body.data()), bytes}, arrival.json_length);
  }
  require_known_outputs(request);
  std::future<flow::Result> future = flow_.submit(std::move(request.inputs)).value();
  arriving.reset();
  return infer_reply(name_, request, future.get().get<flow::Tensors>());
}

void Service::require_known_outputs(const InferRequest& request) const {
  const std::vector<Port>& ports = model_->module().outputs;
  for (const InferRequest::Output& output : request.outputs) {
    if (port_index(ports, output.name) != ports.size()) continue;
    throw InvalidArgument("the model has no output {:?}: its outputs are {}", output.name,
                          quoted_names(ports));
  }
}

void Service::close() {
  is_closed_ = true;
  while (arriving_ != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  flow_.close();
}

}  // namespace ingot::serve
