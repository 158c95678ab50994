// Pipelines of models and functions. docs/flows.md has examples.
//
// Unlike <ingot/ingot.hpp> this calls C++ in the library, so it needs the same standard library.
#pragma once

#include <any>
#include <chrono>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "ingot/ingot.h"

namespace ingot::flow {

using RequestId = uint64_t;  // counts from 0 in each flow
using Value = std::any;
using Values = std::vector<Value>;
// What a flow with several inputs takes, and one with several outputs gives.
using Record = std::map<std::string, Value>;
// None waits for as long as it takes.
using Timeout = std::optional<std::chrono::nanoseconds>;

// Dense and row-major. Copies share the data.
struct Tensor {
  std::string name{};
  ingot_dtype dtype = INGOT_FLOAT32;
  std::vector<int64_t> dims{};
  std::shared_ptr<const void> data{};

  static Tensor copy_of(const ingot_tensor& tensor);
  // Valid for as long as this is.
  ingot_tensor view() const;
};
using Tensors = std::vector<Tensor>;

class Error : public std::runtime_error {
 public:
  Error(ingot_status code, const std::string& message) : runtime_error(message), status(code) {}

  ingot_status status;
  // For a request that a stage failed: its name, and what it threw.
  std::string stage;
  std::exception_ptr cause;
  bool was_dropped = false;  // from that stage's full queue
};

// Thrown by a stage whose worker has died. The next call must find a new one.
class WorkerLost : public std::runtime_error {
 public:
  WorkerLost(const std::string& message, bool idle) : runtime_error(message), was_idle(idle) {}

  bool was_idle;  // it never saw the call
};

struct StageOptions {
  int replicas = 1;
  int64_t queue = 64;  // items that may wait
  // When the queue is full, drops the request of its oldest item instead of slowing the feeder.
  bool drop_oldest = false;
  int64_t batch = 1;                // the most items in one call
  std::chrono::nanoseconds wait{};  // the longest that an item waits for its batch to fill
  // Keeps state for each stream key, whose items then come one at a time and in order.
  bool keyed = false;
  int retries = 2;  // of an item whose worker dies
};

struct StageStats {
  std::string name;
  int64_t items = 0;  // that it has finished with, failed ones included
  int64_t batches = 0;
  int64_t failed = 0;
  int64_t dropped = 0;
  int64_t restarts = 0;
  int64_t queued = 0;
  int64_t most_queued = 0;
  double throughput = 0;  // items a second, since the flow started
  double busy_seconds = 0;
  // In seconds, from entering the queue to leaving the stage. Quantiles are right to 7%.
  double latency_mean = 0;
  double latency_p50 = 0;
  double latency_p99 = 0;
};

// ---- Kinds of stage. Only one who adds a kind needs the details. ----

struct TensorType {
  std::string name{};
  ingot_dtype dtype = INGOT_FLOAT32;
  std::optional<std::vector<int64_t>> dims{};  // each a size or INGOT_UNKNOWN
  bool is_optional = false;
};
// The tensors of each item on an edge, if they are known.
using EdgeType = std::optional<std::vector<TensorType>>;

struct Call {
  RequestId request = 0;
  std::string_view key;
  Value input;
  Value output;
  std::exception_ptr error;
};

// Passes an item on, and waits for room. False if no more are wanted.
template <class T>
using Emit = std::function<bool(T)>;

// A stage in a running flow. Each replica calls from a thread of its own.
class Runner {
 public:
  virtual ~Runner() = default;
  // Sets the output or error of each call, or emits for the only one. If it throws for a batch,
  // each call is made again alone.
  virtual void run(int replica, std::span<Call> calls, const Emit<Value>& emit) = 0;
  // The stream has ended.
  virtual void forget(int /*replica*/, const std::string& /*key*/) {}
  // These two come from any thread: wait for no more calls, and end those under way soon.
  virtual void flush() {}
  virtual void interrupt() {}
  virtual std::vector<StageStats> inner_stats() const { return {}; }
};

struct Stage {
  std::function<std::unique_ptr<Runner>(const StageOptions& options, const EdgeType& input)>
      start{};
  EdgeType takes{};
  EdgeType gives{};
  bool emits = false;      // any number of items for each, instead of one
  bool has_state = false;  // so it is always keyed
  int64_t max_batch = 1;
  // Only items that are equal in this share a batch. It is quick and does not throw.
  std::function<size_t(const Value&)> batch_key{};
};

// These take and give Tensors.
Stage model(const ingot_model* compiled);
// Each replica is a process that runs the command, which calls `serve_parent`.
Stage process(std::vector<std::string> command);
// Returns when the flow is over.
void serve_parent(const std::function<Tensors(Tensors)>& function);

// Calls `body(copy of function, calls, emit)`, with one copy for each replica or stream key.
template <class Function, class Body>
Stage function_stage(Function function, Body body) {
  struct Copies final : Runner {
    Copies(const Function& f, Body b, const StageOptions& options)
        : original(f), body(b), keyed(options.keyed), copies(options.replicas) {}

    void run(int replica, std::span<Call> calls, const Emit<Value>& emit) override {
      const std::string key(keyed ? calls[0].key : "");
      body(copies[replica].try_emplace(key, original).first->second, calls, emit);
    }
    void forget(int replica, const std::string& key) override { copies[replica].erase(key); }

    Function original;
    Body body;
    bool keyed;
    std::vector<std::map<std::string, Function>> copies;
  };
  return {.start = [function = std::move(function), body](const StageOptions& options, auto&) {
    return std::make_unique<Copies>(function, body, options);
  }};
}

// ---- Building ----

// An input, or what a stage gives. With several readers, each gets a copy of every item.
template <class T>
struct Edge {
  size_t node = 0;
};

class Graph {
 public:
  struct Node {
    enum class Kind : uint8_t { Input, Stage, Join, Output };

    Kind kind = Kind::Input;
    std::string name{};
    std::vector<size_t> inputs{};
    EdgeType type{};
    bool is_many = false;  // a request may have any number of items here
    Stage stage{};
    StageOptions options{};
    // Makes a join's one item from all that each input has for a request.
    std::function<Value(std::span<Values>)> pack{};
  };

  template <class T>
  Edge<T> input(std::string name, EdgeType type = {}) {
    return {add_node({.name = std::move(name), .type = std::move(type)})};
  }

  // After a stage that emits, the result is a std::vector<T>.
  template <class T>
  void output(std::string name, Edge<T> edge) {
    const size_t from = nodes_.at(edge.node).is_many ? gather(edge).node : edge.node;
    add_node({.kind = Node::Kind::Output, .name = std::move(name), .inputs = {from}});
  }

  Edge<Tensors> add(std::string name, Stage stage, Edge<Tensors> from, StageOptions options = {}) {
    return {add_stage(std::move(name), std::move(stage), from.node, options)};
  }

  // U function(T)
  template <class T, std::invocable<T> Function>
  auto add(std::string name, Function function, Edge<T> from, StageOptions options = {}) {
    Stage stage = function_stage(std::move(function), [](auto& f, auto calls, auto&) {
      calls[0].output = f(take<T>(calls[0].input));
    });
    return Edge<std::decay_t<std::invoke_result_t<Function&, T>>>{
        add_stage(std::move(name), std::move(stage), from.node, options)};
  }

  // void function(T, const Emit<U>&)
  template <class U, class T, class Function>
  Edge<U> add_emitter(std::string name, Function function, Edge<T> from,
                      StageOptions options = {}) {
    Stage stage = function_stage(std::move(function), [](auto& f, auto calls, auto& emit) {
      f(take<T>(calls[0].input), Emit<U>([&](U item) { return emit(std::move(item)); }));
    });
    stage.emits = true;
    return {add_stage(std::move(name), std::move(stage), from.node, options)};
  }

  // std::vector<U> function(std::vector<T>)
  template <class T, class Function>
  auto add_batched(std::string name, Function function, Edge<T> from, StageOptions options) {
    Stage stage = function_stage(std::move(function), [](auto& f, auto calls, auto&) {
      std::vector<T> items;
      for (const Call& call : calls) items.push_back(std::any_cast<T>(call.input));
      auto results = f(std::move(items));
      require_count(results.size(), calls.size());
      for (size_t i = 0; i < calls.size(); ++i) calls[i].output = std::move(results[i]);
    });
    if (!options.keyed) stage.max_batch = options.batch;
    return Edge<typename std::invoke_result_t<Function&, std::vector<T>>::value_type>{
        add_stage(std::move(name), std::move(stage), from.node, options)};
  }

  // Each item is a request to the inner flow, whose result is a U.
  template <class U, class T>
  Edge<U> add_flow(std::string name, const Graph& inner, Edge<T> from, StageOptions options = {}) {
    return {add_inner(std::move(name), inner, from.node, options)};
  }

  // All the items of a request, in the order in which they were emitted.
  template <class T>
  Edge<std::vector<T>> gather(Edge<T> edge) {
    return {add_join({edge.node}, [](std::span<Values> inputs) {
      std::vector<T> items;
      for (Value& item : inputs[0]) items.push_back(take<T>(item));
      return items;
    })};
  }

  // Matches edges by request. One that may have several items must be gathered first.
  template <class... T>
  Edge<std::tuple<T...>> join(Edge<T>... edges) {
    (require_single(edges.node), ...);
    return {add_join({edges.node...}, [](std::span<Values> inputs) {
      auto next = inputs.begin();
      return std::tuple<T...>{take<T>((next++)->front())...};
    })};
  }

  // What the above are made of, without static types. Each returns the index of a node.
  size_t add_node(Node node);
  size_t add_stage(std::string name, Stage stage, size_t from, StageOptions options);
  size_t add_inner(std::string name, const Graph& inner, size_t from, StageOptions options);
  size_t add_join(std::vector<size_t> from, decltype(Node::pack) pack);
  const std::vector<Node>& nodes() const { return nodes_; }
  static void require_count(size_t results, size_t items);

 private:
  template <class T>
  static T take(Value& value) {
    if constexpr (std::is_same_v<T, Value>) {
      return std::move(value);
    } else {
      return std::any_cast<T>(std::move(value));
    }
  }
  void require_single(size_t node) const;

  std::vector<Node> nodes_;
};

// ---- Running ----

struct FlowOptions {
  int64_t capacity = 1024;  // requests that are under way, or wait to be fetched
  bool ordered = true;      // otherwise `fetch` gives results as they finish
};

struct FeedOptions {
  Timeout timeout{};
  std::string key{};  // of the stream
};

struct Result {
  RequestId id = 0;
  Value value;
  std::optional<Error> error;

  bool was_dropped() const { return error && error->was_dropped; }

  // Throws the error, if there is one.
  template <class T>
  T& get() {
    if (error) throw *error;  // NOLINT(bugprone-exception-copy-constructor-throws)
    return std::any_cast<T&>(value);
  }
};

// Every method is thread-safe.
class Flow {
 public:
  explicit Flow(const Graph& graph, FlowOptions options = {});
  // Stops, and waits for the calls that are under way.
  ~Flow();

  // Both wait for room. If there is none in time they give nothing, and leave `input` as it was.
  // They throw once the flow is closed. The result of `submit` never comes from `fetch`.
  std::optional<RequestId> feed(Value&& input, const FeedOptions& options = {});
  std::optional<std::future<Result>> submit(Value&& input, const FeedOptions& options = {});

  // The next result, without those that were dropped. Nothing after the time-out, or the last.
  std::optional<Result> fetch(Timeout timeout = {});
  // Whether the flow is closed and every result has been fetched.
  bool is_finished() const;

  // Calls `each(Result)` for the inputs in order, on this thread.
  template <class Inputs, class Each>
  void map(Inputs&& inputs, Each each, const std::string& key = {}) {
    std::deque<std::future<Result>> pending;
    const auto hand_over = [&](int64_t keep) {
      while (!pending.empty() &&
             (std::ssize(pending) > keep ||
              pending.front().wait_for(std::chrono::seconds(0)) == std::future_status::ready)) {
        Result result = pending.front().get();
        pending.pop_front();
        if (!result.was_dropped()) each(std::move(result));
      }
    };
    for (auto&& input : inputs) {
      pending.push_back(*submit(Value(std::forward<decltype(input)>(input)), {.key = key}));
      hand_over(capacity_ - 1);
    }
    hand_over(0);
  }

  // Frees the stream's state once its earlier requests have passed. Later ones start afresh.
  void end_stream(const std::string& key);

  // From now on, no batch waits to fill.
  void flush();
  // Takes no more input, and flushes.
  void close();
  // Waits until no request is under way. False after the time-out.
  bool drain(Timeout timeout = {});
  // Closes, and fails all that is under way at once.
  void stop();

  std::vector<StageStats> stats() const;

 private:
  class Scheduler;

  int64_t capacity_;
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace ingot::flow
