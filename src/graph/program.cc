#include "graph/program.h"

#include <algorithm>
#include <array>
#include <utility>

namespace ingot {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({
    "Cast",       "CastSaturating",
    "Neg",        "Abs",
    "Sign",       "Add",
    "Sub",        "Mul",
    "Div",        "Mod",
    "Rem",        "Pow",
    "Min",        "Max",
    "PRelu",      "Clip",
    "Floor",      "Ceil",
    "Round",      "Sqrt",
    "Exp",        "Log",
    "Erf",        "Tanh",
    "Sigmoid",    "Softplus",
    "Sin",        "Cos",
    "Tan",        "Asin",
    "Acos",       "Atan",
    "Sinh",       "Cosh",
    "Asinh",      "Acosh",
    "Atanh",      "Gelu",
    "GeluTanh",   "Silu",
    "HardSwish",  "HardSigmoid",
    "MulAdd",     "Equal",
    "Less",       "LessEqual",
    "IsNan",      "Not",
    "And",        "Or",
    "Xor",        "ShiftLeft",
    "ShiftRight", "Select",
    "Lookup",
});
static_assert(kNames.size() == kFnCount);

}  // namespace

std::string_view format_as(Fn fn) { return kNames[std::to_underlying(fn)]; }

DType result_dtype(Fn fn, std::span<const DType> args) {
  if (std::ssize(args) != arity(fn)) {
    throw InvalidModel("{} takes {} operands, not {}", fn, arity(fn), args.size());
  }
  if (fn == Fn::Select) {
    if (args[0] != DType::Bool) throw InvalidModel("a condition must be bool, not {}", args[0]);
    args = args.subspan(1);
  }
  for (const DType other : args) {
    if (other != args[0]) throw InvalidModel("{} cannot mix {} and {}", fn, args[0], other);
  }
  if (!accepts(fn, args[0])) throw InvalidModel("{} cannot take {}", fn, args[0]);
  return is_predicate(fn) ? DType::Bool : args[0];
}

int64_t Program::times_read(int64_t value) const {
  int64_t count = 0;
  for (const Instruction& reader : code) count += std::ranges::count(reader.args, value);
  return count;
}

std::vector<DType> Program::register_dtypes(std::span<const DType> input_dtypes) const {
  if (inputs < 1 || inputs != std::ssize(input_dtypes)) {
    throw InvalidModel("a program of {} inputs was given {}", inputs, input_dtypes.size());
  }
  if (inputs > kMaxProgramInputs || std::ssize(code) > kMaxProgramLength) {
    throw InvalidModel("a program is past the limit of {} inputs and {} instructions",
                       kMaxProgramInputs, kMaxProgramLength);
  }
  std::vector<DType> dtypes(input_dtypes.begin(), input_dtypes.end());
  for (const Instruction& instruction : code) {
    std::vector<DType> args;
    for (const int64_t arg : instruction.args) {
      if (arg < 0 || arg >= std::ssize(dtypes)) throw InvalidModel("register {} is not set", arg);
      args.push_back(dtypes[arg]);
    }
    const DType result = result_dtype(instruction.fn, args);
    if (!is_cast(instruction.fn) && result != instruction.dtype) {
      throw InvalidModel("{} gives {}, not {}", instruction.fn, result, instruction.dtype);
    }
    if (std::ssize(instruction.table) != (instruction.fn == Fn::Lookup ? kTableSize : 0)) {
      throw InvalidModel("{} cannot have a table of {}", instruction.fn, instruction.table.size());
    }
    dtypes.push_back(instruction.dtype);
  }
  return dtypes;
}

}  // namespace ingot
