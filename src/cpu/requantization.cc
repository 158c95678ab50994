#include <algorithm>

#include "cpu/simd/requantize.h"

namespace ingot::cpu {
namespace {

// Takes the instructions of a program one by one, while each is all that reads the one before.
class Reader {
 public:
  Reader(const Program& program, int64_t first, std::span<const Input> inputs)
      : program_(program), inputs_(inputs), first_(first) {
    found_.x = value_ = program.code[first].args[0];
  }

  std::optional<Requantization> read() {
    attempt([&] {
      takes_number(Fn::Div, found_.divisor);
      return found_.takes_floats = takes_rounding(found_.zero);
    });
    if (dtype(value_) != DType::U8) return std::nullopt;
    if (const Instruction* lookup = take(Fn::Lookup, DType::U8)) {
      std::ranges::copy(lookup->table, found_.table.emplace().begin());
    }
    attempt([&] { return takes_sum() && takes_rounding(found_.sum_zero); });
    if (found_.instructions == 0) return std::nullopt;
    if (take(Fn::Cast, DType::F32) != nullptr) {
      found_.gives_floats = true;
      takes_number(Fn::Sub, found_.real_zero);
      takes_number(Fn::Mul, found_.real_scale);
    }
    return found_;
  }

 private:
  int64_t next() const { return first_ + found_.instructions; }
  DType dtype(int64_t value) const {
    return value < program_.inputs ? inputs_[value].dtype
                                   : program_.code[value - program_.inputs].dtype;
  }
  bool is_number(int64_t value) const {
    return value < program_.inputs && inputs_[value].is_number;
  }

  // Takes nothing unless `steps` returns true.
  template <class Steps>
  bool attempt(const Steps& steps) {
    const std::pair before(found_, value_);
    const bool succeeds = steps();
    if (!succeeds) std::tie(found_, value_) = before;
    return succeeds;
  }

  // The next instruction, if its first argument is the running value.
  const Instruction* take(Fn fn, DType result) {
    if (next() == std::ssize(program_.code)) return nullptr;
    const Instruction& instruction = program_.code[next()];
    if (instruction.fn != fn || instruction.dtype != result || instruction.args[0] != value_ ||
        (next() != first_ && program_.times_read(value_) != 1)) {
      return nullptr;
    }
    value_ = program_.inputs + next();
    ++found_.instructions;
    return &instruction;
  }

  bool takes_number(Fn fn, Requantization::Number& number) {
    return attempt([&] {
      const Instruction* instruction = take(fn, DType::F32);
      if (instruction != nullptr) number = instruction->args[1];
      return number && is_number(*number);
    });
  }

  bool takes_rounding(Requantization::Number& zero) {
    if (take(Fn::Round, DType::F32) == nullptr) return false;
    takes_number(Fn::Add, zero);
    return take(Fn::Cast, DType::U8) != nullptr;
  }

  // Gives the addend of float(value) * gain + addend.
  std::optional<int64_t> take_term(Requantization::Number& gain) {
    if (take(Fn::Cast, DType::F32) == nullptr || !takes_number(Fn::MulAdd, gain)) {
      return std::nullopt;
    }
    return program_.code[next() - 1].args[2];
  }

  bool takes_sum() {
    found_.shift = take_term(found_.gain);
    if (!found_.shift || !is_number(*found_.shift) || next() == std::ssize(program_.code)) {
      return false;
    }
    const int64_t term = std::exchange(value_, program_.code[next()].args[0]);
    found_.other = value_;
    return value_ < program_.inputs + first_ && dtype(value_) == DType::U8 &&
           program_.times_read(term) == 1 && take_term(found_.other_gain) == term;
  }

  const Program& program_;
  std::span<const Input> inputs_;
  int64_t first_;
  int64_t value_;
  Requantization found_;
};

}  // namespace

std::optional<Requantization> find_requantization(const Program& program, int64_t first,
                                                  std::span<const Input> inputs) {
  return Reader(program, first, inputs).read();
}

}  // namespace ingot::cpu
