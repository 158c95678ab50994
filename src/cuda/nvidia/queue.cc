// Steps with given sizes and addresses are launched one by one the first time, which lets the
// libraries load what they need. The second time they are captured, and from then on a graph runs.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <list>
#include <map>

#include "cuda/nvidia/libraries.h"
#include "cuda/nvidia/program.h"

namespace ingot::cuda {
namespace {

constexpr size_t kMostRecordings = 16;  // of one run of steps
constexpr size_t kMostPlans = 4096;
constexpr size_t kSideStreams = 3;

using Items = std::span<const Queue::Item>;
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return Event(event);
}

// A step that needs nothing but a stream.
struct BoundStep {
  bool waits = true;
  std::shared_ptr<const Plan> plan;
  std::vector<void*> pointers;
  std::span<std::byte> workspace;
  std::optional<BoundKernel> kernel;

  void launch(cudaStream_t stream) {
    if (plan) plan->run(pointers, workspace, stream);
    if (kernel) kernel->launch(stream);
  }
};

struct Recording {
  Ints key;
  std::vector<BoundStep> steps;
  GraphExec graph;
};

// All that a launch can see, so that no graph is ever replayed with a stale size or address.
void write_key(Items items, Ints& key) {
  key.clear();
  for (const auto& [step, call, waits] : items) {
    key.push_back(reinterpret_cast<intptr_t>(step));
    key.append_range(call->values);
    for (const auto tensors : {call->in, call->out}) {
      for (const TensorRef& tensor : tensors) {
        key.push_back(reinterpret_cast<intptr_t>(tensor.data));
        key.append_range(tensor.dims);
        key.append_range(tensor.strides);
      }
    }
  }
}

std::span<std::byte> workspace_of(const Call& call) {
  const TensorRef& room = call.in.back();
  return {room.data + (-reinterpret_cast<uintptr_t>(room.data) % kLibraryAlignment),
          static_cast<size_t>(room.size() - kLibraryAlignment)};
}

// A refusal costs only speed, so nothing else would show it.
void log_refusal(const Queue::Item& item, const Way& way) {
  if (std::getenv("INGOT_CUDA_LOG") == nullptr) return;
  const bool is_last = &way + 1 == &command_of(*item.step)->ways.back();
  fmt::println(stderr, "ingot: {}: no library takes this {} to {}, so {}", item.step->source,
               item.step->launch.name, to_string(item.call->out[0].dims),
               is_last ? "a plain kernel does it" : "its epilogue runs apart");
}

class GpuQueue final : public Queue {
 public:
  explicit GpuQueue(GpuProgram& program)
      : program_(program), fault_memory_(allocate(Device::Cpu, sizeof(Fault))) {
    fault_ = new (fault_memory_.get()) Fault();
    std::ranges::generate(sides_, make_stream);
  }

 private:
  // The thread's own stream follows what was put on the legacy one, as callers expect.
  void use_stream(CallerStream stream) override {
    stream_ = stream ? static_cast<cudaStream_t>(*stream) : cudaStreamPerThread;
  }

  std::byte* resident(uint32_t buffer) const override { return program_.resident(buffer); }

  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    const DeviceScope scope;
    cuda::copy(from, to, bytes, stream_);
  }

  void wait() override {
    const DeviceScope scope;
    check(cudaStreamSynchronize(stream_), "finish a run");
    const Fault fault = std::exchange(*fault_, {});
    if (fault.step == nullptr) return;
    with_context(fault.step->source, [&] {
      throw RunError("index {} is out of range for an axis of size {}", fault.index, fault.extent);
    });
  }

  void run(Items items) override {
    const DeviceScope scope;
    // The host's side of a transfer is not pinned, so it stays out of graphs.
    const auto is_transfer = [](const Item& item) {
      return static_cast<const Command&>(*item.step->kernel).kind == Command::Kind::Transfer;
    };
    while (!items.empty()) {
      const size_t count = std::ranges::find_if(items, is_transfer) - items.begin();
      if (count == 0) {
        const TensorRef& from = items[0].call->in[0];
        cuda::copy(from.data, items[0].call->out[0].data, from.size() * size_of(from.dtype),
                   stream_);
      } else {
        launch(items.first(count));
      }
      items = items.subspan(std::max<size_t>(count, 1));
    }
  }

  void launch(Items items) {
    write_key(items, key_);
    std::list<Recording>& recent = recordings_[items[0].step];
    const auto found = std::ranges::find(recent, key_, &Recording::key);
    const bool is_new = found == recent.end();
    if (is_new) {
      if (recent.size() == kMostRecordings) {
        check(cudaStreamSynchronize(stream_), "finish a run");  // which may be using the oldest
        recent.pop_back();
      }
      recent.push_front({key_, bind(items)});
    } else {
      recent.splice(recent.begin(), recent, found);
    }
    Recording& recording = recent.front();
    if (is_new || items.size() == 1) {
      for (size_t i = 0; i < items.size(); ++i) {
        with_context(items[i].step->source, [&] { recording.steps[i].launch(stream_); });
      }
      return;
    }
    if (!recording.graph) recording.graph = capture(recording.steps);
    check(cudaGraphLaunch(recording.graph.get(), stream_), "launch a graph");
  }

  std::vector<BoundStep> bind(Items items) {
    std::vector<BoundStep> steps;
    steps.reserve(items.size());
    for (const Item& item : items) {
      with_context(item.step->source, [&] { steps.push_back(bind(item)); });
    }
    return steps;
  }

  // In the first of its ways that works.
  BoundStep bind(const Item& item) {
    BoundStep bound{item.waits};
    for (const Way& way : command_of(*item.step)->ways) {
      if (way.describe) {
        std::optional<LibraryCall> call = way.describe(*item.call);
        bound.workspace = workspace_of(*item.call);
        if (call) bound.plan = plan_for(*call, std::ssize(bound.workspace));
        if (!bound.plan) {
          log_refusal(item, way);
          continue;
        }
        bound.pointers = std::move(call->pointers);
      }
      if (way.kernel)
        bound.kernel.emplace(program_.kernels(), *item.step, *way.kernel, *item.call, fault_);
      break;
    }
    return bound;
  }

  std::shared_ptr<const Plan> plan_for(const LibraryCall& call, int64_t workspace) {
    if (const auto found = plans_.find(call.description); found != plans_.end())
      return found->second;
    if (plans_.size() == kMostPlans) plans_.clear();
    const auto* gemm = std::get_if<Gemm>(&call.description);
    std::shared_ptr<const Plan> plan =
        gemm != nullptr ? make_plan(*gemm, call.pointers, workspace, cublas_)
                        : make_plan(std::get<OpGraph>(call.description), workspace, cudnn_);
    return plans_[call.description] = std::move(plan);
  }

  // On a stream of its own, as the caller's may be one that cannot capture.
  GraphExec capture(std::span<BoundStep> steps) {
    check(cudaStreamBeginCapture(trunk_.get(), cudaStreamCaptureModeThreadLocal), "start a graph");
    cudaGraph_t made = nullptr;
    try {
      while (!steps.empty()) {
        const auto next = std::ranges::find(steps.subspan(1), true, &BoundStep::waits);
        launch_side_by_side({steps.begin(), next});
        steps = {next, steps.end()};
      }
    } catch (...) {
      cudaStreamEndCapture(trunk_.get(), &made);
      const Graph unfinished(made);
      throw;
    }
    check(cudaStreamEndCapture(trunk_.get(), &made), "capture a graph");
    const Graph graph(made);
    cudaGraphExec_t ready = nullptr;
    check(cudaGraphInstantiate(&ready, made, 0), "instantiate a graph");
    return GraphExec(ready);
  }

  void launch_side_by_side(std::span<BoundStep> wave) {
    const auto sides = std::span(sides_).first(std::min(wave.size() - 1, kSideStreams));
    for (const Stream& side : sides) follow(side.get(), trunk_.get());
    for (size_t i = 0; i < wave.size(); ++i) {
      const size_t lane = i % (sides.size() + 1);
      wave[i].launch(lane == 0 ? trunk_.get() : sides[lane - 1].get());
    }
    for (const Stream& side : sides) follow(trunk_.get(), side.get());
  }

  void follow(cudaStream_t later, cudaStream_t earlier) {
    check(cudaEventRecord(event_.get(), earlier), "record an event");
    check(cudaStreamWaitEvent(later, event_.get(), 0), "wait for an event");
  }

  GpuProgram& program_;
  std::shared_ptr<std::byte> fault_memory_;
  Fault* fault_ = nullptr;
  cudaStream_t stream_ = cudaStreamPerThread;
  Stream trunk_ = make_stream();
  std::array<Stream, kSideStreams> sides_;
  Event event_ = make_event();

  Handle cublas_;
  Handle cudnn_;
  std::map<Description, std::shared_ptr<const Plan>> plans_;
  std::map<const Step*, std::list<Recording>> recordings_;  // by first step, the latest first
  Ints key_;
};

}  // namespace

std::unique_ptr<Queue> make_queue(GpuProgram& program) {
  return std::make_unique<GpuQueue>(program);
}

}  // namespace ingot::cuda
