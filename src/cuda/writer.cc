#include "cuda/writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace ingot::cuda {
namespace {

constexpr int kThreadsPerBlock = 256;

// Positions are 32 bits wide, which divides much faster, if a few of them cannot overflow that.
constexpr double kMostShort = 1 << 28;

double magnitude(const Dim& dim) {
  const Interval range = dim.bounds();
  return std::max(std::abs(static_cast<double>(range.lo)), std::abs(static_cast<double>(range.hi)));
}

std::string cast_text(const Expression& x, DType to) {
  if (to == DType::Bool) return x.text + " != 0";
  if (is_storage_only(x.dtype) || is_storage_only(to)) return x.text;
  return fmt::format("convert<{}>({})", type_name(to),
                     x.dtype == DType::Bool ? fmt::format("int({} != 0)", x.text) : x.text);
}

std::string call_text(Fn fn, DType dtype, std::vector<std::string> args) {
  const bool is_logical = dtype == DType::Bool;  // a caller's may hold more than 0 and 1
  for (std::string& arg : args) arg += is_logical ? " != 0" : "";
  args.resize(3, "0");
  return fmt::format("evaluate<Fn::{}, {}>({}){}", fn, type_name(dtype), fmt::join(args, ", "),
                     is_logical ? " & 1" : "");
}

}  // namespace

std::string_view type_name(DType dtype) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"float", "double", "int8_t", "int16_t", "int32_t", "int64_t", "uint8_t", "uint16_t",
       "uint32_t", "uint64_t", "uint8_t", "Half", "BFloat"});
  return dtype <= DType::BF16 ? kNames[static_cast<size_t>(dtype)] : "uint8_t";
}

std::string literal(float value) {
  return fmt::format("__uint_as_float({:#x})", std::bit_cast<uint32_t>(value));
}

std::string combined(Fn fn, DType dtype, std::string_view a, std::string_view b) {
  return call_text(fn, dtype, {std::string(a), std::string(b)});
}

Pointer Writer::add(std::vector<Operand>& operands, char letter, const Operand& operand) {
  double span = 0;
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    span += magnitude(operand.shape[axis]) * magnitude(operand.strides[axis]);
  }
  needs_long_ = needs_long_ || span > kMostShort;
  operands.push_back(operand);
  return {fmt::format("{}{}", letter, operands.size() - 1), operand};
}

Pointer Writer::input(const Operand& operand) { return add(launch_.in, 'x', operand); }
Pointer Writer::output(const Operand& operand) { return add(launch_.out, 'y', operand); }

void Writer::reach(const Dim& dim) { needs_long_ = needs_long_ || magnitude(dim) > kMostShort; }

size_t Writer::value_number(const Dim& dim) {
  Shape& values = launch_.values;
  const size_t number = std::ranges::find(values, dim) - values.begin();
  if (number == values.size()) values.push_back(dim);
  return number;
}

std::string Writer::size(const Dim& dim) {
  reach(dim);
  return dim.is_constant() ? fmt::format("I({})", dim.value())
                           : fmt::format("I(s{})", value_number(dim));
}

Index Writer::positions(const Shape& shape, std::string_view first, std::string_view step) {
  const std::string item = fmt::format("v{}", variables_++);
  open(fmt::format("for (I {0} = {1}; {0} < {2}; {0} += {3})", item, first,
                   size(element_count(shape)), step));
  Index index(shape.size(), "0");
  std::string rest = item;
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    if (shape[axis] == 1 || shape[axis] == 0) continue;
    index[axis] = let("const I", "{} % {}", rest, size(shape[axis]));
    rest = let("const I", "{} / {}", rest, size(shape[axis]));
  }
  if (!shape.empty()) index[0] = rest;
  return index;
}

Index Writer::for_each(const Shape& shape) {
  kernel_ = {.items = value_number(element_count(shape)), .threads = kThreadsPerBlock};
  return positions(shape, "I(blockIdx.x) * I(blockDim.x) + I(threadIdx.x)",
                   "I(gridDim.x) * I(blockDim.x)");
}

Index Writer::for_each_in_block(const Shape& shape, int threads) {
  kernel_ = {{}, value_number(element_count(shape)), threads, true};
  return positions(shape, "blockIdx.x", "gridDim.x");
}

Index Writer::loop(const Shape& shape) { return positions(shape, "0", "1"); }

Index Writer::loop_in_block(const Shape& shape) {
  if (!kernel_.has_block_per_item) return loop(shape);
  return positions(shape, "threadIdx.x", std::to_string(kernel_.threads));
}

std::string Writer::across_block(Fn fn, const Expression& value) const {
  if (!kernel_.has_block_per_item) return value.text;
  return fmt::format("across_block<{0}>({1}, []({2} a, {2} b) -> {2} {{ return {3}; }})",
                     kernel_.threads, value.text, type_name(value.dtype),
                     combined(fn, value.dtype, "a", "b"));
}

void Writer::open(std::string_view head) {
  line("{} {{", head);
  ++depth_;
}

void Writer::close() {
  --depth_;
  line("}}");
}

std::string Writer::at(const Pointer& pointer, const Index& index) {
  const Operand& x = pointer.operand;
  std::vector<std::string> terms;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1 || x.strides[axis] == 0) continue;
    terms.push_back(x.strides[axis] == 1 ? index[axis]
                                         : index[axis] + " * " + size(x.strides[axis]));
  }
  if (terms.empty()) terms.emplace_back("0");
  return fmt::format("{}[{}]", pointer.name, fmt::join(terms, " + "));
}

Expression Writer::load(const Pointer& pointer, const Index& index) {
  const DType dtype = pointer.operand.dtype;
  return {fmt::format("{}({})", type_name(dtype), at(pointer, index)), dtype};
}

std::string Writer::evaluate(const Program& program, std::vector<Expression> registers) {
  for (Expression& input : registers) input.text = let(type_name(input.dtype), "{}", input.text);
  for (const auto& [fn, dtype, numbers, table] : program.code) {
    std::vector<std::string> args;
    for (const int64_t number : numbers) args.push_back(registers[number].text);
    const Expression& first = registers[numbers[0]];
    const std::string text = is_cast(fn) ? cast_text(first, dtype)
                             : fn == Fn::Select
                                 ? fmt::format("{} != 0 ? {} : {}", args[0], args[1], args[2])
                                 : call_text(fn, first.dtype, args);
    registers.push_back({let(type_name(dtype), "{}", text), dtype});
  }
  return registers[program.result()].text;
}

std::string Writer::resolve(const Expression& index, const Dim& extent) {
  const std::string wide = let("int64_t", "{}", index.text);
  line("if (!resolve({}, {}, fault, step)) continue;", wide, size(extent));
  return let("const I", "{}", wide);
}

Generated Writer::finish() {
  while (depth_ > 0) close();
  kernel_.body = fmt::format("  using I = {};\n{}", needs_long_ ? "int64_t" : "int32_t", body_);
  body_.clear();
  variables_ = 0;
  return kernel_;
}

void Writer::emit(Lowering& l, Command::Kind kind, std::vector<Way> ways) {
  l.launch(std::make_shared<const Command>(kind, std::move(ways)), std::move(launch_));
}

void Writer::emit(Lowering& l, Command::Kind kind) { emit(l, kind, {{.kernel = finish()}}); }

std::string kernel_text(const Launch& launch, const Generated& kernel) {
  std::string parameters;
  for (size_t i = 0; i < launch.in.size(); ++i) {
    parameters += fmt::format("const {}* x{}, ", type_name(launch.in[i].dtype), i);
  }
  for (size_t i = 0; i < launch.out.size(); ++i) {
    parameters += fmt::format("{}* y{}, ", type_name(launch.out[i].dtype), i);
  }
  for (size_t i = 0; i < launch.values.size(); ++i) parameters += fmt::format("int64_t s{}, ", i);
  return fmt::format(
      "extern \"C\" __global__ void __launch_bounds__({}) {}({}Fault* fault, const void* step) "
      "{{\n{}}}\n",
      kernel.threads, kKernelName, parameters, kernel.body);
}

}  // namespace ingot::cuda
