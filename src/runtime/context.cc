#include "runtime/context.h"

#include <algorithm>
#include <utility>

#include "core/checked.h"
#include "core/dim_program.h"
#include "runtime/slicer.h"

namespace ingot {
namespace {

// Each assumption is dropped at most once, and other threads may get in between.
constexpr int kMostCompilations = 16;

int64_t to_reserve(const ByteSize& size) {
  return size.nbytes.value_or(kUnbounded) <= kMostReserved ? *size.nbytes : 0;
}

using Access = Overlaps::Access;

void add_weights(const Model::Snapshot& snapshot, Overlaps& overlaps) {
  for (const NamedTensors* weights : {&snapshot.weights, &snapshot.packed_weights}) {
    for (const auto& [name, tensor] : *weights) {
      overlaps.add(Access::Read, "weight", view_of(name, tensor));
    }
  }
}

}  // namespace

struct Context::Runner {
  explicit Runner(std::shared_ptr<const Executable> shared)
      : executable(std::move(shared)),
        arguments(executable->module()),
        staging(executable->schedule().program ? std::make_unique<Staging>(executable->schedule())
                                               : nullptr),
        frame(executable->schedule(), executable->module().symbols.size(),
              staging ? &staging->queue() : nullptr) {
    if (executable->module().budget.batch >= 0) slicer.emplace(*executable);
    const Types& outputs = executable->schedule().outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Growth* growth = executable->growth_of(i);
      length_slots.push_back(lengths.add(growth != nullptr ? outputs[i].dim(growth->axis) : 0));
    }
  }

  std::shared_ptr<const Executable> executable;
  Arguments arguments;
  std::unique_ptr<Staging> staging;  // only for a GPU
  Frame frame;
  std::optional<Slicer> slicer;
  DimProgram lengths;                          // of the states that grow in place
  std::vector<DimProgram::Slot> length_slots;  // by output
};

void Context::Target::set_aside(std::shared_ptr<AlignedBuffer>& owner) {
  if (!owner) return;
  // In the first empty place, or else in that of the oldest.
  auto* last = std::find(spares.begin(), spares.end() - 1, nullptr);
  std::move_backward(spares.begin(), last, last + 1);
  spares[0] = std::move(owner);
}

void Context::Target::claim(std::shared_ptr<AlignedBuffer>& owner) {
  if (owner.use_count() != 1) {
    auto* idle = std::ranges::find_if(spares, [](auto& spare) { return spare.use_count() == 1; });
    auto next = idle != spares.end() ? std::move(*idle) : std::make_shared<AlignedBuffer>();
    set_aside(owner);
    owner = std::move(next);
  }
  std::atomic_thread_fence(std::memory_order_acquire);  // after whoever let go of it
}

Context::Context(Model& model)
    : model_(&model), overlaps_(model.module().inputs.size() + model.module().outputs.size() + 1) {
  const Module& module = model.module();
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    target_indices_.emplace(module.outputs[i].name, i);
  }
  states_.reserve(module.states.size());
  targets_.resize(module.outputs.size());
  outputs_.reserve(module.outputs.size());
  const MemoryReport report = module.states.empty() ? MemoryReport() : model.memory();
  for (const StateLink& link : module.states) {
    const size_t output = target_indices_.at(link.output);
    int64_t reserved = 0;
    for (const TensorDesc& desc : report.states) {
      if (desc.port.name == link.input) reserved = to_reserve(desc.size);
    }
    targets_[output].state =
        &states_.emplace_back(link.input, module.outputs[output].dtype, reserved);
  }
  for (size_t i = 0; i < targets_.size(); ++i) {
    if (targets_[i].state != nullptr) continue;
    const Port& port = module.outputs[i];
    targets_[i].result = &outputs_.emplace_back(TensorView{port.name, port.dtype});
  }
}

Context::~Context() = default;

void Context::lock() {
  if (is_busy_.test_and_set(std::memory_order_acquire)) {
    throw InvalidArgument("the context is in use by another thread: give each thread its own");
  }
}

void Context::set_workspace(std::optional<std::span<std::byte>> memory, Device device) {
  if (memory) {
    const Device needed = model_->module().device;
    if (device != needed) {
      throw InvalidArgument("workspace: expected {} memory, got {} memory", needed, device);
    }
    check_memory(needed, device, "the workspace", "", *memory);
    const std::shared_ptr<const Model::Snapshot> snapshot = model_->snapshot();
    const int64_t least = snapshot->variants.empty()
                              ? 0
                              : least_workspace(snapshot->variants[0].executable->schedule());
    if (std::ssize(*memory) < least) {
      throw InvalidArgument("workspace: expected at least {} bytes, got {}", least, memory->size());
    }
    if (!memory->empty() &&
        reinterpret_cast<uintptr_t>(memory->data()) % kWorkspaceAlignment != 0) {
      throw InvalidArgument("workspace: expected memory aligned to {} bytes, got the address {}",
                            kWorkspaceAlignment, fmt::ptr(memory->data()));
    }
    overlaps_.clear();
    overlaps_.add(Access::Write, "the workspace", "", *memory);
    add_weights(*snapshot, overlaps_);
    overlaps_.require_none();
    own_workspace_ = {};
    own_device_workspace_ = DeviceBuffer();
  }
  given_workspace_ = memory;
}

void Context::set_stream(CallerStream stream) {
  if (stream && model_->module().device == Device::Cpu) {
    throw InvalidArgument("a stream is for a model on cuda, and this one is compiled for the cpu");
  }
  stream_ = stream;
}

void Context::run(std::span<const TensorView> inputs, std::span<const TensorView> out,
                  std::vector<StepProfile>* profile) {
  check_places(inputs, out);
  for (int compilations = 0;; ++compilations) {
    const std::shared_ptr<const Model::Snapshot> snapshot = model_->snapshot();
    std::optional<BrokenAssumption> broken;
    for (size_t i = 0; i < snapshot->variants.size(); ++i) {
      Runner& runner = runner_for(snapshot->variants[i].executable, i);
      std::optional<BrokenAssumption> found = match(runner, *snapshot, inputs);
      if (!found) {
        // Where sizes that should be equal differ, that is the likely cause of any failure.
        const bool is_suspect = broken && broken->kind == BrokenAssumption::Kind::EqualDimNames;
        return with_context(is_suspect ? std::string_view(broken->problem) : "",
                            [&] { execute(runner, *snapshot, inputs, out, profile); });
      }
      broken = std::move(found);
    }
    if (compilations == kMostCompilations) throw InvalidArgument("{}", broken->problem);
    model_->specialize(*snapshot, inputs, broken);
  }
}

Context::Runner& Context::runner_for(const std::shared_ptr<const Executable>& executable,
                                     size_t position) {
  if (position == runners_.size()) runners_.emplace_back();
  std::unique_ptr<Runner>& runner = runners_[position];
  if (!runner || runner->executable != executable) runner = std::make_unique<Runner>(executable);
  return *runner;
}

std::optional<BrokenAssumption> Context::match(Runner& runner, const Model::Snapshot& snapshot,
                                               std::span<const TensorView> inputs) {
  Arguments& arguments = runner.arguments;
  arguments.clear();
  for (const TensorView& input : inputs) {
    if (auto broken = arguments.add_input(input)) return broken;
  }
  for (const auto& [name, tensor] : snapshot.weights) {
    if (auto broken = arguments.add("weight", view_of(name, tensor, model_->module().device)))
      return broken;
  }
  // States that are set go first, since they may tell the sizes of those that are not.
  for (const bool is_set : {true, false}) {
    for (State& state : states_) {
      if (state.is_set() != is_set) continue;
      if (!is_set) state.fill_with_zeros(arguments);
      if (auto broken = arguments.add("state", state.view())) return broken;
    }
  }
  return arguments.finish();
}

void Context::execute(Runner& runner, const Model::Snapshot& snapshot,
                      std::span<const TensorView> inputs, std::span<const TensorView> out,
                      std::vector<StepProfile>* profile) {
  for (size_t i = 0; i < targets_.size(); ++i) {
    Target& target = targets_[i];
    target.given = nullptr;
    target.growth = runner.executable->growth_of(i);
    if (target.state != nullptr && target.growth == nullptr) target.state->make_dense();
    // A model that had to wait for its inputs knew only the declared dtypes, which are hints.
    const DType dtype = runner.executable->module().outputs[i].dtype;
    if (target.result != nullptr) target.result->tensor.dtype = dtype;
  }
  for (const TensorView& tensor : out) {
    Target& target = targets_[target_index(tensor.name)];
    if (target.given != nullptr) throw InvalidArgument("output {:?} is given twice", tensor.name);
    if (tensor.dtype != target.result->tensor.dtype) {
      throw InvalidArgument("output {:?}: expected {}, got {}", tensor.name,
                            target.result->tensor.dtype, tensor.dtype);
    }
    target.given = &tensor;
  }
  check_overlaps(snapshot, inputs, out);
  runner.executable->check_weights();
  if (!std::exchange(has_reserved_, true)) reserve_for_largest(*runner.executable);

  const auto run = [&](std::span<const InputRef> refs, RunMemory& memory) {
    if (!runner.slicer) return runner.frame.run(refs, memory, profile);
    runner.slicer->run(runner.frame, refs, runner.arguments.symbols(), memory, profile);
  };
  if (runner.staging) {
    runner.staging->queue().use_stream(stream_);
    runner.staging->run(runner.arguments.refs(), out, *this, run);
  } else {
    run(runner.arguments.refs(), *this);
  }
  runner.lengths.evaluate(runner.arguments.symbols(), 0, runner.lengths.size());
  for (size_t i = 0; i < targets_.size(); ++i) {
    const Target& target = targets_[i];
    if (target.growth != nullptr) {
      target.state->commit_growth(runner.lengths[runner.length_slots[i]]);
    } else if (target.state != nullptr) {
      target.state->commit_next(target.dims);
    }
  }
}

void Context::reserve_for_largest(const Executable& executable) {
  const std::vector<uint32_t>& symbols = executable.schedule().binds;
  const auto is_bounded = [&](uint32_t id) {
    return executable.module().symbols[id].bounds().hi != kUnbounded;
  };
  if (symbols.empty() || !std::ranges::all_of(symbols, is_bounded)) return;
  const MemoryReport report = memory_report(executable);
  if (!given_workspace_) own_workspace(to_reserve(report.workspace.size));
  for (Target& target : targets_) {
    if (target.result == nullptr) continue;
    target.result->owner = std::make_shared<AlignedBuffer>(
        to_reserve(report.outputs[target.result - outputs_.data()].size));
  }
}

void Context::check_places(std::span<const TensorView> inputs,
                           std::span<const TensorView> out) const {
  const Device device = model_->module().device;
  for (const auto& [role, tensors] : {std::pair("input", inputs), std::pair("output", out)}) {
    for (const TensorView& tensor : tensors) {
      if (device == Device::Cpu && tensor.device == Device::Cpu) continue;
      check_memory(device, tensor.device, role, tensor.name, checked_bytes(role, tensor));
    }
  }
}

size_t Context::target_index(std::string_view name) const {
  const auto found = target_indices_.find(name);
  if (found == target_indices_.end()) {
    throw InvalidArgument("the model has no output {:?}: its outputs are {}", name,
                          quoted_names(model_->module().outputs));
  }
  const size_t index = found->second;
  if (targets_[index].state != nullptr) {
    throw InvalidArgument("output {:?} is a state, and stays in the context", name);
  }
  return index;
}

const Context::Output& Context::output_named(std::string_view name) const {
  return *targets_[target_index(name)].result;
}

void Context::check_overlaps(const Model::Snapshot& snapshot, std::span<const TensorView> inputs,
                             std::span<const TensorView> out) {
  if (!given_workspace_ && out.empty()) return;
  overlaps_.clear();
  if (given_workspace_) overlaps_.add(Access::Write, "the workspace", "", *given_workspace_);
  for (const TensorView& output : out) overlaps_.add(Access::Write, "output", output);
  for (const TensorView& input : inputs) overlaps_.add(Access::Read, "input", input);
  add_weights(snapshot, overlaps_);
  overlaps_.require_none();
}

std::byte* Context::own_workspace(int64_t bytes) {
  return model_->module().device == Device::Cpu ? own_workspace_.reserve(bytes)
                                                : own_device_workspace_.reserve(bytes);
}

std::byte* Context::workspace(int64_t arena_bytes) {
  const int64_t bytes = workspace_for_arena(arena_bytes);
  const int64_t budget = model_->module().budget.bytes;
  if (budget >= 0 && bytes > budget) {
    throw InvalidArgument(
        "these inputs need a workspace of {} bytes on {} threads, and the model's budget is {}",
        bytes, model_->threads(), budget);
  }
  if (!given_workspace_) return own_workspace(bytes);
  if (std::ssize(*given_workspace_) < bytes) {
    throw InvalidArgument("workspace: expected at least {} bytes for these inputs, got {}", bytes,
                          given_workspace_->size());
  }
  std::byte* start = given_workspace_->data();
  return start + (-reinterpret_cast<uintptr_t>(start) % kAlignment);
}

std::byte* Context::output(size_t index, std::span<const int64_t> dims, int64_t bytes) {
  Target& target = targets_[index];
  target.dims.assign(dims.begin(), dims.end());
  if (const Growth* growth = target.growth) {
    return target.state->make_room(growth->axis, dims[growth->axis]);
  }
  if (target.state != nullptr) return target.state->next(bytes);
  auto& [tensor, owner] = *target.result;
  tensor.dims = target.dims;
  if (target.given != nullptr) {
    if (!std::ranges::equal(target.given->dims, dims)) {
      throw InvalidArgument("output {:?}: expected shape {}, got {}", tensor.name, to_string(dims),
                            to_string(target.given->dims));
    }
    target.set_aside(owner);
    tensor.data = target.given->data;
    tensor.device = target.given->device;
  } else {
    target.claim(owner);
    tensor.data = owner->reserve(bytes);
    tensor.device = Device::Cpu;
  }
  return static_cast<std::byte*>(const_cast<void*>(tensor.data));
}

State& Context::state_named(std::string_view name) {
  const auto found = std::ranges::find(states_, name, &State::name);
  if (found == states_.end()) throw InvalidArgument("the model has no state {:?}", name);
  return *found;
}

Arguments& Context::fresh_arguments() {
  Arguments& arguments = runner_for(model_->snapshot()->variants[0].executable, 0).arguments;
  arguments.clear();
  return arguments;
}

TensorView Context::state(std::string_view name) {
  State& state = state_named(name);
  if (!state.is_set()) state.fill_with_zeros(fresh_arguments());
  state.make_dense();
  return state.view();
}

void Context::set_state(const TensorView& tensor) {
  State& state = state_named(tensor.name);
  require_on_host("state", tensor);
  if (const auto broken = fresh_arguments().add("state", tensor)) {
    throw InvalidArgument("{}", broken->problem);
  }
  state.set(tensor);
}

void Context::reset_state() {
  for (State& state : states_) state.reset();
}

int64_t Context::growable_bytes() const {
  int64_t bytes = 0;
  for (const auto& runner : runners_) bytes += runner ? runner->frame.growable_bytes() : 0;
  return bytes;
}

}  // namespace ingot
