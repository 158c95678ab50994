#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace ingot::cli {

// A line on standard error that tells what is going on, for as long as this lives. It appears only
// on a terminal, and only once the work has taken a while.
class Progress {
 public:
  // With the time that the work should take, the line has a bar.
  explicit Progress(std::string activity, double seconds = 0);
  ~Progress();

  void set(std::string activity);

 private:
  void draw_until_done(double seconds);

  std::mutex mutex_;
  std::condition_variable ended_;
  std::string activity_;
  bool is_done_ = false;
  std::thread drawer_;
};

}  // namespace ingot::cli
