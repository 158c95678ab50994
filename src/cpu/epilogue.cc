#include "cpu/epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/lower.h"

namespace ingot::cpu {
namespace {

// Takes instructions off the front of a program while each is the only reader of the one before.
class Peeler {
 public:
  explicit Peeler(const Program& program) : program_(program) {}

  // The other arguments of the next instruction, if it is `fn` of the running value and of inputs.
  std::optional<Ints> peek(Fn fn) const {
    if (next_ == std::ssize(program_.code) || program_.code[next_].fn != fn) return std::nullopt;
    Ints args = program_.code[next_].args;
    if (fn != Fn::Clip && args[1] == value()) std::swap(args[0], args[1]);
    if (args[0] != value()) return std::nullopt;
    args.erase(args.begin());
    const auto is_operand = [&](int64_t arg) { return arg > 0 && arg < program_.inputs; };
    const auto reads_value = [&](const Instruction& later) {
      return std::ranges::count(later.args, value()) != 0;
    };
    if (!std::ranges::all_of(args, is_operand) ||
        std::any_of(program_.code.begin() + next_ + 1, program_.code.end(), reads_value)) {
      return std::nullopt;
    }
    return args;
  }
  void take() { ++next_; }

  // What is left, with the running value as its first input. `kept` gets its other inputs.
  Program rest(Ints& kept) const {
    Program rest{.code = {program_.code.begin() + next_, program_.code.end()}};
    for (const Instruction& instruction : rest.code) {
      for (const int64_t arg : instruction.args) {
        if (arg > 0 && arg < program_.inputs && std::ranges::count(kept, arg) == 0) {
          kept.push_back(arg);
        }
      }
    }
    rest.inputs += std::ssize(kept);
    for (Instruction& instruction : rest.code) {
      for (int64_t& arg : instruction.args) {
        if (arg == value()) {
          arg = 0;
        } else if (arg < program_.inputs) {
          arg = 1 + (std::ranges::find(kept, arg) - kept.begin());
        } else {
          arg += rest.inputs - program_.inputs - next_;
        }
      }
    }
    return rest;
  }

 private:
  int64_t value() const { return next_ == 0 ? 0 : program_.inputs + next_ - 1; }

  const Program& program_;
  int64_t next_ = 0;
};

}  // namespace

Epilogue::Epilogue(const Program& program, int64_t first_input, Lowering& l, Launch& launch,
                   bool takes_gain) {
  const Operand result = l.output_rows(0);
  const Operand matrix = *result.as_rows();
  launch.out = {matrix};
  if (!program.code.empty()) launch.name += fmt::format(" +{}", program);

  const auto node_input = [&](int64_t arg) { return first_input + arg - 1; };
  const auto as_matrix = [&](int64_t arg) {
    return l.input(node_input(arg)).expanded(result.shape).reshaped(matrix.shape);
  };
  Peeler peeler(program);
  const auto peel = [&](Fn fn, bool per_column) -> std::optional<size_t> {
    const std::optional<Ints> args = peeler.peek(fn);
    const std::optional<Operand> operand = args ? as_matrix(args->front()) : std::nullopt;
    if (!operand || !operand->has_dense_rows()) return std::nullopt;
    if (per_column && operand->dim(0) != 1 && operand->strides[0] != 0) return std::nullopt;
    peeler.take();
    launch.in.push_back(*operand);
    return launch.in.size() - 1;
  };
  if (takes_gain) gain_ = peel(Fn::Mul, true);
  bias_ = peel(Fn::Add, true);
  addend_ = peel(Fn::Add, false);

  for (const Fn fn : {Fn::Max, Fn::Clip}) {
    std::array bounds{NAN, 0.F};
    const Ints args = peeler.peek(fn).value_or(Ints());
    for (size_t i = 0; i < args.size(); ++i) {
      const Tensor* bound = l.constant(node_input(args[i]));
      bounds[i] = bound != nullptr && bound->size() == 1 ? bound->values<float>()[0] : NAN;
    }
    if (std::isnan(bounds[0]) || std::isnan(bounds[1])) continue;
    clamp_ = {.has_low = true, .has_high = fn == Fn::Clip, .low = bounds[0], .high = bounds[1]};
    peeler.take();
    break;
  }

  Ints kept;
  Program rest = peeler.rest(kept);
  if (rest.code.empty()) return;
  if (!std::ranges::all_of(kept, [&](int64_t arg) { return as_matrix(arg).has_value(); })) {
    leftover_ = std::move(rest);
    for (const int64_t arg : kept) leftover_inputs_.push_back(node_input(arg));
    return;
  }
  first_rest_ = launch.in.size();
  rest_inputs_ = rest.inputs;
  std::vector dtypes{DType::F32};
  for (const int64_t arg : kept) dtypes.push_back(launch.in.emplace_back(*as_matrix(arg)).dtype);
  interpreter_ = Interpreter(rest, dtypes);
}

void Epilogue::emit_leftover(Lowering& l) const {
  if (leftover_.code.empty()) return;
  const Operand result = l.output_rows(0);
  std::vector inputs{result};
  for (const int64_t index : leftover_inputs_) inputs.push_back(l.input(index));
  lower_program(leftover_, std::move(inputs), result, l);
}

Finish Epilogue::finish(const Call& call) const {
  Finish finish = clamp_;
  if (gain_) finish.gain = call.in[*gain_].as<float>();
  if (bias_) finish.bias = call.in[*bias_].as<float>();
  if (addend_) {
    finish.addend = call.in[*addend_].as<float>();
    finish.addend_stride = call.in[*addend_].stride(0);
  }
  return finish;
}

void Epilogue::complete(const Call& call, Range rows, Range columns, const Task& task) const {
  if (!has_rest()) return;
  std::array<Block, kMaxProgramInputs> blocks;
  for (int64_t i = 0; i < rest_inputs_; ++i) {
    const TensorRef& tensor = i == 0 ? call.out[0] : call.in[first_rest_ + i - 1];
    const int64_t offset = (rows.begin * tensor.strides[0]) + (columns.begin * tensor.strides[1]);
    blocks[i] = {tensor.data + (offset * size_of(tensor.dtype)), tensor.strides[0],
                 tensor.dims[1] == 1 ? 1 : tensor.strides[1]};
  }
  interpreter_.run(blocks.data(), blocks[0], rows.size(), columns.size(), task.scratch);
}

}  // namespace ingot::cpu
