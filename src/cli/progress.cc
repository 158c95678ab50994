#include "cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace ingot::cli {

Progress::Progress(std::string activity, double seconds) : activity_(std::move(activity)) {
  if (isatty(STDERR_FILENO) != 0) drawer_ = std::thread(&Progress::draw_until_done, this, seconds);
}

Progress::~Progress() {
  if (!drawer_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_done_ = true;
  }
  ended_.notify_one();
  drawer_.join();
}

void Progress::set(std::string activity) {
  const std::lock_guard lock(mutex_);
  activity_ = std::move(activity);
}

void Progress::draw_until_done(double seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kPause = std::chrono::milliseconds(200);
  constexpr int kBarWidth = 20;
  const auto start = Clock::now();
  size_t width = 0;  // of the longest line so far, which later ones must cover
  std::unique_lock lock(mutex_);
  while (!ended_.wait_for(lock, kPause, [&] { return is_done_; })) {
    const double spent = std::chrono::duration<double>(Clock::now() - start).count();
    std::string line = fmt::format("{:.1f} s  {}", spent, activity_);
    if (seconds > 0) {
      line += fmt::format(" [{:<{}}]", std::string(kBarWidth * std::min(spent / seconds, 1.0), '#'),
                          kBarWidth);
    }
    width = std::max(width, line.size());
    std::fprintf(stderr, "\r%-*s", static_cast<int>(width), line.c_str());
  }
  if (width != 0) std::fprintf(stderr, "\r%*s\r", static_cast<int>(width), "");
}

}  // namespace ingot::cli
