// How fast this machine could be.
#pragma once

#include <cstdint>
#include <map>

namespace ingot {

// Each limit is measured when it is first asked for.
class Limits {
 public:
  explicit Limits(int threads) : threads_(threads) {}

  // Of float32 multiply-adds, which count as two.
  double flops_per_second();
  // Of reading that many bytes over and over, from the cache that holds them or from memory.
  double bytes_per_second(int64_t working_set);

 private:
  int threads_;
  double flops_ = 0;
  std::map<int64_t, double> bytes_;  // by working set, a power of two
};

}  // namespace ingot
