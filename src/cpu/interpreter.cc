#include "cpu/interpreter.h"

#include <algorithm>

namespace ingot::cpu {
namespace {

constexpr int64_t kMaxOperands = kMaxProgramInputs + (2 * kMaxProgramLength);

constexpr int64_t kLeastCostlyRow = 8;

bool is_transcendental(Fn fn) { return fn == Fn::Pow || (fn >= Fn::Exp && fn <= Fn::Silu); }

bool is_one_row(const Block& block, int64_t rows, int64_t columns) {
  return rows == 1 || block.row_stride == columns * block.column_stride;
}

constexpr int kResult = -1;

// Whether the step's function can take the block as that argument, or as its result.
bool suits(const auto& step, int argument, const Block& block, int64_t rows, int64_t columns) {
  if (columns == 1 && rows == 1) return true;
  if (columns < step.least_row && !is_one_row(block, rows, columns)) return false;
  if (step.requantization) return block.column_stride == 1;
  const bool may_repeat =
      step.takes_blocks ? argument != kResult : argument == 1 && step.arity == 2;
  return (block.column_stride == 1 || (may_repeat && block.column_stride == 0)) &&
         (step.takes_blocks || is_one_row(block, rows, columns));
}

}  // namespace

Interpreter::Interpreter(const Program& program, std::span<const Input> inputs)
    : inputs_(program.inputs) {
  std::vector<DType> dtypes;
  std::ranges::transform(inputs, std::back_inserter(dtypes), &Input::dtype);
  Ints operands = identity_permutation(inputs_);  // of the program's registers
  while (std::ssize(operands) < inputs_ + std::ssize(program.code)) {
    if (add_requantization(program, inputs, operands, dtypes)) continue;
    if (add_chain(program, operands, dtypes)) continue;
    const Instruction& instruction = program.code[operands.size() - inputs_];
    operands.push_back(
        add_step(instruction.fn, instruction.dtype, permuted(operands, instruction.args), dtypes));
  }
  for (const DType dtype : dtypes) {
    elements_.push_back({size_of(dtype), copy_function(size_of(dtype))});
    register_bytes_ = std::max(register_bytes_, size_of(dtype) * kRegisterElements);
  }
  cycles_ += 0.1 * static_cast<double>(std::ranges::count(inputs, false, &Input::is_number) + 1);
  assign_registers();
}

int64_t Interpreter::add_step(Fn fn, DType result, std::span<const int64_t> args,
                              std::vector<DType>& dtypes) {
  const DType argument = dtypes[args.back()];
  Step step{.function = vector_function(fn, argument, result), .arity = arity(fn)};
  step.takes_blocks = step.function != nullptr;
  if (!step.takes_blocks) {
    step.function =
        is_cast(fn) ? cast_function(fn, argument, result) : scalar_function(fn, argument);
  }
  if (step.function == nullptr) {
    const DType exact = is_float(argument) ? DType::F64 : DType::I64;
    const int64_t wide = add_step(Fn::Cast, exact, args, dtypes);
    return add_step(fn, result, {&wide, 1}, dtypes);
  }
  std::ranges::copy(args, step.args.begin());
  if (is_transcendental(fn)) step.least_row = kLeastCostlyRow;
  steps_.push_back(step);
  dtypes.push_back(result);
  cycles_ += (step.takes_blocks ? 0.1 : 0.5) * (is_transcendental(fn) ? 6 : 1);
  return std::ssize(dtypes) - 1;
}

bool Interpreter::add_chain(const Program& program, Ints& operands, std::vector<DType>& dtypes) {
  const int64_t first = std::ssize(operands) - inputs_;
  std::vector chain{program.code[first].fn};
  Ints args = program.code[first].args;
  for (int64_t i = first + 1; i < std::ssize(program.code); ++i) {
    const Instruction& next = program.code[i];
    if (next.args[0] != inputs_ + i - 1 || program.times_read(next.args[0]) != 1) break;
    chain.push_back(next.fn);
    args.insert(args.end(), next.args.begin() + 1, next.args.end());
    const BlockFunction function = vector_function(chain, dtypes[operands[args[0]]], next.dtype);
    if (function == nullptr) continue;
    Step& step = steps_.emplace_back(Step{function, true, static_cast<int>(args.size())});
    std::ranges::copy(permuted(operands, args), step.args.begin());
    operands.insert(operands.end(), chain.size(), std::ssize(dtypes));
    dtypes.push_back(next.dtype);
    cycles_ += 0.2;
    return true;
  }
  return false;
}

bool Interpreter::add_requantization(const Program& program, std::span<const Input> inputs,
                                     Ints& operands, std::vector<DType>& dtypes) {
  const std::optional<Requantization> found =
      find_requantization(program, std::ssize(operands) - inputs_, inputs);
  if (!found) return false;
  requantize_ = requantize_function();
  steps_.push_back({.arity = found->other ? 2 : 1,
                    .args = {operands[found->x], operands[found->other.value_or(0)]},
                    .requantization = std::make_shared<const Requantization>(*found),
                    .least_row = (kRequantizedAtOnce / 2) + 1});
  operands.insert(operands.end(), found->instructions, std::ssize(dtypes));
  dtypes.push_back(found->gives_floats ? DType::F32 : DType::U8);
  cycles_ += found->other ? 0.4 : 0.2;
  return true;
}

void Interpreter::assign_registers() {
  if (steps_.empty()) return;
  Ints last_reader(steps_.size() + inputs_, -1);
  for (int64_t i = 0; i < std::ssize(steps_); ++i) {
    for (int a = 0; a < steps_[i].arity; ++a) last_reader[steps_[i].args[a]] = i;
  }
  // The first registers are for arguments that must be made dense.
  const int staging = std::ranges::max(steps_, {}, &Step::arity).arity;
  Ints busy_until;
  for (int64_t i = 0; i < std::ssize(steps_); ++i) {
    auto free = std::ranges::find_if(busy_until, [&](int64_t step) { return step < i; });
    if (free == busy_until.end()) free = busy_until.emplace(free);
    *free = last_reader[inputs_ + i];
    steps_[i].target = staging + (free - busy_until.begin());
  }
  registers_ = staging + std::ssize(busy_until);
}

void Interpreter::run(const Block* inputs, const Block& result, int64_t rows, int64_t columns,
                      std::byte* scratch) const {
  if (steps_.empty()) {
    elements_[0].copy(inputs, result, rows, columns);
    return;
  }
  const std::span given(inputs, inputs_);
  const auto is_strided = [](const Block& b) {
    return b.column_stride != 0 && b.column_stride != 1;
  };
  const Step& first = steps_[0];
  bool needs_registers = steps_.size() > 1 || !suits(first, kResult, result, rows, columns);
  for (int a = 0; a < first.arity; ++a) {
    needs_registers = needs_registers || !suits(first, a, inputs[first.args[a]], rows, columns);
  }
  const int64_t room = needs_registers ? kRegisterElements : kUnbounded;
  // Transposing wants squares.
  const auto is_turned = [&](const Block& b) { return is_strided(b) && b.row_stride == 1; };
  const bool turns = rows > 1 && std::ranges::any_of(given, is_turned);
  const int64_t width = std::min(columns, room / (turns ? 16 : 1));
  const int64_t height = std::min(rows, room / width);

  // Left as it is, since setting all of it takes as long as a small block.
  union Operands {
    Operands() {}  // NOLINT(modernize-use-equals-default)
    Block at[kMaxOperands];
  } operands;
  for (int64_t r = 0; r < rows; r += height) {
    for (int64_t c = 0; c < columns; c += width) {
      const auto piece = [&](Block block, const Element& element) {
        block.data += ((r * block.row_stride) + (c * block.column_stride)) * element.size;
        return block;
      };
      for (int64_t i = 0; i < inputs_; ++i) operands.at[i] = piece(inputs[i], elements_[i]);
      run_piece(operands.at, piece(result, elements_.back()), std::min(height, rows - r),
                std::min(width, columns - c), scratch);
    }
  }
}

void Interpreter::run_piece(Block* operands, const Block& result, int64_t rows, int64_t columns,
                            std::byte* scratch) const {
  const auto in_register = [&](int64_t index) {
    return Block{scratch + (index * register_bytes_), columns};
  };
  Block* next = operands + inputs_;
  for (const Step& step : steps_) {
    *next = &step == &steps_.back() && suits(step, kResult, result, rows, columns)
                ? result
                : in_register(step.target);
    bool is_flat = is_one_row(*next, rows, columns);
    std::array<Block, kMostArguments> args;
    for (int a = 0; a < step.arity; ++a) {
      args[a] = operands[step.args[a]];
      if (!suits(step, a, args[a], rows, columns)) {
        elements_[step.args[a]].copy(&args[a], in_register(a), rows, columns);
        args[a] = in_register(a);
      }
      is_flat = is_flat && is_one_row(args[a], rows, columns);
    }
    const int64_t height = is_flat ? 1 : rows;
    const int64_t width = is_flat ? rows * columns : columns;
    if (step.requantization) {
      requantize_(*step.requantization, operands, args.data(), *next++, height, width);
    } else {
      step.function(args.data(), *next++, height, width);
    }
  }
  if (next[-1].data != result.data) elements_.back().copy(next - 1, result, rows, columns);
}

}  // namespace ingot::cpu
