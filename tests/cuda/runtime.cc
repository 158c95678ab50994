// Memory, streams, events and graphs.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "standin.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(performance-no-int-to-ptr)
using standin::counter;
using standin::require;
using Work = std::function<void()>;

struct CUgraph_st {
  struct Node {
    Work work;
    std::set<size_t> after;
  };
  std::vector<Node> nodes;
};

struct CUgraphExec_st {
  std::vector<Work> order;
};

// A point in a capture.
struct CUevent_st {
  CUgraph_st* graph = nullptr;
  std::set<size_t> latest;
};

struct CUstream_st : CUevent_st {
  std::vector<Work> pending;
};

namespace {

// No process has such addresses, so the host faults if it touches one.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 60;

std::recursive_mutex mutex;
std::map<uintptr_t, size_t> allocations;  // device and pinned
std::set<CUstream_st*> streams;
thread_local bool is_capturing = false;

bool is_device(const void* address) {
  return (reinterpret_cast<uintptr_t>(address) & kDeviceBit) != 0;
}

bool is_allocated(const void* start, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(start);
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return false;
  --found;
  return address + bytes <= found->first + found->second;
}

CUstream_st& stream_of(cudaStream_t stream) {
  static CUstream_st legacy;
  static std::map<std::thread::id, CUstream_st> own;
  if (stream == cudaStreamPerThread) stream = &own[std::this_thread::get_id()];
  if (stream == nullptr || stream == cudaStreamLegacy) stream = &legacy;
  return **streams.insert(stream).first;
}

void drain(CUstream_st& stream) {
  require(!is_capturing, "nothing waits during a capture");
  for (const Work& work : std::exchange(stream.pending, {})) work();
}

cudaError_t allocate(void** result, size_t bytes, uintptr_t tag) {
  const std::lock_guard lock(mutex);
  require(!is_capturing, "nothing is allocated during a capture");
  const int64_t most = counter("most bytes");
  if (most != 0 && std::cmp_greater(bytes, most)) return cudaErrorMemoryAllocation;
  void* memory = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  std::memset(memory, 0xff, bytes);  // NaN
  *result = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) | tag);
  allocations[reinterpret_cast<uintptr_t>(*result)] = bytes;
  ++counter("allocations");
  return cudaSuccess;
}

cudaError_t release(void* memory) {
  const std::lock_guard lock(mutex);
  for (CUstream_st* stream : streams) drain(*stream);
  require(allocations.erase(reinterpret_cast<uintptr_t>(memory)) == 1,
          "only allocations are freed");
  std::free(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) & ~kDeviceBit));
  --counter("allocations");
  return cudaSuccess;
}

}  // namespace

void standin::require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the GPU's stand-in: broken rule: %s\n", rule);
  std::abort();
}

std::byte* standin::host_address(const void* device, int64_t bytes) {
  require(is_allocated(device, bytes), "the device uses only memory that is allocated for it");
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(device) & ~kDeviceBit);
}

void standin::enqueue(cudaStream_t stream, Work work) {
  const std::lock_guard lock(mutex);
  CUstream_st& on = stream_of(stream);
  require(is_capturing == (on.graph != nullptr), "a capture's work goes to its own streams");
  if (on.graph == nullptr) {
    ++counter("enqueued");
    return on.pending.push_back(std::move(work));
  }
  on.graph->nodes.push_back({std::move(work), on.latest});
  on.latest = {on.graph->nodes.size() - 1};
}

int64_t& standin::counter(const std::string& name) {
  const std::lock_guard lock(mutex);
  static std::map<std::string, int64_t> counters;
  return counters[name];
}

extern "C" {

int64_t* standin_counter(const char* name) { return &counter(name); }

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "the stand-in refused"; }
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return counter("no device") != 0 ? cudaErrorNoDevice : cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? 9 : 0;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** result, size_t bytes) { return allocate(result, bytes, kDeviceBit); }
cudaError_t cudaHostAlloc(void** result, size_t bytes, unsigned /*flags*/) {
  return allocate(result, bytes, 0);
}
cudaError_t cudaFree(void* memory) { return release(memory); }
cudaError_t cudaFreeHost(void* memory) { return release(memory); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) {
  const std::lock_guard lock(mutex);
  *found = {};
  if (is_allocated(address, 1)) {
    found->type = is_device(address) ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  require(is_device(to) != is_device(from), "a transfer is between the host and the device");
  ++counter(is_device(to) ? "uploads" : "downloads");
  // Memory that is not pinned is read before the call returns.
  std::shared_ptr<std::string> staged;
  if (!is_device(from) && !is_allocated(from, bytes)) {
    staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
  }
  standin::enqueue(stream, [=] {
    std::memcpy(is_device(to) ? standin::host_address(to, bytes) : to,
                staged ? static_cast<void*>(staged->data()) : standin::host_address(from, bytes),
                bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new CUstream_st;
  return cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  streams.erase(stream);
  delete stream;
  return cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  drain(stream_of(stream));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  *event = static_cast<CUevent_st&>(stream_of(stream));
  require(event->graph != nullptr, "the stand-in has events only within a capture");
  return cudaSuccess;
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::lock_guard lock(mutex);
  CUstream_st& on = stream_of(stream);
  on.graph = event->graph;
  on.latest.insert(event->latest.begin(), event->latest.end());
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const std::lock_guard lock(mutex);
  require(stream != nullptr && stream != cudaStreamLegacy, "the legacy stream cannot capture");
  stream_of(stream).graph = new CUgraph_st;
  is_capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::lock_guard lock(mutex);
  *graph = stream_of(stream).graph;
  std::set<size_t> joined = stream_of(stream).latest;
  for (const auto& node : (*graph)->nodes) joined.insert(node.after.begin(), node.after.end());
  for (CUstream_st* other : streams) {
    if (other->graph == *graph) static_cast<CUevent_st&>(*other) = {};
  }
  is_capturing = false;
  return joined.size() == (*graph)->nodes.size() ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  const std::lock_guard lock(mutex);
  *ready = new CUgraphExec_st;
  const auto& nodes = graph->nodes;
  std::vector<bool> is_done(nodes.size());
  for (size_t left = nodes.size(); left > 0; --left) {
    const auto can_run = [&](size_t i) {
      return !is_done[i] &&
             std::ranges::all_of(nodes[i].after, [&](size_t n) { return is_done[n]; });
    };
    size_t next = nodes.size() - 1;
    while (!can_run(next)) --next;
    if (next != nodes.size() - left) ++counter("reordered");
    is_done[next] = true;
    (*ready)->order.push_back(nodes[next].work);
  }
  ++counter("graphs");
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  ++counter("graph launches");
  standin::enqueue(stream, [order = ready->order] {
    for (const Work& work : order) work();
  });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  const std::lock_guard lock(mutex);
  --counter("graphs");
  delete ready;
  return cudaSuccess;
}
}
// NOLINTEND(performance-no-int-to-ptr)
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
