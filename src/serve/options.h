#pragma once

#include <cstdint>

namespace ingot::serve {

inline constexpr int kMostConnections = 1024;  // further ones wait to be accepted
inline constexpr int64_t kMostRequestBytes = int64_t{1} << 30;

struct ServiceOptions {
  int64_t batch = 1;
  double batch_wait_ms = 0;
  int replicas = 1;
  int64_t queue = 256;  // requests in flight
  int64_t max_request_bytes = int64_t{64} << 20;
};

}  // namespace ingot::serve
