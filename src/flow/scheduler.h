// Moves a flow's items from stage to stage. One mutex guards it all, and no stage runs under it.
//
// Nothing can deadlock: a stage only ever waits for room in the queues that follow it. Joins and
// outputs take whatever comes, which the limit on requests keeps bounded.
#pragma once

#include <atomic>
#include <list>
#include <thread>
#include <unordered_map>
#include <utility>

#include "flow/latencies.h"
#include "flow/signal.h"
#include "ingot/flow.hpp"

namespace ingot::flow {

class Flow::Scheduler {
 public:
  Scheduler(const Graph& graph, FlowOptions options);
  ~Scheduler();

  // With a future, the result goes there and not to `fetch`.
  std::optional<RequestId> admit(Value& input, const FeedOptions& options,
                                 std::future<Result>* future);
  std::optional<Result> fetch(Timeout timeout);
  bool is_finished();
  void end_stream(const std::string& key);
  void flush();
  void close();
  bool drain(Timeout timeout);
  void stop();
  std::vector<StageStats> stats();

 private:
  class Replica;
  using Kind = Graph::Node::Kind;
  // An item's number at each emitting stage that it came through. It orders a request's items.
  using Path = std::vector<int64_t>;

  struct Item {
    Path path;
    Value value;
  };

  struct Request {
    Result result;
    std::string key;
    bool ends_stream = false;  // it carries nothing else, and has no answer
    bool is_done = false;
    std::optional<std::promise<Result>> promise;
    // By node: the inputs that may still bring items, plus the items that it has yet to finish.
    std::vector<int64_t> open;
    size_t open_nodes = 0;
    std::vector<std::vector<Item>> held;  // by port, for the nodes that wait for all of them
    std::list<Request>* list = nullptr;
    std::list<Request>::iterator position;
  };

  struct Task {
    Request* request = nullptr;
    Item item;
    Clock::time_point since;
    size_t batch_key = 0;
    int replica = kAny;

    static constexpr int kAny = -1;
  };

  struct Stream {
    int replica = 0;
    const Request* latest = nullptr;
  };

  struct Node : Graph::Node {
    struct Reader {
      Node* node;
      size_t port;
    };

    size_t index = 0;
    size_t first_port = 0;
    std::vector<Reader> readers;
    // The stages whose queues it must not overfill, and the reverse.
    std::vector<Node*> limits;
    std::vector<Node*> limited;

    std::unique_ptr<Runner> runner;
    std::deque<Task> queue;
    Signal has_work;
    Signal has_room;  // for its replicas that are emitting

    std::deque<Request*> turns;  // of a keyed stage: requests that it has yet to queue, in order
    std::unordered_map<std::string, Stream> streams;
    int next_replica = 0;

    StageStats stats;
    Latencies latencies;
  };

  void connect(const Graph& graph);
  void join_threads();
  Values split_record(Value& input) const;
  Request& open_request(std::list<Request>& list, const std::string& key);
  void move(Request& request, std::list<Request>& list);
  static int64_t room_after(const Node& node);
  bool has_room() const;
  void announce_room(const Node& node);

  void deliver(Node& from, Request& request, Item&& item);
  void accept(const Node::Reader& reader, Request& request, Item&& item);
  void enqueue(Node& node, Request& request, Item&& item, int replica);
  void drop_excess(Node& node);
  // One of the things that were open for the request at that node is over.
  void settle(Node& node, Request& request);
  void complete_join(Node& node, Request& request);
  void take_turns(Node& node);
  void answer(Request& request);
  bool has_result() const { return !fetchable_.empty() && fetchable_.front().is_done; }
  static bool is_live(const Request& request) {
    return !request.result.error && !request.ends_stream;
  }

  FlowOptions options_;
  std::deque<Node> nodes_;
  std::vector<Node*> inputs_;
  size_t outputs_ = 0;
  size_t ports_ = 0;
  Clock::time_point started_ = Clock::now();
  std::vector<std::thread> threads_;

  Mutex mutex_;
  Signal feeders_;
  Signal fetchers_;
  Signal drainers_;
  // Each request is in one of these, and keeps its address for as long as the flow lives.
  std::list<Request> fetchable_;  // in the order in which `fetch` gives them
  std::list<Request> running_;
  std::list<Request> spare_;
  RequestId next_id_ = 0;
  int64_t under_way_ = 0;
  Clock::time_point now_;  // set by whoever is about to deliver
  bool is_flushing_ = false;
  bool is_closed_ = false;
  std::atomic<bool> is_stopped_ = false;  // also read without the lock
};

}  // namespace ingot::flow
