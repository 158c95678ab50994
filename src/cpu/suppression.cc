#include "cpu/items.h"
#include "graph/ops/search.h"

namespace ingot::cpu {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;
  float area;
};

struct Candidate {
  float score;
  int32_t index;

  bool operator<(const Candidate& other) const {
    return score < other.score || (score == other.score && index > other.index);
  }
};

Box read_box(const float* values, bool centred) {
  Box box{.area = 1};
  for (int i = 0; i < 2; ++i) {
    const float a = values[i];
    const float b = values[i + 2];
    box.low[i] = centred ? a - (b / 2) : std::min(a, b);
    box.high[i] = centred ? a + (b / 2) : std::max(a, b);
    box.area *= box.high[i] - box.low[i];
  }
  return box;
}

// The area of the intersection over that of the union.
float overlap(const Box& a, const Box& b) {
  float shared = 1;
  for (int i = 0; i < 2; ++i) {
    shared *= std::max(0.0F, std::min(a.high[i], b.high[i]) - std::max(a.low[i], b.low[i]));
  }
  return shared > 0 ? shared / (a.area + b.area - shared) : 0;
}

// An item is one class of one batch item. A heap sorts only as many candidates as get looked at.
void suppress(bool centred, const Call& call, Range items, std::byte* scratch) {
  const int64_t count = call.in[0].dim(1);
  const int64_t limit = call.out[0].dim(2);
  const float most_overlap = *call.in[2].as<float>();
  const float least_score = *call.in[3].as<float>();
  auto* heap = reinterpret_cast<Candidate*>(scratch);
  auto* kept = reinterpret_cast<Box*>(heap + count);
  for (int64_t item = items.begin; item < items.end; ++item) {
    const float* boxes = call.in[0].as<float>() + (item / call.in[1].dim(1) * count * 4);
    const float* scores = call.in[1].as<float>() + (item * count);
    int32_t* y = call.out[0].as<int32_t>() + (item * limit);
    Candidate* end = heap;
    for (int32_t i = 0; i < count; ++i) {
      if (scores[i] > least_score) *end++ = {scores[i], i};
    }
    std::make_heap(heap, end);
    int64_t found = 0;
    while (end != heap && found < limit) {
      std::pop_heap(heap, end--);
      const Box box = read_box(boxes + (int64_t{4} * end->index), centred);
      const auto hides = [&](const Box& better) { return overlap(box, better) > most_overlap; };
      if (std::any_of(kept, kept + found, hides)) continue;
      kept[found] = box;
      y[found++] = end->index;
    }
    std::fill(y + found, y + limit, -1);
  }
}

}  // namespace

template <>
void lower(const NonMaxSuppression& op, Lowering& l) {
  const Operand scores = l.dense_input(1);
  emit_items(l,
             {.name = "NonMaxSuppression",
              .in = {l.dense_input(0), scores, l.input(2), l.input(3)},
              .out = {l.output(0)},
              .scratch = scores.dim(2) * (sizeof(Candidate) + sizeof(Box))},
             scores.dim(0) * scores.dim(1), scores.dim(2) * 20,
             [centred = op.centred](const Call& call, Range items, std::byte* scratch) {
               suppress(centred, call, items, scratch);
             });
}

}  // namespace ingot::cpu
