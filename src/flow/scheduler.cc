#include "flow/scheduler.h"

#include <algorithm>

#include "flow/errors.h"
#include "flow/replica.h"

namespace ingot::flow {
namespace {

template <class Ready>
bool await(Signal& signal, Lock& lock, Timeout timeout, const Ready& ready) {
  if (ready()) return true;
  const bool is_endless = !timeout || *timeout > std::chrono::years(100);  // or it could overflow
  const auto deadline = is_endless ? Clock::time_point::max() : Clock::now() + *timeout;
  while (Clock::now() < deadline) {
    signal.wait(lock, deadline);
    if (ready()) return true;
  }
  return false;
}

}  // namespace

Flow::Scheduler::Scheduler(const Graph& graph, FlowOptions options) : options_(options) {
  if (options.capacity < 1) throw misuse("expected a capacity of 1 or more");
  connect(graph);
  if (inputs_.empty() || outputs_ == 0) throw misuse("a flow needs an input and an output");
  try {
    for (Node& node : nodes_) {
      if (node.kind != Kind::Stage) continue;
      node.runner = node.stage.start(node.options, nodes_[node.inputs[0]].type);
      for (int index = 0; index < node.options.replicas; ++index) {
        threads_.emplace_back([this, &node, index] { Replica(*this, node, index).serve(); });
      }
    }
  } catch (...) {
    join_threads();
    throw;
  }
}

Flow::Scheduler::~Scheduler() { join_threads(); }

void Flow::Scheduler::join_threads() {
  stop();
  for (std::thread& thread : threads_) thread.join();
}

void Flow::Scheduler::connect(const Graph& graph) {
  for (const Graph::Node& described : graph.nodes()) {
    Node& node = nodes_.emplace_back();
    static_cast<Graph::Node&>(node) = described;
    node.index = nodes_.size() - 1;
    node.first_port = ports_;
    node.stats.name = node.name;
    for (const size_t input : node.inputs) nodes_[input].readers.push_back({&node, ports_++});
    if (node.kind == Kind::Input) inputs_.push_back(&node);
    outputs_ += static_cast<size_t>(node.kind == Kind::Output);
  }
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    const auto limit_by = [&](Node* stage) {
      if (std::ranges::contains(node->limits, stage)) return;
      node->limits.push_back(stage);
      stage->limited.push_back(&*node);
    };
    for (const auto& [reader, port] : node->readers) {
      if (reader->kind == Kind::Join) std::ranges::for_each(reader->limits, limit_by);
      if (reader->kind == Kind::Stage && !reader->options.drop_oldest) limit_by(reader);
    }
  }
}

int64_t Flow::Scheduler::room_after(const Node& node) {
  int64_t room = INT64_MAX;
  for (const Node* next : node.limits) {
    room = std::min(room, next->options.queue - std::ssize(next->queue));
  }
  return room;
}

bool Flow::Scheduler::has_room() const {
  return std::ssize(fetchable_) + std::ssize(running_) < options_.capacity &&
         std::ranges::all_of(inputs_, [](const Node* input) { return room_after(*input) > 0; });
}

void Flow::Scheduler::announce_room(const Node& node) {
  for (Node* before : node.limited) {
    if (before->kind == Kind::Input) feeders_.notify_all();
    if (!before->queue.empty()) before->has_work.notify_all();
    before->has_room.notify_all();
  }
}

// Leaves the record as it is, in case there is no room.
Values Flow::Scheduler::split_record(Value& input) const {
  const auto* record = std::any_cast<Record>(&input);
  if (record == nullptr) throw misuse("a flow with several inputs takes them by name");
  Values values;
  for (const Node* node : inputs_) {
    const auto found = record->find(node->name);
    if (found == record->end()) throw misuse("input {:?} is missing", node->name);
    values.push_back(found->second);
  }
  for (const auto& [name, value] : *record) {
    if (!std::ranges::contains(inputs_, name, &Node::name)) {
      throw misuse("the flow has no input {:?}", name);
    }
  }
  return values;
}

void Flow::Scheduler::move(Request& request, std::list<Request>& list) {
  list.splice(list.end(), *request.list, request.position);
  request.list = &list;
  if (&list == &spare_) feeders_.notify_one();
}

Flow::Scheduler::Request& Flow::Scheduler::open_request(std::list<Request>& list,
                                                        const std::string& key) {
  if (spare_.empty()) {
    Request& fresh = spare_.emplace_back();
    fresh.open.resize(nodes_.size());
    fresh.held.resize(ports_);
    fresh.list = &spare_;
    fresh.position = spare_.begin();
  }
  Request& request = spare_.back();
  move(request, list);
  request.result = {};
  request.key = key;
  request.ends_stream = request.is_done = false;
  request.open_nodes = nodes_.size();
  for (Node& node : nodes_) {
    // A keyed stage also waits for the request's turn.
    request.open[node.index] = std::max<size_t>(node.inputs.size(), 1) + node.options.keyed;
    if (node.options.keyed) node.turns.push_back(&request);
  }
  ++under_way_;
  now_ = Clock::now();
  return request;
}

std::optional<RequestId> Flow::Scheduler::admit(Value& input, const FeedOptions& options,
                                                std::future<Result>* future) {
  Values named = inputs_.size() > 1 ? split_record(input) : Values();
  const std::span<Value> values = named.empty() ? std::span(&input, 1) : std::span(named);
  Lock lock(mutex_);
  if (!await(feeders_, lock, options.timeout, [&] { return is_closed_ || has_room(); })) return {};
  if (is_closed_) throw misuse("the flow is closed");

  const bool keeps_place = options_.ordered && future == nullptr;
  Request& request = open_request(keeps_place ? fetchable_ : running_, options.key);
  const RequestId id = request.result.id = next_id_++;
  if (future != nullptr) *future = request.promise.emplace().get_future();
  if (outputs_ > 1) request.result.value = Record();
  for (size_t i = 0; i < values.size(); ++i) {
    deliver(*inputs_[i], request, {.value = std::move(values[i])});
    settle(*inputs_[i], request);
  }
  return id;
}

void Flow::Scheduler::end_stream(const std::string& key) {
  const Lock lock(mutex_);
  if (is_closed_) return;
  Request& request = open_request(running_, key);
  request.ends_stream = true;
  for (Node* input : inputs_) settle(*input, request);
}

void Flow::Scheduler::deliver(Node& from, Request& request, Item&& item) {
  if (from.readers.empty()) return;
  for (size_t i = 1; i < from.readers.size(); ++i) accept(from.readers[i], request, Item(item));
  accept(from.readers[0], request, std::move(item));
}

void Flow::Scheduler::accept(const Node::Reader& reader, Request& request, Item&& item) {
  if (!is_live(request)) return;
  Node& node = *reader.node;
  if (node.kind == Kind::Output) {
    Value& result = request.result.value;
    (outputs_ > 1 ? std::any_cast<Record&>(result)[node.name] : result) = std::move(item.value);
  } else if (node.kind == Kind::Join || node.options.keyed) {
    request.held[reader.port].push_back(std::move(item));
  } else {
    enqueue(node, request, std::move(item), Task::kAny);
    drop_excess(node);
  }
}

void Flow::Scheduler::enqueue(Node& node, Request& request, Item&& item, int replica) {
  const bool sorts = node.options.batch > 1 && node.stage.batch_key;
  const size_t batch_key = sorts ? node.stage.batch_key(item.value) : 0;
  node.queue.push_back({&request, std::move(item), now_, batch_key, replica});
  ++request.open[node.index];
  replica == Task::kAny ? node.has_work.notify_one() : node.has_work.notify_all();
}

void Flow::Scheduler::drop_excess(Node& node) {
  while (node.options.drop_oldest && std::ssize(node.queue) > node.options.queue) {
    const auto oldest =
        std::ranges::find_if(node.queue, [](auto& task) { return !task.request->ends_stream; });
    if (oldest == node.queue.end()) break;
    Request& request = *oldest->request;
    node.queue.erase(oldest);
    if (is_live(request)) {
      const Error full(INGOT_RUN_ERROR, "dropped from a full queue");
      request.result.error = stage_error(node.name, request.result.id, make_exception_ptr(full));
      request.result.error->was_dropped = true;
      ++node.stats.dropped;
    }
    settle(node, request);
  }
  node.stats.most_queued = std::max(node.stats.most_queued, std::ssize(node.queue));
}

void Flow::Scheduler::settle(Node& node, Request& request) {
  const int64_t open = --request.open[node.index];
  if (open == 1 && node.options.keyed) take_turns(node);
  if (open != 0) return;
  if (node.kind == Kind::Join) complete_join(node, request);
  for (const Node::Reader& reader : node.readers) settle(*reader.node, request);
  if (--request.open_nodes == 0) answer(request);
}

void Flow::Scheduler::complete_join(Node& node, Request& request) {
  std::vector<Values> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::vector<Item> items = std::exchange(request.held[node.first_port + i], {});
    std::ranges::sort(items, {}, &Item::path);
    for (Item& item : items) inputs[i].push_back(std::move(item.value));
  }
  if (!is_live(request)) return;
  try {
    deliver(node, request, {.value = node.pack(inputs)});
  } catch (const std::bad_any_cast&) {
    request.result.error = stage_error(node.name, request.result.id, std::current_exception());
  }
}

void Flow::Scheduler::take_turns(Node& node) {
  while (!node.turns.empty() && node.turns.front()->open[node.index] == 1) {
    Request& request = *node.turns.front();
    node.turns.pop_front();
    std::vector<Item> items = std::exchange(request.held[node.first_port], {});
    std::ranges::sort(items, {}, &Item::path);
    if (request.ends_stream) items.emplace_back();
    const auto [stream, is_new] = node.streams.try_emplace(request.key, node.next_replica);
    if (is_new) node.next_replica = (node.next_replica + 1) % node.options.replicas;
    for (Item& item : items) enqueue(node, request, std::move(item), stream->second.replica);
    stream->second.latest = &request;
    settle(node, request);
  }
  drop_excess(node);
}

void Flow::Scheduler::answer(Request& request) {
  request.is_done = true;
  if (request.result.error) request.result.value.reset();
  if (request.promise) {
    request.promise->set_value(std::move(request.result));
    request.promise.reset();
    move(request, spare_);
  } else if (request.ends_stream || request.result.was_dropped()) {
    move(request, spare_);
  } else if (!options_.ordered) {
    move(request, fetchable_);
  }
  if (--under_way_ == 0) drainers_.notify_all();
  if (has_result() || is_closed_) fetchers_.notify_all();
}

std::optional<Result> Flow::Scheduler::fetch(Timeout timeout) {
  Lock lock(mutex_);
  await(fetchers_, lock, timeout, [&] { return has_result() || (is_closed_ && under_way_ == 0); });
  if (!has_result()) return {};
  Request& request = fetchable_.front();
  move(request, spare_);
  return std::move(request.result);
}

bool Flow::Scheduler::is_finished() {
  const Lock lock(mutex_);
  return is_closed_ && under_way_ == 0 && fetchable_.empty();
}

void Flow::Scheduler::flush() {
  for (Node& node : nodes_) {
    if (node.runner) node.runner->flush();
  }
  const Lock lock(mutex_);
  is_flushing_ = true;
  for (Node& node : nodes_) node.has_work.notify_all();
}

void Flow::Scheduler::close() {
  flush();
  const Lock lock(mutex_);
  is_closed_ = true;
  feeders_.notify_all();
  fetchers_.notify_all();
}

bool Flow::Scheduler::drain(Timeout timeout) {
  Lock lock(mutex_);
  return await(drainers_, lock, timeout, [&] { return under_way_ == 0; });
}

void Flow::Scheduler::stop() {
  Lock lock(mutex_);
  if (is_stopped_.exchange(true)) return;
  is_closed_ = true;
  feeders_.notify_all();
  fetchers_.notify_all();
  const bool was_idle = under_way_ == 0;
  std::vector<Request*> unanswered;
  for (std::list<Request>* list : {&fetchable_, &running_}) {
    for (Request& request : *list) {
      if (!request.is_done) unanswered.push_back(&request);
    }
  }
  for (Request* request : unanswered) {
    Result& result = request->result;
    if (!result.error) {
      result.error.emplace(INGOT_RUN_ERROR,
                           fmt::format("request {}: the flow was stopped", result.id));
    }
    request->held.clear();
    answer(*request);
  }
  for (Node& node : nodes_) {
    node.queue.clear();
    node.has_work.notify_all();
    node.has_room.notify_all();
  }
  lock.unlock();
  for (Node& node : nodes_) {
    if (node.runner && !was_idle) node.runner->interrupt();
  }
}

std::vector<StageStats> Flow::Scheduler::stats() {
  const std::chrono::duration<double> elapsed = Clock::now() - started_;
  std::vector<StageStats> all;
  for (const Node& node : nodes_) {
    if (node.kind != Kind::Stage) continue;
    Lock lock(mutex_);
    StageStats& stats = all.emplace_back(node.stats);
    stats.queued = std::ssize(node.queue);
    stats.throughput = stats.items / elapsed.count();
    stats.latency_mean = node.latencies.mean();
    stats.latency_p50 = node.latencies.quantile(0.5);
    stats.latency_p99 = node.latencies.quantile(0.99);
    lock.unlock();
    for (StageStats& inner : node.runner->inner_stats()) {
      inner.name = node.name + "/" + inner.name;
      all.push_back(std::move(inner));
    }
  }
  return all;
}

Flow::Flow(const Graph& graph, FlowOptions options)
    : capacity_(options.capacity), scheduler_(std::make_unique<Scheduler>(graph, options)) {}

Flow::~Flow() = default;

std::optional<RequestId> Flow::feed(Value&& input, const FeedOptions& options) {
  return scheduler_->admit(input, options, nullptr);
}

std::optional<std::future<Result>> Flow::submit(Value&& input, const FeedOptions& options) {
  std::future<Result> future;
  if (!scheduler_->admit(input, options, &future)) return {};
  return future;
}

std::optional<Result> Flow::fetch(Timeout timeout) { return scheduler_->fetch(timeout); }
bool Flow::is_finished() const { return scheduler_->is_finished(); }
void Flow::end_stream(const std::string& key) { scheduler_->end_stream(key); }
void Flow::flush() { scheduler_->flush(); }
void Flow::close() { scheduler_->close(); }
bool Flow::drain(Timeout timeout) { return scheduler_->drain(timeout); }
void Flow::stop() { scheduler_->stop(); }
std::vector<StageStats> Flow::stats() const { return scheduler_->stats(); }

}  // namespace ingot::flow
