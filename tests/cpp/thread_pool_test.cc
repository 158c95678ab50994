#include "runtime/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <thread>

#include "harness.h"

namespace ingot::test {
namespace {

// Checks that each task runs once, after those that it waits for, and alone in its lane.
class Ledger final : public Work {
 public:
  Ledger(Generator& g, int threads) : in_lane_(threads) {
    int64_t total = 0;
    for (int64_t count = g.integer(1, 30); count != 0; --count) {
      steps.push_back(
          {g.pick<int64_t>({0, 1, 1, threads, g.integer(2, 40)}), g.integer(0, 2) != 0});
      due_.push_back(steps.back().waits || due_.empty() ? total : due_.back());
      first_.push_back(total);
      total += steps.back().tasks;
    }
    runs_.resize(total);
  }

  void run(size_t step, int64_t task, int lane) override {
    EXPECT_FALSE(in_lane_[lane].exchange(true));
    EXPECT_GE(finished_, due_[step]);
    if (task % 7 == 0) std::this_thread::yield();
    ++runs_[first_[step] + task];
    in_lane_[lane] = false;
    ++finished_;
  }

  bool ran_each_once() {
    finished_ = 0;
    return std::ranges::all_of(runs_, [](int& runs) { return std::exchange(runs, 0) == 1; });
  }

  std::vector<Job::Step> steps;

 private:
  Ints due_;
  Ints first_;
  std::vector<int> runs_;
  std::deque<std::atomic<bool>> in_lane_;
  std::atomic<int64_t> finished_ = 0;
};

void run_random_job(Generator& g) {
  const int threads = g.pick({1, 2, 3, 16});
  Ledger ledger(g, threads);
  Job job(ledger.steps.size(), threads);
  job.deal(ledger.steps);
  for (int run = 0; run < 3; ++run) {
    job.run(ledger);
    EXPECT_TRUE(ledger.ran_each_once());
  }
}

// Its two tasks finish only if two threads run them.
struct Meeting final : Work {
  void run(size_t /*step*/, int64_t /*task*/, int lane) override {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    for (++arrived; arrived < 2; std::this_thread::yield()) {
      if (std::chrono::steady_clock::now() > deadline) throw RunError("nobody came");
    }
    if (lane == failing_lane) throw RunError("lane {} failed", lane);
  }

  std::atomic<int> arrived = 0;
  int failing_lane = -1;
};

std::string outcome_of_meeting(int failing_lane = -1) {
  Meeting meeting;
  meeting.failing_lane = failing_lane;
  const Job::Step step{.tasks = 2};
  Job job(1, 2);
  job.deal({&step, 1});
  try {
    job.run(meeting);
  } catch (const Error& error) {
    return error.what();
  }
  return "met";
}

TEST(ThreadPool, ConcurrentJobsRunEachTaskOnceAndInOrder) {
  const std::jthread other([] { for_each_seed(20, run_random_job); });
  for_each_seed(30, run_random_job);
}

TEST(ThreadPool, AnErrorInAnyLaneReachesTheCaller) {
  EXPECT_EQ(outcome_of_meeting(0), "lane 0 failed");
  EXPECT_EQ(outcome_of_meeting(1), "lane 1 failed");
  EXPECT_EQ(outcome_of_meeting(), "met");
}

TEST(ThreadPool, WorkersComeAfterSleepingAndAfterFork) {
  EXPECT_EQ(outcome_of_meeting(), "met");
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(outcome_of_meeting(), "met");
  const pid_t child = fork();
  if (child == 0) _exit(outcome_of_meeting() == "met" ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ingot::test
