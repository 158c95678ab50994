#include "runtime/frame.h"

#include <algorithm>
#include <deque>

#include "core/checked.h"
#include "core/dim_program.h"
#include "graph/ops/sources.h"
#include "runtime/control.h"
#include "runtime/device.h"
#include "runtime/thread_pool.h"

namespace ingot {
namespace {

using Home = Buffer::Home;
using Slot = DimProgram::Slot;

// A run of entries in a stage's list of numbers or of tensors.
struct Extent {
  size_t first = 0;
  size_t count = 0;

  template <class T>
  std::span<T> in(std::vector<T>& all) const {
    return std::span(all).subspan(first, count);
  }
};

void set_symbol(const Symbol& symbol, int64_t value, std::span<int64_t> symbol_values) {
  if (!symbol.range.contains(value)) {
    throw RunError("the size {} is {}, outside its range {}..{}", symbol.name, value,
                   symbol.range.lo,
                   symbol.range.hi == kUnbounded ? "" : std::to_string(symbol.range.hi));
  }
  symbol_values[symbol.id] = value;
}

// Other threads read what describes a step, and a write would take it out of their caches.
template <class T>
void update(T& field, T value) {
  if (field != value) field = value;
}

// One stage of a schedule, with the sizes and addresses of the latest run.
struct BoundStage final : Work {
  struct BoundStep {
    std::unique_ptr<Kernel> kernel;
    Extent in;
    Extent out;
    Extent values;
    Extent numbers;  // all that it has
    Extent watched;
    std::string_view source;
    size_t runs = 0;  // among the numbers
    Call call;
    std::byte* scratch = nullptr;
    int64_t lane_bytes = 0;
    bool is_sized = false;
  };
  // A size that is not constant, as a step last had it.
  struct Watched {
    Slot slot = 0;
    int64_t value = 0;
  };
  struct BoundOperand {
    uint32_t buffer = 0;
    size_t first = 0;    // among the numbers: its offset, dims and strides
    int64_t offset = 0;  // in bytes
  };
  // A dim of an arriving tensor that sets a symbol.
  struct Binding {
    const Symbol* symbol = nullptr;
    size_t tensor = 0;
    size_t axis = 0;
  };

  BoundStage(const Stage& planned, size_t kernels, int threads)
      : stage(planned), tasks(kernels), job(kernels, threads) {}

  void run(size_t step, int64_t task, int lane) override {
    const BoundStep& bound = steps[step];
    fetch_after(step);
    std::byte* scratch = bound.scratch + (lane * bound.lane_bytes);
    with_context(bound.source, [&] {
      bound.kernel->run(bound.call, {.index = task, .scratch = scratch, .run = runs});
    });
  }

  // A large model's weights push all else out of the caches between two runs. Without this, a small
  // step would spend most of its time waiting for its own description.
  void fetch_after(size_t step) const {
    constexpr size_t kKernelBytes = 512;
    const auto fetch = [](const void* data, size_t bytes) {
      for (size_t at = 0; at < bytes + kAlignment; at += kAlignment) {
        __builtin_prefetch(static_cast<const char*>(data) + at, 0, 2);
      }
    };
    if (step + 2 < tasks.size()) fetch(&steps[step + 2], sizeof(BoundStep));
    if (step + 1 == tasks.size()) return;
    const BoundStep& next = steps[step + 1];
    fetch(next.kernel.get(), kKernelBytes);
    fetch(next.call.in.data(), next.call.in.size_bytes() + next.call.out.size_bytes());
    fetch(numbers.data() + next.numbers.first, next.numbers.count * sizeof(int64_t));
  }

  const Stage& stage;
  Slot first_slot = 0;
  Slot last_slot = 0;
  bool is_sized = false;

  std::vector<Slot> slots;
  Ints numbers;  // the value of each of those slots
  std::vector<Watched> watched;
  std::vector<Binding> bindings;
  std::vector<Extent> arrivals;  // the shapes of the inputs, or of the last control step's results
  Extent checks;                 // two numbers each
  std::vector<std::pair<uint32_t, Extent>> buffers;  // those that this stage sizes

  std::vector<BoundOperand> operands;
  std::vector<TensorRef> tensors;
  std::vector<BoundStep> steps;
  std::vector<Job::Step> tasks;
  Job job;
  uint64_t runs = 0;
  std::unique_ptr<Subgraphs> subgraphs;

  int64_t arena_bytes = 0;
  AlignedBuffer arena;  // unused in the first stage, whose arena is the workspace

  // Only with a GPU. `arena` is then the host's, in any stage.
  DeviceBuffer device_arena;
  int64_t host_arena_bytes = 0;
};

}  // namespace

class Frame::State {
 public:
  State(const Schedule& schedule, std::span<int64_t> symbol_values, Queue* queue = nullptr)
      : schedule_(schedule),
        queue_(queue),
        symbol_values_(symbol_values),
        bytes_(schedule.buffers.size()),
        offsets_(schedule.buffers.size()),
        addresses_(schedule.buffers.size()) {
    std::vector<std::vector<uint32_t>> sized(schedule.stages.size());
    for (uint32_t index = 0; index < schedule.buffers.size(); ++index) {
      const Buffer& buffer = schedule.buffers[index];
      addresses_[index] = const_cast<std::byte*>(buffer.constant.data());
      if (buffer.home == Home::Resident) addresses_[index] = queue->resident(index);
      if (buffer.home == Home::Input) inputs_.push_back(index);
      if (buffer.home == Home::Arena || buffer.home == Home::HostArena ||
          buffer.home == Home::Output) {
        sized[buffer.stage].push_back(index);
      }
    }
    for (size_t index = 0; index < sized.size(); ++index) bind_stage(index, sized[index]);
  }

  void run(std::span<const InputRef> arrivals, RunMemory& memory,
           std::vector<StepProfile>* profile) {
    for (const uint32_t buffer : inputs_) {
      addresses_[buffer] = const_cast<std::byte*>(arrivals[schedule_.buffers[buffer].index].data);
    }
    for (size_t index = 0; index < stages_.size(); ++index) {
      BoundStage& bound = stages_[index];
      with_context(index == 0 ? std::string_view() : control_of(index - 1).source,
                   [&] { bind_symbols(bound, arrivals); });
      if (!bound.is_sized || !dims_.is_current(symbol_values_, bound.first_slot, bound.last_slot)) {
        for (size_t later = index; later < stages_.size(); ++later) stages_[later].is_sized = false;
        resize(bound);
      }
      check_arrivals(bound, arrivals);
      locate(bound, memory);
      profile != nullptr ? run_profiled(bound, *profile) : run_steps(bound);
      if (index + 1 < stages_.size()) {
        with_context(control_of(index).source, [&] { arrivals = run_control(bound, profile); });
      }
    }
  }

  int64_t growable_bytes() const {
    int64_t bytes = 0;
    for (const BoundStage& bound : stages_) {
      bytes += bound.arena.capacity() + bound.device_arena.capacity() +
               (bound.subgraphs ? bound.subgraphs->growable_bytes() : 0);
    }
    return bytes;
  }

 private:
  const Step& control_of(size_t stage) const { return schedule_.stages[stage].steps.back(); }

  Extent add_numbers(BoundStage& bound, std::span<const Dim> dims) {
    for (const Dim& dim : dims) {
      bound.slots.push_back(dims_.add(dim));
      if (bound.steps.empty() || dim.is_constant()) continue;
      Extent& watched = bound.steps.back().watched;
      if (std::ranges::count(watched.in(bound.watched), bound.slots.back(),
                             &BoundStage::Watched::slot) == 0) {
        bound.watched.push_back({bound.slots.back()});
        ++watched.count;
      }
    }
    return {bound.slots.size() - dims.size(), dims.size()};
  }

  Extent add_operands(BoundStage& bound, const std::vector<Operand>& operands) {
    for (const Operand& operand : operands) {
      bound.operands.push_back({operand.buffer, add_numbers(bound, {&operand.offset, 1}).first});
      add_numbers(bound, operand.shape);
      add_numbers(bound, operand.strides);
      // The spans get their place once the list of numbers has stopped growing.
      bound.tensors.push_back({.dtype = operand.dtype});
      ranks_.push_back(operand.rank());
    }
    return {bound.tensors.size() - operands.size(), operands.size()};
  }

  void add_arrival(BoundStage& bound, const Shape& shape, std::vector<uint32_t>& unset) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Symbol* symbol = shape[axis].as_symbol();
      if (symbol != nullptr && std::erase(unset, symbol->id) != 0) {
        bound.bindings.push_back({symbol, bound.arrivals.size(), axis});
      }
    }
    bound.arrivals.push_back(add_numbers(bound, shape));
  }

  void bind_stage(size_t index, const std::vector<uint32_t>& buffers) {
    const Stage& stage = schedule_.stages[index];
    const bool has_control = index + 1 < schedule_.stages.size();
    BoundStage& bound =
        stages_.emplace_back(stage, stage.steps.size() - (has_control ? 1 : 0), schedule_.threads);
    bound.first_slot = dims_.size();

    const auto is_result = [&](const Operand& x) {
      return schedule_.buffers[x.buffer].home == Home::Result;
    };
    std::vector<uint32_t> unset;
    if (index == 0) {
      unset = schedule_.binds;
      for (const TensorType& input : schedule_.inputs) add_arrival(bound, input.shape, unset);
    } else {
      const Step& control = control_of(index - 1);
      for (const Dim& dim : control.control.defines()) unset.push_back(dim.as_symbol()->id);
      for (const Operand& result : control.launch.out) {
        if (is_result(result)) add_arrival(bound, result.shape, unset);
      }
    }
    Shape compared;
    for (const Check& check : stage.checks) {
      compared.insert(compared.end(), {check.condition.a, check.condition.b});
    }
    bound.checks = add_numbers(bound, compared);
    for (const uint32_t buffer : buffers) {
      bound.buffers.emplace_back(buffer, add_numbers(bound, schedule_.buffers[buffer].type.shape));
    }

    ranks_.clear();
    for (const Step& step : stage.steps) {
      BoundStage::BoundStep& next = bound.steps.emplace_back();
      next.source = step.source;
      next.numbers.first = bound.slots.size();
      next.watched.first = bound.watched.size();
      next.in = add_operands(bound, step.launch.in);
      if (std::ranges::none_of(step.launch.out, is_result)) {
        next.out = add_operands(bound, step.launch.out);
      }
      next.values = add_numbers(bound, step.launch.values);
      next.runs = add_numbers(bound, {&step.runs, 1}).first;
      next.numbers.count = bound.slots.size() - next.numbers.first;
      if (step.kernel) next.kernel = step.kernel->clone();
    }
    if (has_control && !control_of(index).bodies.empty()) {
      bound.subgraphs = std::make_unique<Subgraphs>(control_of(index), symbol_values_);
    }
    bound.last_slot = dims_.size();

    bound.numbers.resize(bound.slots.size());
    for (size_t i = 0; i < bound.tensors.size(); ++i) {
      const size_t dims = bound.operands[i].first + 1;
      bound.tensors[i].dims = Extent{dims, ranks_[i]}.in(bound.numbers);
      bound.tensors[i].strides = Extent{dims + ranks_[i], ranks_[i]}.in(bound.numbers);
    }
    for (BoundStage::BoundStep& step : bound.steps) {
      step.call = {step.in.in(bound.tensors), step.out.in(bound.tensors),
                   step.values.in(bound.numbers), schedule_.threads};
    }
  }

  void bind_symbols(const BoundStage& bound, std::span<const InputRef> arrivals) {
    for (const auto& [symbol, tensor, axis] : bound.bindings) {
      const int64_t size = arrivals[tensor].dims[axis];
      const int64_t least = std::max<int64_t>(symbol->range.lo, 0);
      set_symbol(*symbol, size == kUnseenSize ? least : size, symbol_values_);
    }
  }

  static void check_arrivals(BoundStage& bound, std::span<const InputRef> arrivals) {
    const auto agree = [](int64_t came, int64_t due) { return came == due || came == kUnseenSize; };
    for (size_t i = 0; i < bound.arrivals.size(); ++i) {
      const std::span<const int64_t> expected = bound.arrivals[i].in(bound.numbers);
      if (!std::ranges::equal(arrivals[i].dims, expected, agree)) {
        throw RunError("a tensor of shape {} came where {} was expected",
                       to_string(arrivals[i].dims), to_string(expected));
      }
    }
  }

  void read_numbers(BoundStage& bound, Extent numbers) const {
    std::ranges::transform(numbers.in(bound.slots), numbers.in(bound.numbers).begin(),
                           [&](Slot slot) { return dims_[slot]; });
  }

  // Does nothing if the step's own sizes are the same, as most are from one token to the next.
  void resize_step(BoundStage& bound, size_t index) const {
    BoundStage::BoundStep& step = bound.steps[index];
    for (auto& [slot, value] : step.watched.in(bound.watched)) {
      if (std::exchange(value, dims_[slot]) != dims_[slot]) step.is_sized = false;
    }
    if (step.is_sized) return;
    read_numbers(bound, step.numbers);
    for (size_t i = step.in.first; i < step.in.first + step.in.count + step.out.count; ++i) {
      const TensorRef& tensor = bound.tensors[i];
      int64_t* numbers = &bound.numbers[bound.operands[i].first];
      int64_t* strides = numbers + 1 + tensor.rank();
      bool is_empty = false;
      for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
        if (tensor.dims[axis] == 1) strides[axis] = 0;
        is_empty = is_empty || tensor.dims[axis] == 0;
      }
      bound.operands[i].offset = is_empty ? 0 : numbers[0] * size_of(tensor.dtype);
    }
    if (step.kernel) {
      const auto has_elements = [](const TensorRef& t) { return checked_product(t.dims) != 0; };
      const bool runs =
          bound.numbers[step.runs] != 0 && std::ranges::any_of(step.call.out, has_elements);
      bound.tasks[index] = {0, bound.stage.steps[index].waits};
      if (runs)
        with_context(step.source,
                     [&] { bound.tasks[index].tasks = step.kernel->prepare(step.call); });
    }
    step.is_sized = true;
  }

  void resize(BoundStage& bound) {
    dims_.evaluate(symbol_values_, bound.first_slot, bound.last_slot);
    read_numbers(bound,
                 {0, bound.steps.empty() ? bound.slots.size() : bound.steps[0].numbers.first});

    const int64_t* compared = bound.checks.in(bound.numbers).data();
    for (const auto& [condition, source] : bound.stage.checks) {
      const int64_t a = *compared++;
      const int64_t b = *compared++;
      if (condition.holds(a, b)) continue;
      with_context(source, [&] { throw InvalidArgument("{}", condition.violation(a, b)); });
    }

    for (const auto& [buffer, shape] : bound.buffers) {
      bytes_[buffer] = checked_mul(checked_product(shape.in(bound.numbers)),
                                   size_of(schedule_.buffers[buffer].type.dtype));
    }
    bound.arena_bytes = bound.stage.arena.place(bytes_, offsets_);
    bound.host_arena_bytes = bound.stage.host_arena.place(bytes_, offsets_);

    for (size_t i = 0; i < bound.steps.size(); ++i) resize_step(bound, i);
    for (size_t i = 0; i < bound.tasks.size(); ++i) {
      update(bound.steps[i].lane_bytes, bytes_[bound.stage.steps[i].scratch] / schedule_.threads);
    }
    bound.job.deal(bound.tasks);
    bound.is_sized = true;
  }

  std::byte* arena_of(BoundStage& bound, RunMemory& memory) const {
    if (&bound == &stages_.front()) return memory.workspace(bound.arena_bytes);
    return queue_ != nullptr ? bound.device_arena.reserve(bound.arena_bytes)
                             : grow(bound.arena, bound.arena_bytes);
  }

  void locate(BoundStage& bound, RunMemory& memory) {
    std::byte* arena = arena_of(bound, memory);
    std::byte* host_arena = queue_ != nullptr ? grow(bound.arena, bound.host_arena_bytes) : nullptr;
    for (const auto& [index, shape] : bound.buffers) {
      const Buffer& buffer = schedule_.buffers[index];
      addresses_[index] = buffer.home == Home::Output
                              ? memory.output(buffer.index, shape.in(bound.numbers), bytes_[index])
                              : (buffer.home == Home::Arena ? arena : host_arena) + offsets_[index];
#ifdef __SANITIZE_ADDRESS__  // which cannot see one buffer of an arena run into the next
      if (buffer.home == Home::Arena && queue_ == nullptr) {
        apart_.resize(addresses_.size());
        if (apart_[index].capacity() > std::max<int64_t>(bytes_[index], 1)) apart_[index] = {};
        addresses_[index] = apart_[index].reserve(bytes_[index]);
      }
#endif
    }
    for (size_t i = 0; i < bound.tensors.size(); ++i) {
      update(bound.tensors[i].data,
             addresses_[bound.operands[i].buffer] + bound.operands[i].offset);
    }
    for (size_t i = 0; i < bound.tasks.size(); ++i) {
      update(bound.steps[i].scratch, addresses_[bound.stage.steps[i].scratch]);
    }
  }

  void run_steps(BoundStage& bound) {
    ++bound.runs;
    if (queue_ == nullptr) return bound.job.run(bound);
    const std::vector<Step>& steps = bound.stage.steps;
    const size_t count = bound.tasks.size();
    // The GPU and the CPU take turns.
    for (size_t next = 0; next < count;) {
      queued_.clear();
      for (bool waits = true; next < count && steps[next].device != Device::Cpu; ++next) {
        waits = waits || steps[next].waits;
        if (bound.tasks[next].tasks == 0) continue;
        queued_.push_back({&steps[next], &bound.steps[next].call, std::exchange(waits, false)});
      }
      queue_->run(queued_);
      if (next == count) break;
      queue_->wait();
      host_tasks_.assign(count, {});
      for (; next < count && steps[next].device == Device::Cpu; ++next) {
        host_tasks_[next] = bound.tasks[next];
      }
      bound.job.deal(host_tasks_);
      bound.job.run(bound);
    }
    if (count < steps.size()) queue_->wait();  // for the control step
  }

  std::span<const InputRef> run_control(BoundStage& bound, std::vector<StepProfile>* profile) {
    const Step& step = bound.stage.steps.back();
    const std::span<const TensorRef> inputs = bound.steps.back().call.in;
    if (const auto* read = step.control.as<ReadDims>()) {
      for (size_t i = 0; i < read->defines.size(); ++i) {
        set_symbol(*read->defines[i].as_symbol(), inputs[0].as<int64_t>()[i], symbol_values_);
      }
      return {};
    }
    const std::span<const TensorRef> placed = bound.steps.back().call.out;
    const std::span<const InputRef> results = bound.subgraphs->run(inputs, placed, profile);
    if (!placed.empty()) return {};
    for (size_t i = 0; i < results.size(); ++i) {
      addresses_[step.launch.out[i].buffer] = const_cast<std::byte*>(results[i].data);
    }
    return results;
  }

  void run_profiled(BoundStage& bound, std::vector<StepProfile>& profile) const {
    if (queue_ != nullptr) throw Unsupported("only a model for the CPU can be profiled");
    std::vector<StepProfile> timed = run_timed(bound.job, bound, bound.tasks);
    for (size_t i = 0; i < timed.size(); ++i) {
      if (timed[i].tasks.empty()) continue;
      StepProfile& entry = profile.emplace_back(std::move(timed[i]));
      entry.step = &bound.stage.steps[i];
      describe(entry, bound.steps[i].call);
      note_use(entry, entry.step->scratch);
    }
  }

  void describe(StepProfile& entry, const Call& call) const {
    const Launch& launch = entry.step->launch;
    entry.dims.assign(call.out[0].dims.begin(), call.out[0].dims.end());
    entry.flops = launch.flops.evaluate(symbol_values_);
    const auto add = [&](const Operand& operand, const TensorRef& tensor) {
      const Buffer& buffer = schedule_.buffers[operand.buffer];
      // A broadcast is larger than its buffer, and so is what a chain keeps in bands.
      const int64_t bytes = std::min(
          tensor.size() * size_of(tensor.dtype),
          element_count(buffer.type.shape).evaluate(symbol_values_) * size_of(buffer.type.dtype));
      entry.bytes += bytes;
      if (buffer.home == Home::Constant && !launch.traffic) entry.weight_bytes += bytes;
      if (buffer.home == Home::Arena) note_use(entry, operand.buffer);
    };
    for (size_t i = 0; i < call.in.size(); ++i) add(launch.in[i], call.in[i]);
    for (size_t i = 0; i < call.out.size(); ++i) add(launch.out[i], call.out[i]);
    if (launch.traffic) entry.bytes = launch.traffic->evaluate(symbol_values_);
  }

  void note_use(StepProfile& entry, uint32_t buffer) const {
    entry.buffers.push_back({&schedule_.buffers[buffer], offsets_[buffer], bytes_[buffer]});
  }

  const Schedule& schedule_;
  Queue* queue_;
  std::vector<Queue::Item> queued_;
  std::vector<Job::Step> host_tasks_;
  std::span<int64_t> symbol_values_;
  DimProgram dims_;
  std::deque<BoundStage> stages_;
  std::vector<uint32_t> inputs_;
  std::vector<size_t> ranks_;  // of the operands of the stage that is being bound

  // By buffer.
  Ints bytes_;
  Ints offsets_;
  std::vector<std::byte*> addresses_;
  std::vector<AlignedBuffer> apart_;  // only under AddressSanitizer
};

Frame::Frame(const Schedule& schedule, size_t symbols, Queue* queue)
    : own_symbols_(symbols), state_(std::make_unique<State>(schedule, own_symbols_, queue)) {}

Frame::Frame(const Schedule& schedule, std::span<int64_t> symbol_values)
    : state_(std::make_unique<State>(schedule, symbol_values)) {}

Frame::~Frame() = default;

void Frame::run(std::span<const InputRef> inputs, RunMemory& memory,
                std::vector<StepProfile>* profile) {
  state_->run(inputs, memory, profile);
}

int64_t Frame::growable_bytes() const { return state_->growable_bytes(); }

}  // namespace ingot
