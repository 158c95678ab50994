#pragma once

#include <string>

namespace ingot {

inline constexpr int kMaxThreads = 256;

// The smallest of the affinity mask, the cgroup quota and the number of physical cores. The
// cgroup's files are sought under `root`.
int default_threads(const std::string& root = "");

// Measures the f32 multiply-add rate of that many threads, in about a third of a second.
double peak_gflops(int threads);

}  // namespace ingot
