#include <cmath>

#include "cpu/simd/requantize.h"

namespace ingot::cpu {
namespace {

// Takes the instructions of a program one by one, while they are as expected.
class Reader {
 public:
  Reader(const Program& program, std::span<const float> numbers)
      : program_(program), numbers_(numbers) {}

  std::optional<Requantization> read() {
    Requantization r;
    if (!takes_rounding(0, r.zero)) return std::nullopt;
    if (next_ == std::ssize(program_.code)) return r;
    if (!takes(Fn::Cast, DType::F32, latest()) || !takes(Fn::MulAdd, DType::F32, latest())) {
      return std::nullopt;
    }
    r.gain = number(1);
    r.shift = number(2);
    const int64_t sum = latest();
    r.other = next_ < std::ssize(program_.code) ? program_.code[next_].args[0] : 0;
    if (r.other == 0 || r.other >= program_.inputs || !takes(Fn::Cast, DType::F32, r.other) ||
        !takes(Fn::MulAdd, DType::F32, latest()) || program_.code[next_ - 1].args[2] != sum) {
      return std::nullopt;
    }
    r.other_gain = number(1);
    const bool is_whole =
        takes_rounding(latest(), r.last_zero) && next_ == std::ssize(program_.code);
    return is_whole && !std::isnan(r.gain + r.shift + r.other_gain) ? std::optional(r)
                                                                    : std::nullopt;
  }

 private:
  int64_t latest() const { return program_.inputs + next_ - 1; }
  float number(size_t argument) const {
    const int64_t input = program_.code[next_ - 1].args[argument];
    return input < program_.inputs ? numbers_[input] : NAN;
  }
  bool takes(Fn fn, DType dtype, int64_t first_argument) {
    if (next_ == std::ssize(program_.code)) return false;
    const Instruction& next = program_.code[next_];
    const bool matches = next.fn == fn && next.dtype == dtype && next.args[0] == first_argument;
    next_ += matches ? 1 : 0;
    return matches;
  }
  bool takes_rounding(int64_t value, float& zero) {
    if (!takes(Fn::Round, DType::F32, value)) return false;
    if (takes(Fn::Add, DType::F32, latest())) zero = number(1);
    return zero >= 0 && zero <= 255 && zero == std::trunc(zero) &&
           takes(Fn::Cast, DType::U8, latest());
  }

  const Program& program_;
  std::span<const float> numbers_;
  int64_t next_ = 0;
};

}  // namespace

std::optional<Requantization> as_requantization(const Program& program,
                                                std::span<const float> numbers) {
  return Reader(program, numbers).read();
}

}  // namespace ingot::cpu
