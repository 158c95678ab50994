// An elementwise expression: the body of a Map, or the epilogue of another primitive.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"

namespace ingot {

// Files store these numbers: add at the end. All arguments of a function have one dtype, except
// the first of Select. NaN propagates through all float functions, Min, Max and Clip included.
enum class Fn : uint8_t {
  // Between any dtypes. A float goes to an integer by truncating, with saturation and NaN as 0; an
  // integer wraps. CastSaturating differs only for 8-bit floats, where it clamps what overflows.
  Cast,
  CastSaturating,
  // Numbers. Integers wrap; their Div truncates, and Div, Mod and Rem by zero give 0. Mod has the
  // sign of the divisor, Rem that of the dividend. PRelu(x, slope); Clip(x, lo, hi).
  Neg,
  Abs,
  Sign,
  Add,
  Sub,
  Mul,
  Div,
  Mod,
  Rem,
  Pow,
  Min,
  Max,
  PRelu,
  Clip,
  // Floats. Round goes to the even neighbour. HardSigmoid(x, alpha, beta); MulAdd is a * b + c.
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Log,
  Erf,
  Tanh,
  Sigmoid,
  Softplus,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,
  Gelu,
  GeluTanh,
  Silu,
  HardSwish,
  HardSigmoid,
  MulAdd,
  // To Bool.
  Equal,
  Less,
  LessEqual,
  IsNan,
  // Bitwise on integers, logical on Bool. A shift by the width or more gives 0.
  Not,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  // Select(condition, if_true, if_false), for any dtype.
  Select,
  // The entry of the instruction's table that a U8 picks.
  Lookup,
};
constexpr Fn last_value(Fn /*tag*/) { return Fn::Lookup; }

inline constexpr int64_t kTableSize = 256;
inline constexpr size_t kFnCount = static_cast<size_t>(last_value(Fn{})) + 1;

constexpr bool is_cast(Fn fn) { return fn <= Fn::CastSaturating; }
constexpr bool is_predicate(Fn fn) { return fn >= Fn::Equal && fn <= Fn::IsNan; }

constexpr int arity(Fn fn) {
  if (fn == Fn::Clip || fn == Fn::HardSigmoid || fn == Fn::MulAdd || fn == Fn::Select) return 3;
  const bool is_binary = (fn >= Fn::Add && fn <= Fn::PRelu) ||
                         (fn >= Fn::Equal && fn <= Fn::LessEqual) ||
                         (fn >= Fn::And && fn <= Fn::ShiftRight);
  return is_binary ? 2 : 1;
}

constexpr bool accepts(Fn fn, DType dtype) {
  if (is_cast(fn) || fn == Fn::Select) return true;
  if (fn == Fn::Lookup) return dtype == DType::U8;
  if (is_storage_only(dtype)) return false;
  const bool is_real = dtype == DType::F32 || dtype == DType::F64;
  if (fn <= Fn::Clip) return dtype != DType::Bool || fn == Fn::Min || fn == Fn::Max;
  if (fn <= Fn::MulAdd || fn == Fn::IsNan) return is_real;
  return is_predicate(fn) || (!is_real && (fn <= Fn::Xor || dtype != DType::Bool));
}

std::string_view format_as(Fn fn);
// The dtype that `fn`, which is not a cast, gives. Throws InvalidModel if it cannot take `args`.
DType result_dtype(Fn fn, std::span<const DType> args);

struct Instruction {
  Fn fn = Fn::Cast;
  DType dtype = DType::F32;  // of the result
  Ints args;                 // registers
  Ints table;                // of a Lookup

  auto fields() { return std::tie(fn, dtype, args, table); }
};

// Registers number the inputs first, then one for each instruction. The last instruction gives the
// result; with no instruction, the first input does.
struct Program {
  int64_t inputs = 1;
  std::vector<Instruction> code;

  auto fields() { return std::tie(inputs, code); }

  int64_t result() const { return code.empty() ? 0 : inputs + std::ssize(code) - 1; }
  int64_t times_read(int64_t value) const;
  // Checks the program and gives the dtype of every register.
  std::vector<DType> register_dtypes(std::span<const DType> input_dtypes) const;
};

// Its functions, such as "Add+Gelu".
std::string format_as(const Program& program);

inline constexpr int64_t kMaxProgramInputs = 16;
inline constexpr int64_t kMaxProgramLength = 32;

}  // namespace ingot
