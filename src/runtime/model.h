#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/arguments.h"
#include "runtime/executable.h"
#include "runtime/memory.h"

namespace ingot {

class Context;

using NamedTensors = std::map<std::string, Tensor>;

// What a model needs a compiler for. The runtime-only library has none.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // Whether `specialize` can work, which takes the model's source.
  virtual bool has_source() const = 0;
  // Compiles the source again for these inputs, and from now on without the broken assumption.
  virtual StoredModule specialize(std::span<const TensorView> inputs,
                                  const std::optional<BrokenAssumption>& broken) = 0;
  // The module with copies of these weights built in.
  virtual Module with_weights(const Module& module, const NamedTensors& weights) = 0;
};

// A model that cannot be compiled until it has seen its inputs.
struct PendingModule {
  Module ports;
  std::string reason;
};

// Every method is thread-safe.
class Model {
 public:
  // One compilation. Runs use `executable`, which differs from `unpacked` if weights are packed.
  struct Variant {
    std::shared_ptr<const Executable> unpacked;
    std::shared_ptr<const Executable> executable;
  };
  // What a run works from. It never changes: the model moves on to a new one.
  struct Snapshot {
    std::vector<Variant> variants;  // a run takes the first that accepts its inputs
    NamedTensors weights;           // read in place
    NamedTensors packed_weights;
  };

  // Zero threads are as many as the machine offers.
  Model(StoredModule stored, int threads, std::unique_ptr<Compiler> compiler = nullptr);
  Model(PendingModule pending, int threads, std::unique_ptr<Compiler> compiler);
  ~Model();

  int threads() const { return threads_; }
  // As first compiled. Its graph is empty while the model is pending.
  const Module& module() const { return main_ ? main_->module() : pending_.ports; }
  // The first compilation. Throws if the model is still pending.
  std::shared_ptr<const Executable> executable() const;

  // The lists of tensors in the report, which even a pending model has.
  MemoryReport tensors() const;
  MemoryReport memory(const InputShapes& shapes = {}) const;
  void save(const std::string& path, const SaveOptions& options = {}) const;

  // Takes effect for runs that start afterwards. If one weight is refused, none is bound. Those
  // that are read in place lie on the model's device, and those to pack on the host.
  void bind(const NamedTensors& weights, bool pack, Device device = Device::Cpu);

  // A context that no one else is using, which returns to the model's pool when dropped.
  struct Return {
    Model* model;
    void operator()(Context* context) const;
  };
  std::unique_ptr<Context, Return> lend_context();

  std::shared_ptr<const Snapshot> snapshot() const;
  // Adds a variant for inputs that none in `seen` accepts, unless another thread has moved on.
  void specialize(const Snapshot& seen, std::span<const TensorView> inputs,
                  const std::optional<BrokenAssumption>& broken);

 private:
  std::shared_ptr<const Executable> packed(const std::shared_ptr<const Executable>& unpacked,
                                           const NamedTensors& weights) const;
  void publish(Snapshot next);

  int threads_;
  std::unique_ptr<Compiler> compiler_;
  PendingModule pending_;
  std::shared_ptr<const Executable> main_;

  std::mutex changing_;       // held while the next snapshot is made
  mutable std::mutex mutex_;  // held briefly, for what follows
  std::shared_ptr<const Snapshot> snapshot_;
  std::vector<std::unique_ptr<Context>> idle_;
};

// Checks a requested number of threads, and turns zero into the default.
int resolve_threads(int64_t threads);

}  // namespace ingot
