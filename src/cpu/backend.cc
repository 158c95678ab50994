#include "cpu/backend.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "cpu/lower.h"
#include "graph/ops/all.h"

namespace ingot::cpu {
namespace {

class CpuBackend final : public Backend {
  void lower(const Op& op, Lowering& lowering) const override {
    visit_op_named<KernelOps>(op.name(), [&]<class T>() { cpu::lower(*op.as<T>(), lowering); });
  }
  void copy(const Operand& from, const Operand& to, Lowering& lowering) const override {
    lower_copy(from, to, lowering);
  }
};

const std::vector<int64_t>& targets() {
  static const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
  return kTargets;
}

std::string name_of(int64_t target) {
  switch (target) {
    case HWY_AVX3: return "avx512";
    case HWY_AVX2: return "avx2";
    case HWY_NEON_WITHOUT_AES: return "neon";
    default: return "baseline";
  }
}

std::atomic<int64_t> chosen = 0;

}  // namespace

const Backend& backend() {
  static const CpuBackend kBackend;
  instruction_set();
  return kBackend;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const int64_t target : targets()) names.push_back(name_of(target));
  return names;
}

std::string instruction_set() {
  if (chosen == 0) {
    const char* asked = std::getenv("INGOT_ISA");
    with_context("INGOT_ISA", [&] {
      use_instruction_set(asked != nullptr && *asked != '\0' ? asked : name_of(targets()[0]));
    });
  }
  return name_of(chosen);
}

void use_instruction_set(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, name_of);
  if (found == targets().end()) {
    throw InvalidArgument("the instruction set \"{}\" is not one of this machine's: {}", name,
                          fmt::join(instruction_sets(), ", "));
  }
  hwy::GetChosenTarget().Update(*found);
  chosen = *found;
}

}  // namespace ingot::cpu
