// Matches the tensors that a caller gives with a module's inputs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/dim_program.h"
#include "graph/module.h"
#include "runtime/frame.h"

namespace ingot {

// A named, dense, row-major tensor in the caller's memory.
struct TensorView {
  std::string_view name;
  DType dtype = DType::F32;
  std::span<const int64_t> dims;
  const void* data = nullptr;
  Device device = Device::Cpu;
};

TensorView view_of(std::string_view name, const Tensor& tensor, Device device = Device::Cpu);

// For data that the host itself must read.
void require_on_host(std::string_view role, const TensorView& tensor);

// Checks the dims, and that the data is there and aligned to its elements. `role` is a word such as
// "input", for messages.
std::span<const std::byte> checked_bytes(std::string_view role, const TensorView& tensor);

// Something that the compiler took for granted and that these inputs contradict.
struct BrokenAssumption {
  enum class Kind : uint8_t { EqualDimNames, Initializer, Rank, Size, Value };

  Kind kind = Kind::EqualDimNames;
  std::string problem;

  // The compile option that avoids it.
  std::string_view remedy() const;
};

// The inputs of one run. What no compilation could accept is thrown as InvalidArgument.
class Arguments {
 public:
  // The module outlives this.
  explicit Arguments(const Module& module);

  void clear();
  // For a tensor given to a run, which therefore cannot be a weight or a state.
  std::optional<BrokenAssumption> add_input(const TensorView& tensor);
  std::optional<BrokenAssumption> add(std::string_view role, const TensorView& tensor);
  // Checks the dims alone. Returns the index of the input.
  size_t add_dims(std::string_view name, std::span<const int64_t> dims);
  // Fills in the defaults, and throws if an input is still missing.
  std::optional<BrokenAssumption> finish();

  // The index of that input, if the module has it.
  std::optional<size_t> find(std::string_view name) const;
  // The smallest dims that the input can have beside those added so far.
  void least_dims(size_t index, Ints& dims) const;

  std::span<const InputRef> refs() const { return refs_; }
  // By id. Negative where no input has set the symbol.
  std::span<const int64_t> symbols() const { return symbols_; }

 private:
  size_t index_of(std::string_view name) const;
  std::optional<BrokenAssumption> add(std::string_view role, size_t index,
                                      const TensorView& tensor);
  std::optional<BrokenAssumption> match_dims(std::string_view role, size_t index,
                                             std::span<const int64_t> dims);

  const Module* module_;
  std::unordered_map<std::string_view, size_t> indices_;
  std::vector<bool> is_state_;
  std::vector<bool> is_given_;
  std::vector<InputRef> refs_;
  std::vector<int64_t> symbols_;
  std::vector<size_t> setters_;  // by symbol, the input that set it
  DimProgram size_program_;
  std::vector<DimProgram::Slot> size_slots_;  // for each of the module's size conditions
};

// Such as `"a", "b"`, cut short if there are many.
std::string quoted_names(std::span<const Port> ports);
// Such as "1..32", or "1.." with no upper bound.
std::string format_as(const Interval& range);

}  // namespace ingot
