#pragma once

#include <set>

#include "flow/scheduler.h"

namespace ingot::flow {

// One thread of a stage: takes items, makes the calls and passes the results on.
class Flow::Scheduler::Replica {
 public:
  Replica(Scheduler& scheduler, Node& node, int index);

  // Until the flow stops.
  void serve();

 private:
  // These four hold the lock.
  bool await_tasks(Lock& lock);
  bool is_mine(const Task& task) const;
  std::optional<size_t> due_batch(Clock::time_point& deadline) const;
  void pass_on();

  void run_tasks();
  void run_batch(std::span<Call> calls);
  void run_alone(Call& call);
  void note_loss();
  bool emit(Value value);

  Scheduler* flow_;
  Node* node_;
  int index_;
  Emit<Value> emit_;

  std::vector<Task> tasks_;
  std::vector<Call> calls_;                     // one for each task, unless that ends a stream
  std::vector<Request*> skipped_;               // as they have failed elsewhere
  int64_t grain_ = 1;                           // how many to take at once, without batching
  int64_t emitted_ = 0;                         // for the present call
  int64_t batches_ = 0;                         // that are not yet in the statistics
  std::set<std::string, std::less<>> streams_;  // whose state its worker has
  std::set<std::string, std::less<>> lost_streams_;
};

}  // namespace ingot::flow
