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
    if (args.size() == 2 && args[1] == value()) std::swap(args[0], args[1]);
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
  bool peek_cast(DType to) const { return peek(Fn::Cast) && program_.code[next_].dtype == to; }
  void take() { ++next_; }

  // What is left, with the running value as its first input. `kept` gets its other inputs.
  Program rest(Ints& kept) const {
    Program rest{.code = {program_.code.begin() + next_, program_.code.end()}};
    for (const Instruction& instruction : rest.code) {
      for (const int64_t arg : instruction.args) {
        if (arg > 0 && arg < program_.inputs && !std::ranges::contains(kept, arg)) {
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

// Leaves the program to the Finish if it only goes to bytes and back, as for a depthwise
// convolution. `numbers` has each input that is one constant float, and NaN for the others.
bool take_steps(const Program& program, std::span<const float> numbers, Finish& finish) {
  const auto is_known = [](float number) { return !std::isnan(number); };
  if (!std::ranges::all_of(numbers.subspan(1), is_known)) return false;
  std::vector<Input> inputs(numbers.size(), {DType::F32, true});
  inputs[0].is_number = false;
  const std::optional<Requantization> r = find_requantization(program, 0, inputs);
  if (!r || r->instructions != std::ssize(program.code) || r->x != 0 || r->divisor || r->table ||
      r->other || !r->gives_floats) {
    return false;
  }
  const float zero = r->zero ? numbers[*r->zero] : 0;
  const float step = r->real_scale ? numbers[*r->real_scale] : 1;
  if (zero != (r->real_zero ? numbers[*r->real_zero] : 0) || !is_usual_zero(zero) || step == 0) {
    return false;
  }
  finish.low = -zero;
  finish.high = 255 - zero;
  finish.step = step;
  return true;
}

}  // namespace

Epilogue::Epilogue(const Program& program, int64_t first_input, Lowering& l, Launch& launch,
                   Sums sums) {
  const Operand result = l.output_rows(0);
  const Operand matrix = *result.as_rows();
  launch.out = {matrix};
  if (!program.code.empty()) launch.name += fmt::format(" +{}", program);

  const auto node_input = [&](int64_t arg) { return first_input + arg - 1; };
  const auto as_matrix = [&](int64_t arg) {
    return l.input(node_input(arg)).expanded(result.shape).reshaped(matrix.shape);
  };
  const auto number = [&](int64_t arg) {
    const Tensor* known = l.constant(node_input(arg));
    const bool is_number = known != nullptr && known->size() == 1 && known->dtype() == DType::F32;
    return is_number ? known->values<float>()[0] : NAN;
  };
  Peeler peeler(program);
  enum class Form : uint8_t { Matrix, Row, RowOrScalar };
  const auto peel = [&](Fn fn, Form form) -> std::optional<size_t> {
    const std::optional<Ints> args = peeler.peek(fn);
    const std::optional<Operand> operand = args ? as_matrix(args->front()) : std::nullopt;
    if (!operand) return std::nullopt;
    if (!operand->has_dense_rows() && (form != Form::RowOrScalar || operand->strides[1] != 0)) {
      return std::nullopt;
    }
    if (form != Form::Matrix && operand->dim(0) != 1 && operand->strides[0] != 0)
      return std::nullopt;
    peeler.take();
    launch.in.push_back(*operand);
    return launch.in.size() - 1;
  };
  if (sums == Sums::Integers) {
    offset_ = peel(Fn::Add, Form::Row);
    constants_.converts = peeler.peek_cast(DType::F32);
    if (constants_.converts) peeler.take();
  }
  const DType finished = sums != Sums::Integers || constants_.converts ? DType::F32 : DType::I32;
  if (finished == DType::F32) {
    if (sums != Sums::Floats) {
      gain_ = peel(Fn::Mul, sums == Sums::Integers ? Form::RowOrScalar : Form::Row);
    }
    bias_ = peel(Fn::Add, Form::Row);
    addend_ = peel(Fn::Add, Form::Matrix);
  }

  for (const Fn fn : {Fn::Max, Fn::Clip}) {
    if (finished != DType::F32) break;
    std::array bounds{NAN, 0.F};
    const Ints args = peeler.peek(fn).value_or(Ints());
    std::ranges::transform(args, bounds.begin(), number);
    if (std::isnan(bounds[0]) || std::isnan(bounds[1])) continue;
    constants_.has_low = true;
    constants_.has_high = fn == Fn::Clip;
    constants_.low = bounds[0];
    constants_.high = bounds[1];
    peeler.take();
    break;
  }

  Ints kept;
  Program rest = peeler.rest(kept);
  if (rest.code.empty()) return;
  if (constants_.converts && !constants_.has_low) {
    std::vector<float> numbers{NAN};
    std::ranges::transform(kept, std::back_inserter(numbers), number);
    if (take_steps(rest, numbers, constants_)) return;
  }
  if (!std::ranges::all_of(kept, [&](int64_t arg) { return as_matrix(arg).has_value(); })) {
    leftover_ = std::move(rest);
    leftover_sums_ = finished == result.dtype ? result : l.temporary({finished, result.shape});
    launch.out = {*leftover_sums_.as_rows()};
    for (const int64_t arg : kept) leftover_inputs_.push_back(node_input(arg));
    return;
  }
  first_rest_ = launch.in.size();
  rest_inputs_ = rest.inputs;
  std::vector<Input> inputs{{finished}};
  for (const int64_t arg : kept)
    inputs.push_back(as_input(launch.in.emplace_back(*as_matrix(arg))));
  interpreter_ = Interpreter(rest, inputs);
}

void Epilogue::emit_leftover(Lowering& l) const {
  if (leftover_.code.empty()) return;
  std::vector inputs{leftover_sums_};
  for (const int64_t index : leftover_inputs_) inputs.push_back(l.input(index));
  lower_program(leftover_, std::move(inputs), l.output_rows(0), l);
}

Finish Epilogue::finish(const Call& call) const {
  Finish finish = constants_;
  if (offset_) finish.offset = call.in[*offset_].as<int32_t>();
  if (gain_) {
    finish.gain = call.in[*gain_].as<float>();
    finish.gain_stride = call.in[*gain_].stride(1);
  }
  if (bias_) finish.bias = call.in[*bias_].as<float>();
  if (addend_) {
    finish.addend = call.in[*addend_].as<float>();
    finish.addend_stride = call.in[*addend_].stride(0);
  }
  return finish;
}

void Epilogue::complete(const Call& call, Range rows, Range columns, const Task& task,
                        const Block& staged) const {
  if (!has_rest()) return;
  std::array<Block, kMaxProgramInputs> blocks;
  for (int64_t i = 0; i < rest_inputs_; ++i) {
    const TensorRef& tensor = i == 0 ? call.out[0] : call.in[first_rest_ + i - 1];
    const int64_t offset = (rows.begin * tensor.strides[0]) + (columns.begin * tensor.strides[1]);
    blocks[i] = {tensor.data + (offset * size_of(tensor.dtype)), tensor.strides[0],
                 tensor.dims[1] == 1 ? 1 : tensor.strides[1]};
  }
  const Block result = staged.data != nullptr ? std::exchange(blocks[0], staged) : blocks[0];
  interpreter_.run(blocks.data(), result, rows.size(), columns.size(), task.scratch);
}

}  // namespace ingot::cpu
