// Writes the kernels of one launch. Sizes that the model fixes become literals, and the others
// parameters, so new shapes compile nothing. No text of the model's reaches the source.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "cuda/command.h"
#include "graph/program.h"

namespace ingot::cuda {

// An expression for each axis.
using Index = std::vector<std::string>;

// An operand, as the kernel knows it.
struct Pointer {
  std::string name;
  Operand operand;
};

struct Expression {
  std::string text;
  DType dtype = DType::F32;
};

std::string_view type_name(DType dtype);
std::string literal(float value);

class Writer {
 public:
  explicit Writer(std::string name) : launch_{.name = std::move(name)} {}

  Launch& launch() { return launch_; }
  Pointer input(const Operand& operand);
  Pointer output(const Operand& operand);
  std::string size(const Dim& dim);

  // Each starts a kernel, whose rest runs once for each position: in a thread, or in a whole block.
  Index for_each(const Shape& shape);
  Index for_each_in_block(const Shape& shape, int threads);
  // Opens a loop over the positions, which the threads of a block share if it has them.
  Index loop(const Shape& shape);
  Index loop_in_block(const Shape& shape);
  // What the block's values of a variable combine to.
  std::string across_block(Fn fn, const Expression& value) const;

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    body_ += std::string(2 * (depth_ + 1), ' ') + fmt::format(format, std::forward<Args>(args)...);
    body_ += '\n';
  }
  // Declares a variable, and gives its name. `I` is the type of positions.
  template <class... Args>
  std::string let(std::string_view type, fmt::format_string<Args...> format, Args&&... args) {
    std::string name = fmt::format("v{}", variables_++);
    line("{} {} = {};", type, name, fmt::format(format, std::forward<Args>(args)...));
    return name;
  }
  void open(std::string_view head);
  void close();

  // The index may have more axes than an operand of rank 0.
  std::string at(const Pointer& pointer, const Index& index);
  // In the dtype that the operand has now, even if it comes to be stored in float16.
  Expression load(const Pointer& pointer, const Index& index);
  std::string evaluate(const Program& program, std::vector<Expression> registers);
  // Checks an index against an extent, and skips the innermost loop's rest if that fails.
  std::string resolve(const Expression& index, const Dim& extent);
  // Positions will reach this far, beyond the operands.
  void reach(const Dim& dim);

  // Closes what is open.
  Generated finish();
  // The launch, with the ways to do it or with the one kernel that has been written.
  void emit(Lowering& l, Command::Kind kind, std::vector<Way> ways);
  void emit(Lowering& l, Command::Kind kind = Command::Kind::Compute);

 private:
  size_t value_number(const Dim& dim);
  Index positions(const Shape& shape, std::string_view first, std::string_view step);
  Pointer add(std::vector<Operand>& operands, char letter, const Operand& operand);

  Launch launch_;
  Generated kernel_;
  std::string body_;
  int depth_ = 0;
  int variables_ = 0;
  bool needs_long_ = false;
};

// `fn` of two values of one dtype, as text.
std::string combined(Fn fn, DType dtype, std::string_view a, std::string_view b);

// All of a kernel but its name, which goes in the place of kKernelName.
std::string kernel_text(const Launch& launch, const Generated& kernel);
inline constexpr std::string_view kKernelName = "KERNEL";

}  // namespace ingot::cuda
