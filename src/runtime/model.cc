#include "runtime/model.h"

#include <algorithm>

#include "runtime/context.h"
#include "runtime/device.h"
#include "runtime/machine.h"

namespace ingot {
namespace {

constexpr size_t kMaxVariants = 8;

void check_weights(const Module& module, const NamedTensors& weights) {
  std::vector<Port> ports;
  std::ranges::copy_if(module.inputs, std::back_inserter(ports),
                       [](const Port& port) { return port.binding == Port::Binding::Weight; });
  Arguments arguments(module);
  for (const auto& [name, tensor] : weights) {
    const std::optional<size_t> index = arguments.find(name);
    if (!index || module.inputs[*index].binding != Port::Binding::Weight) {
      throw InvalidArgument("the model has no weight {:?} to bind: its unbound weights are {}",
                            name, quoted_names(ports));
    }
    if (const auto broken = arguments.add("weight", view_of(name, tensor))) {
      throw InvalidArgument("{}", broken->problem);
    }
  }
}

void check_places(const Module& module, const NamedTensors& weights, bool pack, Device device) {
  for (const auto& [name, tensor] : weights) {
    const TensorView view = view_of(name, tensor, device);
    check_memory(module.device, device, "weight", name, checked_bytes("weight", view));
    if (pack) require_on_host("packed weight", view);
    if (!pack && device != module.device) {
      throw InvalidArgument("weight {:?} is read in place: expected it on {}, or else pack it",
                            name, module.device);
    }
  }
}

}  // namespace

int resolve_threads(int64_t threads) {
  if (threads < 0 || threads > kMaxThreads) {
    throw InvalidArgument("expected 1 to {} threads, or 0 for the default, got {}", kMaxThreads,
                          threads);
  }
  return threads == 0 ? default_threads() : static_cast<int>(threads);
}

Model::Model(StoredModule stored, int threads, std::unique_ptr<Compiler> compiler)
    : threads_(resolve_threads(threads)),
      compiler_(std::move(compiler)),
      main_(std::make_shared<const Executable>(std::move(stored), threads_)) {
  publish({.variants = {{main_, main_}}});
}

Model::Model(PendingModule pending, int threads, std::unique_ptr<Compiler> compiler)
    : threads_(resolve_threads(threads)),
      compiler_(std::move(compiler)),
      pending_(std::move(pending)) {
  publish({});
}

Model::~Model() = default;

std::shared_ptr<const Executable> Model::executable() const {
  const std::shared_ptr<const Snapshot> now = snapshot();
  if (now->variants.empty()) {
    throw InvalidArgument("{}; compile with --shape NAME=... or --value NAME=FILE.npy",
                          pending_.reason);
  }
  return now->variants.front().unpacked;
}

MemoryReport Model::tensors() const {
  return main_ ? memory_report(*main_) : declared_report(pending_.ports);
}

MemoryReport Model::memory(const InputShapes& shapes) const {
  const std::shared_ptr<const Executable> unpacked = executable();
  MemoryReport report = memory_report(*snapshot()->variants.front().executable, shapes);
  if (!snapshot()->packed_weights.empty()) {
    report.unbound_weights = memory_report(*unpacked).unbound_weights;
  }
  return report;
}

void Model::save(const std::string& path, const SaveOptions& options) const {
  const std::shared_ptr<const Executable> saved = executable();
  saved->check_weights();  // or damage would get checksums of its own
  save_module(saved->module(), path, options);
}

void Model::bind(const NamedTensors& weights, bool pack, Device device) {
  check_weights(executable()->module(), weights);
  check_places(module(), weights, pack, device);
  const std::lock_guard lock(changing_);
  Snapshot next = *snapshot();
  bool packs_anew = false;
  for (const auto& [name, tensor] : weights) {
    packs_anew = next.packed_weights.erase(name) != 0 || pack || packs_anew;
    next.weights.erase(name);
    (pack ? next.packed_weights : next.weights).emplace(name, tensor);
  }
  if (packs_anew) {
    for (Variant& variant : next.variants) {
      variant.executable = packed(variant.unpacked, next.packed_weights);
    }
  }
  publish(std::move(next));
}

std::shared_ptr<const Executable> Model::packed(const std::shared_ptr<const Executable>& unpacked,
                                                const NamedTensors& weights) const {
  if (weights.empty()) return unpacked;
  if (!compiler_) throw Unsupported("packing weights takes the compiler, which this library lacks");
  unpacked->check_weights();
  return std::make_shared<const Executable>(
      StoredModule{compiler_->with_weights(unpacked->module(), weights)}, threads_);
}

void Model::specialize(const Snapshot& seen, std::span<const TensorView> inputs,
                       const std::optional<BrokenAssumption>& broken) {
  if (!compiler_ || !compiler_->has_source()) {
    throw AssumptionFailed("{}; to allow this, compile the model again with {}", broken->problem,
                           broken->remedy());
  }
  const std::lock_guard lock(changing_);
  if (snapshot().get() != &seen) return;
  Snapshot next = seen;
  const auto unpacked = with_context(broken ? broken->problem : "", [&] {
    return std::make_shared<const Executable>(compiler_->specialize(inputs, broken), threads_);
  });
  if (next.variants.size() == kMaxVariants) next.variants.erase(next.variants.begin() + 1);
  next.variants.push_back({unpacked, packed(unpacked, next.packed_weights)});
  publish(std::move(next));
}

std::shared_ptr<const Model::Snapshot> Model::snapshot() const {
  const std::lock_guard lock(mutex_);
  return snapshot_;
}

void Model::publish(Snapshot next) {
  // The old one goes after the lock does: dropping a weight may run its owner's code.
  auto other = std::make_shared<const Snapshot>(std::move(next));
  const std::lock_guard lock(mutex_);
  snapshot_.swap(other);
}

std::unique_ptr<Context, Model::Return> Model::lend_context() {
  if (!module().states.empty()) {
    throw InvalidArgument("the model has state, so it must run in a context of the caller's");
  }
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return {new Context(*this), Return{this}};
  std::unique_ptr<Context, Return> context(idle_.back().release(), Return{this});
  idle_.pop_back();
  return context;
}

void Model::Return::operator()(Context* context) const {
  const std::lock_guard lock(model->mutex_);
  model->idle_.emplace_back(context);
}

}  // namespace ingot
