// Attention and rotary embeddings: ONNX's own, and those that ONNX Runtime's exporters write.
#include <algorithm>
#include <limits>

#include "graph/ops/cache.h"
#include "onnx/operators/families.h"
#include "onnx/operators/heads.h"
#include "onnx/registry.h"
#include "onnx/scope.h"

namespace ingot::importer {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// Appends the keys and values to those of earlier runs, and gives how many those are.
Dim append_to_past(Builder& b, Attending& a, ValueId past_keys, ValueId past_values) {
  Inference({&b.type(past_keys)}).require_rank(0, 4, 4);
  a.keys = concat(b, {past_keys, a.keys}, 2);
  a.values = concat(b, {past_values, a.values}, 2);
  return b.shape(past_keys)[2];
}

// One number for each item of the batch, as I64 [batch, 1, 1, 1].
Term per_item(Builder& b, ValueId numbers) {
  const ValueId vector = merge_axes(b, b.cast(numbers, DType::I64), 0, b.rank(numbers));
  return {b, unsqueeze(b, vector, 1, 3)};
}

Term key_positions(Builder& b, const Attending& a) { return iota(b, b.type(a.keys).dim(-2)); }

Values attention(OnnxNode& node) {
  Builder& b = node.builder();
  const auto operand = [&](int64_t index, std::string_view heads) {
    node.require_rank(index, 3, 4);
    const ValueId x = node.input(index);
    return node.rank(index) == 4 ? x : split_heads(b, x, node.integer(heads));
  };
  Attending a{operand(0, "q_num_heads"), operand(1, "kv_num_heads"), operand(2, "kv_num_heads")};
  if (node.has("scale")) a.scale = node.real("scale");
  a.softcap = node.real("softcap", 0);
  const Dim past = node.has_input(4) ? append_to_past(b, a, node.input(4), node.input(5)) : 0;
  if (node.has_input(3)) {
    const ValueId mask = node.input(3);
    node.dtype(3) == DType::Bool ? a.mask(b, mask, kHidden) : a.add_bias(b, mask);
    // From opset 24 on, a short mask hides the keys past its end.
    if (node.opset() >= 24) {
      Shape missing = b.shape(*a.bias);
      missing[3] = b.shape(a.keys)[2] - missing[3];
      a.bias = concat(b, {*a.bias, filled(b, b.dtype(*a.bias), kHidden, missing)}, 3);
    }
  }
  if (node.flag("is_causal")) a.mask_future(b, size_term(b, past));
  if (node.has_input(6)) a.mask(b, key_positions(b, a) < per_item(b, node.input(6)), kHidden);

  const ValueId y = attend(b, a);
  Values results{node.rank(0) == 4 ? y : join_heads(b, y), a.keys, a.values};
  if (node.has_output(3)) {
    const int64_t mode = node.integer("qk_matmul_output_mode", 0);
    if (mode < 0 || mode > 3) throw InvalidModel("qk_matmul_output_mode cannot be {}", mode);
    results.push_back(attention_stages(b, a)[mode]);
  }
  return results;
}

// `positions` picks rows of the tables, if there are any.
Values rotary(const OnnxNode& node, int64_t tables, std::optional<ValueId> positions) {
  Builder& b = node.builder();
  node.require_rank(0, 3, 4);
  node.require_rank(tables, 2, 3);
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  const auto angles = [&](int64_t index) {
    const ValueId rows = positions ? gather(b, node.input(index), *positions) : node.input(index);
    return rotated > 0 ? b.slice(rows, b.rank(rows) - 1, 0, rotated / 2) : rows;
  };
  ValueId x = node.input(0);
  if (node.rank(0) == 3) {
    const Dim heads = node.integer("num_heads", 0);
    const Dim size = node.shape(tables).back() * 2;
    x = split_heads(b, x, heads != 0 ? heads : floor_div(node.shape(0)[2], size));
  }
  const ValueId cosines = angles(tables);
  const ValueId y = rotate(b, x, cosines, angles(tables + 1), node.flag("interleaved"));
  return {node.rank(0) == 4 ? y : join_heads(b, y)};
}

Values rotary_embedding(OnnxNode& node) { return rotary(node, 1, node.optional_input(3)); }

Values fused_rotary_embedding(OnnxNode& node) {
  Builder& b = node.builder();
  if (node.flag("is_packed_batching")) throw Unsupported("is_packed_batching is not supported");
  if (node.rank(1) == 2) return rotary(node, 2, node.input(1));
  // A single position is that of the first token.
  node.require_rank(0, 3, 4);
  const Term positions = iota(b, b.type(node.input(0)).dim(-2)) + b.reshape(node.input(1), {});
  return rotary(node, 2, unsqueeze(b, positions, 0));
}

// These flags, and the inputs from `inputs` on.
void refuse(const OnnxNode& node, std::initializer_list<std::string_view> flags,
            int64_t inputs = kUnbounded) {
  for (const std::string_view flag : flags) {
    if (node.flag(flag)) throw Unsupported("{} is not supported", flag);
  }
  for (int64_t i = inputs; i < node.input_count(); ++i) {
    if (node.has_input(i)) throw Unsupported("input {} is not supported", i);
  }
}

void read_scale(const OnnxNode& node, Attending& a) {
  if (node.real("scale", 0) != 0) a.scale = node.real("scale");
}

// Which keys count: up to a length, between an end and a start, or wherever a mask is positive.
Term unpadded_keys(Builder& b, const Attending& a, ValueId mask) {
  const int64_t rank = b.rank(mask);
  if (rank > 3) throw Unsupported("a padding mask of rank {} is not supported", rank);
  if (rank > 1) {
    const Term flags(b, unsqueeze(b, mask, 1, 4 - rank));
    return flags.number(0) < flags;
  }
  const Dim batch = b.shape(a.queries)[0];
  const Term bounds = per_item(b, mask);
  const Term before_end = key_positions(b, a) < b.slice(bounds, 0, 0, batch);
  if (b.shape(bounds)[0] == batch) return before_end;
  // Zeros stand in for the starts, in case the run has none.
  const ValueId padded = concat(b, {bounds, filled(b, DType::I64, 0, {batch, 1, 1, 1})}, 0);
  const Term has_starts = size_term(b, b.shape(bounds)[0])(Fn::Equal, size_term(b, batch * 2));
  const Term starts = has_starts.select(b.slice(padded, 0, batch, batch), bounds.number(0));
  return before_end(Fn::And, starts <= key_positions(b, a));
}

// The inputs and attributes that the fused Attention and MultiHeadAttention have in common.
ValueId attend_masked(const OnnxNode& node, Attending& a, int64_t mask, const Dim& past) {
  Builder& b = node.builder();
  read_scale(node, a);
  if (node.has_input(mask)) {
    a.mask(b, unpadded_keys(b, a, node.input(mask)), node.real("mask_filter_value", -10000));
  }
  if (node.flag("unidirectional") && b.shape(a.queries)[2] != 1) {
    a.mask_future(b, size_term(b, past));
  }
  return join_heads(b, attend(b, a));
}

// The positions of inputs.
struct FusedInputs {
  int64_t mask;
  int64_t past;
  std::optional<int64_t> score_bias;
};

// `projected` is the product of the first two inputs.
Values attend_projected(const OnnxNode& node, Term projected, const FusedInputs& inputs) {
  Builder& b = node.builder();
  refuse(node, {"do_rotary", "past_present_share_buffer"});
  node.require_rank(0, 3, 3);
  node.require_rank(1, 2, 2);
  if (node.has_input(2)) projected = projected + node.input(2);
  const Shape sizes = node.has("qkv_hidden_sizes") ? to_shape(node.integers("qkv_hidden_sizes"))
                                                   : Shape(3, floor_div(node.shape(1)[1], 3));
  if (sizes.size() != 3) throw InvalidModel("qkv_hidden_sizes must have three sizes");
  Values parts = split_into(b, projected, 2, sizes);
  for (ValueId& part : parts) part = split_heads(b, part, node.integer("num_heads"));
  Attending a{parts[0], parts[1], parts[2]};
  Dim past;
  if (node.has_input(inputs.past)) {
    const Values both = split_into(b, node.input(inputs.past), 0, {1, 1});
    past = append_to_past(b, a, split_axis(b, both[0], 0, {}), split_axis(b, both[1], 0, {}));
  }
  if (inputs.score_bias && node.has_input(*inputs.score_bias)) {
    a.add_bias(b, node.input(*inputs.score_bias));
  }
  const ValueId y = attend_masked(node, a, inputs.mask, past);
  if (!node.has_output(1)) return {y};
  return {y, concat(b, {unsqueeze(b, a.keys, 0), unsqueeze(b, a.values, 0)}, 0)};
}

Values fused_attention(OnnxNode& node) {
  const Term projected = matmul(node.builder(), node.input(0), node.input(1));
  return attend_projected(node, projected, {.mask = 3, .past = 4, .score_bias = 5});
}

Values quantized_attention(OnnxNode& node) {
  Builder& b = node.builder();
  const Values sums =
      import_as(node, "MatMulInteger",
                {node.input(0), node.input(1), node.optional_input(6), node.optional_input(7)});
  const Term projected =
      Term(b, sums[0]).cast(DType::F32) * (Term(b, node.input(3)) * node.input(4));
  return attend_projected(node, projected, {.mask = 5, .past = 8});
}

Values multi_head_attention(OnnxNode& node) {
  Builder& b = node.builder();
  refuse(node, {}, 8);
  // Each is [batch, positions, hidden], or already has its heads.
  Values parts;
  for (int64_t i = 0; i < 3 && parts.size() < 3; ++i) {
    node.require_rank(i, 3, 5);
    if (node.rank(i) < 5) {
      parts.push_back(node.input(i));
      continue;
    }
    for (const ValueId part : split_into(b, node.input(i), 3, Shape(3 - parts.size(), 1))) {
      parts.push_back(merge_axes(b, part, 2, 5));
    }
  }
  Dim offset;
  for (ValueId& part : parts) {
    if (b.rank(part) == 4) continue;
    const Dim hidden = b.shape(part)[2];
    if (node.has_input(3)) part = Term(b, part) + b.slice(node.input(3), 0, offset, hidden);
    offset = offset + hidden;
    part = split_heads(b, part, node.integer("num_heads"));
  }
  Attending a{parts[0], parts[1], parts[2]};
  const Dim past = node.has_input(6) ? append_to_past(b, a, node.input(6), node.input(7)) : 0;
  if (node.has_input(5)) a.add_bias(b, node.input(5));
  const ValueId y = attend_masked(node, a, 4, past);
  return {y, a.keys, a.values};
}

bool is_state(const OnnxNode& node, int64_t index) {
  const std::span<const StateLink> states = node.scope().session().states;
  return node.has_input(index) &&
         std::ranges::contains(states, node.def().inputs[index], &StateLink::input);
}

Values group_query_attention(OnnxNode& node) {
  Builder& b = node.builder();
  refuse(node, {"qk_output"}, 12);
  const Dim heads = node.integer("num_heads");
  const Dim groups = node.integer("kv_num_heads");
  Attending a;
  if (node.has_input(1)) {
    a = {split_heads(b, node.input(0), heads), split_heads(b, node.input(1), groups),
         split_heads(b, node.input(2), groups)};
  } else {
    const ValueId all = split_heads(b, node.input(0), heads + (groups * 2));
    const Values parts = split_into(b, all, 1, {heads, groups, groups});
    a = {parts[0], parts[1], parts[2]};
  }
  read_scale(node, a);
  a.softcap = node.real("softcap", 0);
  if (node.has_input(11)) {
    a.sinks = node.input(11);
  } else if (node.integer("smooth_softmax", 0) == 1) {
    a.sinks = filled(b, b.dtype(a.queries), 0, {heads});
  }

  // A first prompt is padded at its end. Later tokens end at the last position of their item.
  const Dim tokens = b.shape(a.queries)[2];
  const Dim total = node.dim(6, kAnySize);
  const Term last = per_item(b, node.input(5));
  const Term first = size_term(b, tokens)(Fn::Equal, size_term(b, total))
                         .select(last.number(0), last - size_term(b, tokens - 1));
  const Term positions = first + iota(b, tokens, 1);
  if (node.flag("do_rotary")) {
    const ValueId rows = node.has_input(9) ? node.input(9) : merge_axes(b, positions, 1, 4);
    const ValueId cosines = gather(b, node.input(7), rows);
    const ValueId sines = gather(b, node.input(8), rows);
    for (ValueId* x : {&a.queries, &a.keys}) {
      *x = rotate(b, *x, cosines, sines, node.flag("rotary_interleaved"));
    }
  }
  const Dim past = node.has_input(3) ? append_to_past(b, a, node.input(3), node.input(4)) : 0;
  const CompactCache compact{tokens, max(total, past)};
  const ValueId kept = b.expand(merge_axes(b, first, 0, 4), {b.shape(a.keys)[0]});
  const ValueId keys = b.add(compact, {a.keys, kept});
  const ValueId values = b.add(compact, {a.values, kept});

  Term key = key_positions(b, a);
  if (is_state(node, 3) && !node.has_input(10)) {
    // The keys are read before they are compacted, so that the state can grow in place.
    const Term hidden_position = last + 1.0;
    key =
        (key < size_term(b, past))
            .select((key < first).select(key, hidden_position), first + (key - size_term(b, past)));
  } else {
    a.keys = b.slice(keys, 2, 0, total);
    a.values = b.slice(values, 2, 0, total);
    key = key_positions(b, a);
  }
  Term visible = key <= positions(Fn::Min, last);
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0) {
    visible = visible(Fn::And, positions - size_term(b, window) < key);
  }
  a.mask(b, visible, std::numeric_limits<float>::lowest());
  if (node.has_input(10)) a.add_bias(b, b.slice(node.input(10), 3, 0, total));
  return {join_heads(b, attend(b, a)), keys, values};
}

}  // namespace

OperatorTable attention_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"Attention", attention},
      {"RotaryEmbedding", rotary_embedding},
      {"Attention", fused_attention, kMicrosoft},
      {"GroupQueryAttention", group_query_attention, kMicrosoft},
      {"MultiHeadAttention", multi_head_attention, kMicrosoft},
      {"QAttention", quantized_attention, kMicrosoft},
      {"RotaryEmbedding", fused_rotary_embedding, kMicrosoft},
  });
  return kTable;
}

}  // namespace ingot::importer
