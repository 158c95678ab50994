// Attention without the matrix of scores: a block of queries meets the keys a block at a time.
#include "cpu/simd/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/checked.h"
#include "cpu/blocking.h"
#include "cpu/lower.h"
#include "cpu/rounded_head.h"
#include "cpu/simd/rows.h"

namespace ingot::cpu {
namespace {

constexpr int64_t kLeastToRound = 32;    // queries, and keys, for which that pays
constexpr int64_t kMostLoneQueries = 3;  // as in decoding: too few to fill the lanes of a vector

// One head of one item, as matrices.
struct Head {
  Head(const Call& call, int64_t index) {
    const int64_t heads = call.in[0].dim(1);
    const int64_t item = index / heads;
    const int64_t head = index % heads;
    const int64_t shared = head / (heads / call.in[1].dim(1));
    const auto matrix = [&](const TensorRef& t, int64_t h) {
      return block_at(t.as<float>() + (item * t.stride(0)) + (h * t.stride(1)), t.stride(2),
                      t.stride(3));
    };
    q = matrix(call.in[0], head);
    k = matrix(call.in[1], shared);
    v = matrix(call.in[2], shared);
    if (call.in.size() == 4) mask = matrix(call.in[3], head);
    y = matrix(call.out[0], head);
  }

  Block q;
  Block k;
  Block v;
  Block mask;
  Block y;
};

template <class Size>
Size block_floats(const Size& key_and_value_size) {
  return (key_and_value_size + (2 * kKeyBlock) + 2) * kQueryBlock;
}

// The output is [batch, heads, queries, size], like the inputs.
class AttentionKernel {
 public:
  explicit AttentionKernel(const Attention& op) : op_(op) {}

  static Dim scratch_bytes(const Dim& key_size, const Dim& value_size, const Dim& keys) {
    return max(block_floats(key_size + value_size), keys * kMostLoneHeads) * sizeof(float);
  }

  int64_t prepare(const Call& call) {
    const TensorRef& q = call.in[0];
    keys_ = call.in[1].dim(2);
    key_size_ = q.dim(3);
    value_size_ = call.in[2].dim(3);
    is_lone_ = keys_ != 0 && q.dim(2) <= kMostLoneQueries;
    blocks_ = is_lone_ ? q.dim(2) : ceil_div(q.dim(2), kQueryBlock);
    const double queries =
        is_lone_ ? 6 : static_cast<double>(round_up(q.dim(2), kPanelWidth)) / blocks_;
    const double cycles = queries * (keys_ + 16) * (key_size_ + value_size_ + 24) / kMacsPerCycle;
    rounds_ = op_.may_round && std::min(q.dim(2), keys_) >= kLeastToRound;
    // Each item rounds its head anew.
    const int64_t heads = q.size(0, 2);
    parts_ = !rounds_ ? blocks_
             : call.threads == 1
                 ? 1
                 : std::min(blocks_, call.threads / std::gcd<int64_t>(heads, call.threads));
    split_ = Split(heads * parts_, cycles * blocks_ / parts_, call.threads);
    return split_.tasks();
  }

  void run(const Call& call, Task task) const {
    const int64_t queries = call.in[0].dim(2);
    auto* scratch = reinterpret_cast<float*>(task.scratch);
    const Range range = split_[task.index];
    if (is_lone_) return run_lone(call, range, scratch);
    std::optional<RoundedHead> rounded;
    if (rounds_) {
      rounded.emplace(rounding_, key_size_, value_size_, keys_,
                      scratch + block_floats(key_size_ + value_size_));
    }
    for (int64_t piece = range.begin; piece < range.end; ++piece) {
      const Head head(call, piece / parts_);
      if (keys_ == 0) {
        for (int64_t i = 0; piece % parts_ == 0 && i < queries; ++i) {
          std::fill_n(head.y.row<float>(i), value_size_, 0.F);
        }
        continue;
      }
      if (rounded) rounded->set_keys_and_values(head.k, head.v);
      const Range blocks = part_of(blocks_, parts_, piece % parts_);
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const Range panels = part_of(ceil_div(queries, kPanelWidth), blocks_, block);
        attend(head, {panels.begin * kPanelWidth, std::min(panels.end * kPanelWidth, queries)},
               scratch, rounded);
      }
    }
  }

 private:
  // The pieces are [items, queries, heads].
  void run_lone(const Call& call, Range pieces, float* scores) const {
    const int64_t heads = call.in[0].dim(1);
    const int64_t sharing = heads / call.in[1].dim(1);
    for (int64_t piece = pieces.begin, count = 0; piece < pieces.end; piece += count) {
      count = std::min({pieces.end - piece, sharing - (piece % sharing), kMostLoneHeads});
      const Head first(call, (piece / heads / blocks_ * heads) + (piece % heads));
      attend_lone(call, first, count, piece / heads % blocks_, scores);
    }
  }

  void attend_lone(const Call& call, const Head& first, int64_t heads, int64_t query,
                   float* scores) const {
    const LoneQueries queries{heads,
                              keys_,
                              {first.q.row<float>(query), call.in[0].stride(1), key_size_},
                              {first.k.row<float>(0), first.k.row_stride, key_size_},
                              {first.v.row<float>(0), first.v.row_stride, value_size_},
                              scores};
    functions_.score_lone(queries, op_.scale);
    for (int64_t head = 0; head < heads; ++head) {
      float* row = scores + (head * keys_);
      if (first.mask.data != nullptr) {
        const float* mask = first.mask.row<float>(query) + (head * call.in[3].stride(1));
        for (int64_t key = 0; key < keys_; ++key) row[key] += mask[key * first.mask.column_stride];
      }
      rows_.softmax({1, keys_, row, 0, row, 0}, false);
      if (op_.zero_nan_rows && std::isnan(row[0])) std::fill_n(row, keys_, 0.F);
    }
    functions_.mix_lone(queries, first.y.row<float>(query), call.out[0].stride(1));
  }

  // Whether the mask alone makes all these weights zero, given the scores that the queries have
  // had.
  static bool is_hidden(const Head& head, Range queries, Range keys, const float* most) {
    constexpr float kHiding = -1e30F;
    constexpr float kShown = -1e20F;
    const int64_t rows = head.mask.row_stride == 0 ? 1 : queries.size();
    for (int64_t i = rows - 1; i >= 0; --i) {
      const float* mask = head.mask.row<float>(queries.begin + i);
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        if (!(mask[key * head.mask.column_stride] <= kHiding)) return false;
      }
    }
    return std::all_of(most, most + queries.size(), [](float score) { return score > kShown; });
  }

  void attend(const Head& head, Range queries, float* scratch,
              std::optional<RoundedHead>& rounded) const {
    const auto take = [&](int64_t rows) {
      return std::exchange(scratch, scratch + (rows * kQueryBlock));
    };
    const RunningSoftmax state{queries.size(), value_size_, take(1), take(1), take(value_size_)};
    float* turned_queries = take(key_size_);
    float* scores = take(kKeyBlock);
    float* turned_mask = take(kKeyBlock);
    const auto turn = [&](const Block& matrix, Range columns, float* to) {
      const Block from =
          block_at(matrix.row<float>(queries.begin) + (columns.begin * matrix.column_stride),
                   matrix.column_stride, matrix.row_stride);
      copy_(&from, block_at(to, kQueryBlock), columns.size(), queries.size());
    };
    // Lanes past the last query take part in the softmax, and must not hold slow denormals.
    const int64_t lanes = round_up(queries.size(), kPanelWidth);
    for (int64_t row = 0;
         lanes != queries.size() && row < value_size_ + key_size_ + (2 * kKeyBlock); ++row) {
      std::fill_n(state.values + (row * kQueryBlock) + lanes - kPanelWidth, kPanelWidth, 0.F);
    }
    turn(head.q, {0, key_size_}, turned_queries);
    functions_.scale(turned_queries, key_size_, queries.size(), op_.scale);
    if (rounded) rounded->set_queries(turned_queries, lanes);

    const bool has_mask = head.mask.data != nullptr;
    const bool mask_varies = has_mask && head.mask.row_stride != 0;
    const Product common{.columns = lanes,
                         .b_depth_stride = kQueryBlock,
                         .b_panel_stride = kPanelWidth,
                         .c_row_stride = kQueryBlock};
    int64_t index = -1;
    for_each_block({0, keys_}, kKeyBlock, [&](Range keys) {
      const bool is_first = ++index == 0;
      if (has_mask && !is_first && is_hidden(head, queries, keys, state.most)) return;
      Product p = common;
      p.rows = keys.size();
      p.depth = key_size_;
      p.a = head.k.row<float>(keys.begin);
      p.a_row_stride = head.k.row_stride;
      p.b = turned_queries;
      p.c = scores;
      KeyBlock block{.keys = keys.size(),
                     .scores = scores,
                     .ahead = {head.v.row<float>(keys.begin),
                               head.k.row<float>(keys.end < keys_ ? keys.end : 0)},
                     .ahead_stride = {head.v.row_stride, head.k.row_stride},
                     .ahead_size = rounded ? 0 : std::max(key_size_, value_size_)};
      if (mask_varies) {
        turn(head.mask, keys, turned_mask);
        p.finish = {.addend = turned_mask, .addend_stride = kQueryBlock};
      } else if (has_mask) {
        block.mask = head.mask.row<float>(0) + (keys.begin * head.mask.column_stride);
        block.mask_stride = head.mask.column_stride;
      }
      rounded ? rounded->score(p, keys) : multiply_(p);
      functions_.weigh(state, block, is_first);

      p = common;
      p.rows = value_size_;
      p.depth = keys.size();
      p.a = head.v.row<float>(keys.begin);
      p.a_row_stride = 1;
      p.a_depth_stride = keys.size() == 1 ? 1 : head.v.row_stride;
      p.b = scores;
      p.c = state.values;
      p.accumulates = !is_first;
      rounded ? rounded->add_values(p, index, keys, scores) : multiply_(p);
    });
    functions_.conclude(state, op_.zero_nan_rows);
    const Block turned = block_at(state.values, 1, kQueryBlock);
    copy_(&turned, block_at(head.y.row<float>(queries.begin), head.y.row_stride), queries.size(),
          value_size_);
  }

  Attention op_;
  ProductFunction multiply_ = product_function();
  BlockFunction copy_ = copy_function(sizeof(float));
  AttentionFunctions functions_ = attention_functions();
  RowFunctions rows_ = row_functions();
  RoundedHead::Functions rounding_;

  int64_t keys_ = 0;
  int64_t key_size_ = 0;
  int64_t value_size_ = 0;
  bool is_lone_ = false;
  int64_t blocks_ = 0;  // of one head's queries
  int64_t parts_ = 0;   // that they form, each an item of work
  bool rounds_ = false;
  Split split_;
};

}  // namespace

template <>
void lower(const Attention& op, Lowering& l) {
  Launch launch{.name = "Attention", .out = {l.output(0).transposed({0, 2, 1, 3})}};
  for (int64_t i = 0; i < 3; ++i) launch.in.push_back(l.dense_rows(l.input(i)));
  // A product walks down the values, so they must not all be in one place.
  if (launch.in[2].strides[2].bounds().contains(0) && launch.in[2].dim(2) != 1) {
    launch.in[2] = l.dense(launch.in[2]);
  }
  const Operand q = launch.in[0];
  const Operand v = launch.in[2];
  if (l.input_count() == 4) launch.in.push_back(l.input(3));
  launch.scratch = AttentionKernel::scratch_bytes(q.dim(3), v.dim(3), v.dim(2));
  launch.flops = 2 * q.dim(0) * q.dim(1) * q.dim(2) * v.dim(2) * (q.dim(3) + v.dim(3));
  Attention lowered = op;
  lowered.may_round = op.may_round && RoundedHead::suits(q.dim(3), v.dim(3));
  if (lowered.may_round) {
    launch.scratch =
        launch.scratch + RoundedHead::scratch_bytes(q.dim(3).value(), v.dim(3).value(), v.dim(2));
    describe_product(launch, Storage::Int16);
  }
  l.emit(AttentionKernel(lowered), std::move(launch));
}

}  // namespace ingot::cpu
