// Joins elementwise steps to each other and to the kernel before them.
#include <algorithm>

#include "compiler/rules.h"
#include "graph/ops/blocks.h"
#include "graph/ops/map.h"
#include "graph/ops/products.h"
#include "graph/ops/rows.h"
#include "graph/ops/views.h"

namespace ingot::rules {
namespace {

struct Expression {
  Program program;
  Values inputs;
};

// `outer`, with `inner` in the place of its input `joint`. Inner's first input stays the first.
std::optional<Expression> compose(const Expression& inner, const Expression& outer, ValueId joint) {
  Values inputs;
  const auto register_of = [&](ValueId value) {
    if (!std::ranges::contains(inputs, value)) inputs.push_back(value);
    return std::ranges::find(inputs, value) - inputs.begin();
  };
  for (const ValueId input : inner.inputs) register_of(input);
  for (const ValueId input : outer.inputs) {
    if (input != joint) register_of(input);
  }
  Program program{.inputs = std::ssize(inputs)};
  int64_t joint_register = 0;
  for (const Expression* part : {&inner, &outer}) {
    Ints registers;
    for (const ValueId input : part->inputs) {
      registers.push_back(part == &outer && input == joint ? joint_register : register_of(input));
    }
    for (Instruction instruction : part->program.code) {
      instruction.args = permuted(registers, instruction.args);
      program.code.push_back(std::move(instruction));
      registers.push_back(program.result());
    }
    joint_register = registers[part->program.result()];
  }
  if (program.inputs > kMaxProgramInputs || std::ssize(program.code) > kMaxProgramLength) {
    return std::nullopt;
  }
  return Expression{std::move(program), std::move(inputs)};
}

// A kernel that takes an epilogue, and that only the Map in hand reads.
struct Host {
  ValueId joint{};  // the Map's input: the kernel's result, or a Reshape of it
  const Node* node = nullptr;
  const Program* epilogue = nullptr;
  int64_t first_operand = 0;
  bool is_integer = false;  // so its epilogue may take and give any dtype
  Op (*with_epilogue)(const Op&, const Program&) = nullptr;
};

template <class T>
std::optional<Host> host_of(const Site& s, ValueId joint, int64_t first_operand) {
  constexpr bool kIsInteger = std::is_same_v<T, IntegerMatMul> || std::is_same_v<T, IntegerConv>;
  const auto reshape = s.producer<Reshape>(joint);
  const auto kernel = s.private_producer<T>(reshape ? reshape->input(0) : joint);
  const bool is_float = s.dtype(joint) == DType::F32 && s.dtype(s.result()) == DType::F32;
  if (!kernel || (!kIsInteger && !is_float)) return std::nullopt;
  return Host{joint,
              &kernel->node,
              &kernel->op.epilogue,
              first_operand,
              kIsInteger,
              [](const Op& op, const Program& epilogue) {
                T copy = *op.as<T>();
                copy.epilogue = epilogue;
                return Op(std::move(copy));
              }};
}

std::optional<Host> host_of(const Site& s, ValueId joint) {
  if (!s.is_private(joint) || s.shape(joint) != s.shape(s.result())) return std::nullopt;
  for (const std::optional<Host>& host :
       {host_of<Conv>(s, joint, 2), host_of<MatMul>(s, joint, 2), host_of<BlockMatMul>(s, joint, 2),
        host_of<Normalize>(s, joint, 1), host_of<IntegerConv>(s, joint, 3),
        host_of<IntegerMatMul>(s, joint, 2)}) {
    if (host) return host;
  }
  return std::nullopt;
}

// An operand that broadcasts to `from`, as one that does the same for the data reshaped to `to`.
std::optional<ValueId> regrouped(Site& s, ValueId operand, const Shape& from, const Shape& to) {
  const Shape& shape = s.shape(operand);
  if (from == to || shape.empty()) return operand;
  if (shape == from) return s.reshape(operand, to);
  const Dim count = element_count(shape);
  if (count != 1 && (count != shape.back() || count != to.back())) return std::nullopt;
  return s.with_rank(s.reshape(operand, {count}), std::ssize(to));
}

// The Map in hand, reading each value once.
Replacement without_repeats(Site& s) {
  const Expression own{s.op<Map>()->program, s.node().inputs};
  const std::optional<Expression> merged = compose({{}, {own.inputs[0]}}, own, own.inputs[0]);
  if (merged->inputs.size() == own.inputs.size()) return std::nullopt;
  return s.add(Map{merged->program}, merged->inputs);
}

}  // namespace

// map(product(a, b), y) => product(a, b, y) with a longer epilogue
Replacement fuse_epilogue(Site& s) {
  if (s.op<Map>() == nullptr) return std::nullopt;
  // The shorter the epilogue so far, the likelier that the next step is still done in registers.
  std::optional<Host> host;
  for (const ValueId input : s.node().inputs) {
    const std::optional<Host> next = host_of(s, input);
    if (next && (!host || next->epilogue->code.size() < host->epilogue->code.size())) host = next;
    if (host && host->is_integer) break;
  }
  if (!host) return std::nullopt;
  // The other operands are likely dequantised bytes, which are best read as bytes.
  if (const Replacement wider = host->is_integer ? fuse_maps(s) : std::nullopt) return wider;

  const Shape& shape = s.shape(s.result());
  const ValueId own = host->node->outputs[0];
  Expression outer{s.op<Map>()->program, s.node().inputs};
  for (ValueId& input : outer.inputs) {
    const auto operand = input == host->joint ? own : regrouped(s, input, shape, s.shape(own));
    if (!operand) return std::nullopt;
    input = *operand;
  }
  Values inputs = host->node->inputs;
  Expression inner{*host->epilogue, {own}};
  inner.inputs.insert(inner.inputs.end(), inputs.begin() + host->first_operand, inputs.end());
  const std::optional<Expression> fused = compose(inner, outer, own);
  if (!fused) return std::nullopt;
  inputs.resize(host->first_operand);
  inputs.insert(inputs.end(), fused->inputs.begin() + 1, fused->inputs.end());
  s.set_source(host->node->source);
  return s.reshape(s.add(host->with_epilogue(host->node->op, fused->program), inputs), shape);
}

// map(map(x), y) => map(x, y), unless that would compute a broadcast value many times
Replacement fuse_maps(Site& s) {
  if (s.op<Map>() == nullptr) return std::nullopt;
  if (const Replacement simpler = without_repeats(s)) return simpler;
  for (const ValueId input : s.node().inputs) {
    const auto inner = s.private_producer<Map>(input);
    if (!inner || s.shape(input) != s.shape(s.result())) continue;
    const std::optional<Expression> fused = compose({inner->op.program, inner->node.inputs},
                                                    {s.op<Map>()->program, s.node().inputs}, input);
    if (fused) return s.add(Map{fused->program}, fused->inputs);
  }
  return std::nullopt;
}

}  // namespace ingot::rules
