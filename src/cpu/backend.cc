#include "cpu/backend.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "cpu/chain.h"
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
  void regroup(Schedule& schedule) const override { form_chains(schedule); }
};

struct InstructionSet {
  std::string_view name;
  int64_t target = 0;
  int multiply_adds = 0;
  bool pairs = false;
};

// AMD's cores with AVX-512 add on other pipes than those that multiply.
std::string_view tuned_set() {
#if HWY_ARCH_X86
  __builtin_cpu_init();
  if (__builtin_cpu_is("amdfam19h")) return "avx512-zen4";
  if (__builtin_cpu_is("amd")) return "avx512-zen5";
#endif
  return {};
}

const std::vector<InstructionSet>& available() {
  static const std::vector<InstructionSet> kSets = [] {
    std::vector<InstructionSet> sets{{"avx512", HWY_AVX3, 32},
                                     {"avx512-zen4", HWY_AVX3, 16, true},
                                     {"avx512-zen5", HWY_AVX3, 32, true},
                                     {"avx2", HWY_AVX2, 16},
                                     {"neon", HWY_NEON_WITHOUT_AES, 8},
                                     {"baseline", HWY_ARCH_X86 ? HWY_SSE2 : HWY_EMU128, 4}};
    const int64_t supported = hwy::SupportedTargets() & HWY_TARGETS;
    std::erase_if(sets, [&](const InstructionSet& set) { return (set.target & supported) == 0; });
    const auto best = std::ranges::find(sets, tuned_set(), &InstructionSet::name);
    if (best != sets.end()) std::rotate(sets.begin(), best, best + 1);
    return sets;
  }();
  return kSets;
}

std::atomic<const InstructionSet*> chosen = nullptr;

const InstructionSet& present() {
  if (chosen == nullptr) {
    const char* asked = std::getenv("INGOT_ISA");
    with_context("INGOT_ISA", [&] {
      use_instruction_set(asked != nullptr && *asked != '\0' ? asked : available()[0].name);
    });
  }
  return *chosen;
}

}  // namespace

const Backend& backend() {
  static const CpuBackend kBackend;
  present();
  return kBackend;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : available()) names.emplace_back(set.name);
  return names;
}

std::string instruction_set() { return std::string(present().name); }

int multiply_adds_per_cycle() { return present().multiply_adds; }

#if HWY_ARCH_X86
bool has_vnni() { return present().target == HWY_AVX3 && __builtin_cpu_supports("avx512vnni"); }
bool has_vbmi() { return present().target == HWY_AVX3 && __builtin_cpu_supports("avx512vbmi"); }
#else
bool has_vnni() { return false; }
bool has_vbmi() { return false; }
#endif

double multiply_add_cost(Scaling scaling) {
  if (scaling == Scaling::None) return 1;
  const double paired = multiplies_in_pairs() ? 2. / 3 : 1;
  if (scaling == Scaling::Balanced) return paired;
  if (has_vnni()) return paired / 2;
  // A multiplication and an addition, which AVX-512 runs on the same two ports.
  return !HWY_ARCH_X86 ? 1.5 : present().target == HWY_AVX3 ? 1 : 0.6;
}

bool widens_bytes() { return present().target <= HWY_AVX2 && !has_vnni(); }

double byte_multiply_add_cost() {
  return has_vnni() ? 0.25 : (widens_bytes() ? 1 : 1.3) * multiply_add_cost(Scaling::Int16);
}

bool multiplies_in_pairs() { return present().pairs; }

void use_instruction_set(std::string_view name) {
  const auto found = std::ranges::find(available(), name, &InstructionSet::name);
  if (found == available().end()) {
    throw InvalidArgument("the instruction set \"{}\" is not one of this machine's: {}", name,
                          fmt::join(instruction_sets(), ", "));
  }
  hwy::GetChosenTarget().Update(found->target);
  chosen = &*found;
}

}  // namespace ingot::cpu
