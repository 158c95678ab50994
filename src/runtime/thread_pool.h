// Runs a list of steps on the process's threads, with one launch for the whole list.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <span>
#include <vector>

namespace ingot {

class Work {
 public:
  virtual ~Work() = default;
  // No two threads have one lane at the same time.
  virtual void run(size_t step, int64_t task, int lane) = 0;
};

// Each lane is dealt the same share of every step, so that a thread tends to read what it wrote,
// and takes from its neighbours when it runs out. The caller is lane 0 and can finish alone.
class Job {
 public:
  struct Step {
    int64_t tasks = 0;
    bool waits = true;  // for all the tasks of earlier steps
  };

  Job(size_t steps, int threads);

  // Takes as many steps as the constructor was told, and allocates nothing.
  void deal(std::span<const Step> steps);
  // Returns when no thread is in `work` any more. Rethrows the first exception of a task.
  void run(Work& work);

  // Deals and runs the one step of a job, as calls of `body(task, lane)`.
  template <class Body>
  void run_tasks(int64_t tasks, const Body& body) {
    struct Calls final : Work {
      explicit Calls(const Body& each) : body(each) {}
      void run(size_t /*step*/, int64_t task, int lane) override { body(task, lane); }
      const Body& body;
    } calls(body);
    deal(std::array{Step{tasks}});
    run(calls);
  }

 private:
  friend class ThreadPool;

  // Steps that may run together.
  struct Wave {
    size_t first = 0;
    size_t last = 0;
    int64_t tasks_before = 0;
    int64_t tasks_after = 0;
    int lanes = 0;  // that were dealt a task
  };
  struct Share {
    int64_t end = 0;    // of this step among the lane's tasks
    int64_t shift = 0;  // from that count to the task's index in its step
  };
  struct alignas(128) Counter {
    std::atomic<int64_t> value = 0;
  };

  void work_in(int lane);
  int64_t drain(const Wave& wave, int owner, int lane);
  bool await(int64_t tasks) const;

  size_t steps_;
  int threads_;
  int lanes_ = 1;
  bool wakes_ = true;  // sleeping workers, which a short job would be done without
  std::vector<Wave> waves_;
  std::vector<Share> shares_;     // [lane, step]
  std::vector<Counter> claimed_;  // by lane
  Work* work_ = nullptr;
  std::exception_ptr error_;
  Counter done_;
  Counter left_;  // workers that came and have gone
};

}  // namespace ingot
