#include "flow/replica.h"

#include <pthread.h>

#include <algorithm>

#include "flow/errors.h"

namespace ingot::flow {
namespace {

// Calls this short cost less than the lock and the waking around them, so a replica takes several.
constexpr std::chrono::microseconds kShortCall(1);
constexpr int64_t kLargestGrain = 256;

}  // namespace

Flow::Scheduler::Replica::Replica(Scheduler& scheduler, Node& node, int index)
    : flow_(&scheduler),
      node_(&node),
      index_(index),
      emit_([this](Value value) { return emit(std::move(value)); }) {}

void Flow::Scheduler::Replica::serve() {
  pthread_setname_np(pthread_self(), node_->name.substr(0, 15).c_str());
  Lock lock(flow_->mutex_);
  while (await_tasks(lock)) {
    lock.unlock();
    const Clock::time_point start = Clock::now();
    run_tasks();
    const Clock::time_point end = Clock::now();
    const bool is_quick = end - start < kShortCall * std::ssize(tasks_) && !node_->stage.emits;
    grain_ = is_quick ? std::min(grain_ * 2, kLargestGrain) : std::max<int64_t>(grain_ / 8, 1);
    lock.lock();
    if (flow_->is_stopped_) return;
    flow_->now_ = end;
    node_->stats.busy_seconds += std::chrono::duration<double>(end - start).count();
    pass_on();
  }
}

bool Flow::Scheduler::Replica::is_mine(const Task& task) const {
  return task.replica == Task::kAny || task.replica == index_;
}

// The key of a batch that should run now. Otherwise sets the time at which one will be due.
std::optional<size_t> Flow::Scheduler::Replica::due_batch(Clock::time_point& deadline) const {
  const StageOptions& options = node_->options;
  const auto oldest = std::ranges::find_if(node_->queue, [&](auto& task) { return is_mine(task); });
  if (oldest == node_->queue.end()) return {};
  if (options.batch == 1 || flow_->is_flushing_ || std::ssize(node_->queue) >= options.queue ||
      Clock::now() >= oldest->since + options.wait) {
    return oldest->batch_key;
  }
  std::unordered_map<size_t, int64_t> counts;
  for (const Task& task : node_->queue) {
    if (is_mine(task) && ++counts[task.batch_key] == options.batch) return task.batch_key;
  }
  deadline = oldest->since + options.wait;
  return {};
}

bool Flow::Scheduler::Replica::await_tasks(Lock& lock) {
  std::optional<size_t> key;
  while (!flow_->is_stopped_) {
    auto deadline = Clock::time_point::max();
    if (room_after(*node_) > 0) key = due_batch(deadline);
    if (key) break;
    node_->has_work.wait(lock, deadline);
  }
  if (!key) return false;

  std::deque<Task>& queue = node_->queue;
  const bool was_full = std::ssize(queue) >= node_->options.queue;
  const int64_t most =
      node_->options.batch > 1 ? node_->options.batch : std::min(grain_, room_after(*node_));
  auto kept = queue.begin();
  auto next = kept;
  for (; next != queue.end() && std::ssize(tasks_) < most; ++next) {
    if (!is_mine(*next) || next->batch_key != *key) {
      if (kept != next) *kept = std::move(*next);
      ++kept;
      continue;
    }
    const Request& request = *next->request;
    if (request.ends_stream && !tasks_.empty()) break;  // it goes alone
    tasks_.push_back(std::move(*next));
    if (is_live(request)) {
      calls_.push_back({request.result.id, request.key, std::move(tasks_.back().item.value)});
    } else if (request.ends_stream) {
      ++next;
      break;
    } else {
      skipped_.push_back(tasks_.back().request);
      tasks_.pop_back();
    }
  }
  queue.erase(kept, next);
  for (Request* request : skipped_) flow_->settle(*node_, *request);
  skipped_.clear();
  if (was_full) flow_->announce_room(*node_);
  if (!queue.empty()) node_->has_work.notify_one();
  return true;
}

void Flow::Scheduler::Replica::run_tasks() {
  if (calls_.size() < tasks_.size()) {
    const std::string& key = tasks_[0].request->key;
    lost_streams_.erase(key);
    if (streams_.erase(key) == 0) return;
    try {
      node_->runner->forget(index_, key);
    } catch (...) {
      note_loss();  // since no one knows what state the worker is in
    }
  } else if (node_->options.batch > 1 && calls_.size() > 1) {
    run_batch(calls_);
  } else {
    for (Call& call : calls_) run_alone(call);
  }
}

void Flow::Scheduler::Replica::run_batch(std::span<Call> calls) {
  try {
    ++batches_;
    if (node_->options.keyed) {
      for (const Call& call : calls) streams_.emplace(call.key);
    }
    node_->runner->run(index_, calls, emit_);
    return;
  } catch (const WorkerLost& lost) {
    note_loss();
    if (node_->options.retries == 0 && !lost.was_idle) {
      for (Call& call : calls) call.error = std::current_exception();
      return;
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the calls below find out whose it was
  }
  for (Call& call : calls) {
    if (flow_->is_stopped_) return;
    call.error = nullptr;
    run_alone(call);
  }
}

void Flow::Scheduler::Replica::run_alone(Call& call) {
  emitted_ = 0;
  int64_t retries = node_->options.retries;
  for (bool is_first = true; !flow_->is_stopped_; is_first = false) {
    try {
      if (node_->options.keyed && lost_streams_.contains(call.key)) {
        throw Error(INGOT_RUN_ERROR,
                    fmt::format("the state of stream {:?} died with its worker: end the stream to "
                                "start it again",
                                call.key));
      }
      ++batches_;
      node_->runner->run(index_, {&call, 1}, emit_);
    } catch (const WorkerLost& lost) {
      note_loss();
      // What has been emitted cannot be taken back.
      if (emitted_ == 0 && ((is_first && lost.was_idle) || retries-- > 0)) continue;
      call.error = std::current_exception();
      return;
    } catch (...) {
      call.error = std::current_exception();
    }
    if (node_->options.keyed) streams_.emplace(call.key);
    return;
  }
}

void Flow::Scheduler::Replica::note_loss() {
  lost_streams_.merge(streams_);
  streams_.clear();
  const Lock lock(flow_->mutex_);
  ++node_->stats.restarts;
}

bool Flow::Scheduler::Replica::emit(Value value) {
  const Task& task = tasks_[0];
  Item item{task.item.path, std::move(value)};
  item.path.push_back(emitted_++);
  Lock lock(flow_->mutex_);
  while (!flow_->is_stopped_ && room_after(*node_) <= 0) node_->has_room.wait(lock);
  if (flow_->is_stopped_) return false;
  flow_->now_ = Clock::now();
  flow_->deliver(*node_, *task.request, std::move(item));
  return is_live(*task.request);
}

void Flow::Scheduler::Replica::pass_on() {
  StageStats& stats = node_->stats;
  stats.items += std::ssize(calls_);
  stats.batches += std::exchange(batches_, 0);
  for (size_t i = 0; i < calls_.size(); ++i) {
    Call& call = calls_[i];
    Task& task = tasks_[i];
    Request& request = *task.request;
    node_->latencies.add(flow_->now_ - task.since);
    if (call.error) {
      ++stats.failed;
      if (is_live(request))
        request.result.error = stage_error(node_->name, call.request, call.error);
    } else if (!node_->stage.emits) {
      flow_->deliver(*node_, request, {std::move(task.item.path), std::move(call.output)});
    }
  }
  calls_.clear();
  for (const Task& task : tasks_) {
    Request& request = *task.request;
    if (request.ends_stream && node_->streams.at(request.key).latest == &request) {
      node_->streams.erase(request.key);
    }
    flow_->settle(*node_, request);
  }
  tasks_.clear();
}

}  // namespace ingot::flow
