// Map, copies, epilogues, Dims and Iota.
#include <algorithm>

#include "cuda/lower.h"

namespace ingot::cuda {
namespace {

bool is_supported_cast(DType from, DType to) {
  const auto is_short_float = [](DType dtype) {
    return dtype == DType::F16 || dtype == DType::BF16;
  };
  if (is_storage_only(from)) return is_short_float(from) && to == DType::F32;
  return !is_storage_only(to) || (is_short_float(to) && from == DType::F32);
}

// Joins the axes that one stride walks in all the operands, as each axis costs a division.
void merge_axes(std::vector<Operand>& operands) {
  for (int64_t axis = operands[0].rank() - 1; axis > 0; --axis) {
    const Dim inner = operands[0].shape[axis];
    const Dim outer = operands[0].shape[axis - 1];
    const auto continues = [&](const Operand& x) {
      return x.strides[axis - 1] == x.strides[axis] * inner;
    };
    if (inner != 1 && outer != 1 && !std::ranges::all_of(operands, continues)) continue;
    for (Operand& x : operands) {
      x.shape[axis - 1] = outer * inner;
      x.shape.erase(x.shape.begin() + axis);
      x.strides.erase(x.strides.begin() + (inner == 1 ? axis : axis - 1));
    }
  }
}

Writer write_program(const Program& program, std::vector<Operand> operands, const Operand& result) {
  for (Operand& input : operands) input = input.expanded(result.shape);
  operands.push_back(result);
  merge_axes(operands);

  Writer w(program.code.empty() ? "Copy" : fmt::format("Map {}", program));
  const Pointer y = w.output(operands.back());
  operands.pop_back();
  const Index index = w.for_each(y.operand.shape);
  std::vector<Expression> inputs;
  inputs.reserve(operands.size());
  for (const Operand& input : operands) inputs.push_back(w.load(w.input(input), index));
  w.line("{} = {};", w.at(y, index), w.evaluate(program, std::move(inputs)));
  return w;
}

}  // namespace

bool is_supported(const Program& program, const Lowering& l, std::vector<DType> leading) {
  const int64_t first = l.input_count() - (program.inputs - std::ssize(leading));
  for (int64_t i = first; i < l.input_count(); ++i) leading.push_back(l.input(i).dtype);
  const std::vector<DType> dtypes = program.register_dtypes(leading);
  return std::ranges::all_of(program.code, [&](const Instruction& step) {
    if (step.fn == Fn::Lookup) return false;
    return !is_cast(step.fn) || is_supported_cast(dtypes[step.args[0]], step.dtype);
  });
}

Epilogue::Epilogue(const Program& program, const Lowering& l, Writer& w)
    : program_(&program), writer_(&w) {
  for (int64_t i = l.input_count() - program.inputs + 1; i < l.input_count(); ++i) {
    operands_.push_back(w.input(l.input(i).expanded(l.output_type(0).shape)));
  }
}

std::string Epilogue::operator()(const std::string& value, const Index& index) const {
  std::vector<Expression> inputs{{value}};
  for (const Pointer& operand : operands_) inputs.push_back(writer_->load(operand, index));
  return writer_->evaluate(*program_, std::move(inputs));
}

void lower_program(const Program& program, std::vector<Operand> inputs, const Operand& result,
                   Lowering& l) {
  write_program(program, std::move(inputs), result)
      .emit(l, program.code.empty() ? Command::Kind::Copy : Command::Kind::Compute);
}

Step copy_step(const Operand& from, const Operand& to) {
  Writer w = write_program({}, {from}, to);
  auto command = std::make_shared<const Command>(Command::Kind::Copy,
                                                 std::vector<Way>{{.kernel = w.finish()}});
  return {.launch = std::move(w.launch()), .kernel = std::move(command)};
}

bool lower(const Map& op, Lowering& l) {
  if (!is_supported(op.program, l)) return false;
  std::vector<Operand> inputs;
  inputs.reserve(l.input_count());
  for (int64_t i = 0; i < l.input_count(); ++i) inputs.push_back(l.input(i));
  lower_program(op.program, std::move(inputs), l.output_rows(0), l);
  return true;
}

bool lower(const Dims& op, Lowering& l) {
  constexpr size_t kMostParameters = 256;
  if (op.elements.size() > kMostParameters) return false;
  Writer w("Dims");
  const Pointer y = w.output(l.output(0));
  w.for_each({});
  for (size_t i = 0; i < op.elements.size(); ++i) {
    w.line("{}[{}] = {}{};", y.name, i, w.size(op.elements[i]),
           op.dtype == DType::Bool ? " != 0" : "");
  }
  w.emit(l);
  return true;
}

bool lower(const Iota& op, Lowering& l) {
  Writer w("Iota");
  const Pointer y = w.output(l.output(0));
  const Index index = w.for_each({op.length});
  w.line("{} = {};", w.at(y, index), index[0]);
  w.emit(l);
  return true;
}

}  // namespace ingot::cuda
