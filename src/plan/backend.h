// The interface between the planner and a device.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "graph/ops/window.h"
#include "plan/kernel.h"
#include "plan/operand.h"

namespace ingot {

struct Schedule;

// A row is a position along all axes but the last. This says that the kernel can compute any rows
// of its one output, and that it needs only the same rows of its inputs for that.
struct Rowwise {
  bool has_weights = false;      // but all of input 1
  std::optional<Window> window;  // but the rows of input 0 that are under this
  Shape image;                   // the spatial sizes of that input
};

// The instructions that do a kernel's multiply-adds, from which profiles tell its limit.
struct Arithmetic {
  const char* name = "f32";
  double speed = 1;  // their peak rate on this device, in multiples of float32's
};

// One kernel's work, in symbolic sizes.
struct Launch {
  std::string name;  // for profiles
  std::vector<Operand> in;
  std::vector<Operand> out;
  Shape values;  // dims that the kernel wants evaluated
  Dim scratch;   // bytes for each thread
  Dim flops;     // for profiles, where arithmetic is the limit
  Arithmetic arithmetic;
  std::optional<Dim> traffic;  // for profiles: the bytes moved, if not those of the operands
  std::optional<Rowwise> rowwise;
};

// What a back end may ask for while it lowers one node to any number of launches.
class Lowering {
 public:
  virtual ~Lowering() = default;

  virtual int64_t input_count() const = 0;
  // With whatever strides it has: they may be zero or negative.
  virtual Operand input(int64_t index) const = 0;
  // Null unless the input is a constant.
  virtual const Tensor* constant(int64_t index) const = 0;

  virtual const TensorType& output_type(int64_t index) const = 0;
  // Dense.
  virtual Operand output(int64_t index) = 0;
  // For kernels that can write rows that lie apart, so that a result can be made inside the Concat
  // that reads it. Rows are dense, and all axes but the last can be reshaped to one.
  virtual Operand output_rows(int64_t index) = 0;
  // Dense memory for passing data between the node's launches.
  virtual Operand temporary(const TensorType& type) = 0;

  virtual void copy(const Operand& from, const Operand& to) = 0;
  virtual void launch(std::shared_ptr<const Kernel> kernel, Launch launch) = 0;

  template <class Body>
  void emit(Body kernel, Launch work) {
    launch(std::make_shared<const KernelOf<Body>>(std::move(kernel)), std::move(work));
  }

  // These copy the operand only if they must.
  Operand dense(const Operand& operand) {
    return operand.is_dense() ? operand : dense_copy(operand);
  }
  Operand dense_rows(const Operand& operand) {
    return operand.has_dense_rows() ? operand : dense_copy(operand);
  }
  Operand reshaped(const Operand& operand, const Shape& to) {
    if (std::optional<Operand> view = operand.reshaped(to)) return *view;
    return *dense_copy(operand).reshaped(to);
  }
  Operand dense_input(int64_t index) { return dense(input(index)); }

 private:
  // A copy that nothing will change, so that later nodes may read it too.
  virtual Operand dense_copy(const Operand& operand) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // `op` is one of KernelOps.
  virtual void lower(const Op& op, Lowering& lowering) const = 0;
  // The operands have one type and any strides.
  virtual void copy(const Operand& from, const Operand& to, Lowering& lowering) const = 0;
  // May merge steps and shrink the buffers between them, before memory is planned.
  virtual void regroup(Schedule& schedule) const = 0;
  // The back end of the bodies of If and Loop.
  virtual const Backend& for_subgraphs() const { return *this; }
};

}  // namespace ingot
