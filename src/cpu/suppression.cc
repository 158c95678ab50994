#include <utility>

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

// The boxes that have been kept. Each coordinate has its own array, for the sake of vectors.
class Kept {
 public:
  Kept(float* memory, int64_t capacity) : values_(memory), capacity_(capacity) {}

  int64_t size() const { return size_; }

  void add(const Box& box) {
    float* to = values_ + size_++;
    for (const float value : {box.low[0], box.high[0], box.low[1], box.high[1], box.area}) {
      *std::exchange(to, to + capacity_) = value;
    }
  }

  // Whether for any of them, the area of the intersection over that of the union passes `most`.
  bool hides(const Box& box, float most) const {
    constexpr int64_t kBlock = 32;
    if (most < 0) return size_ != 0;
    int hiding = 0;
    for (int64_t first = 0; first < size_ && hiding == 0; first += kBlock) {
      const int64_t end = std::min(first + kBlock, size_);
      for (int64_t i = first; i < end; ++i) {
        const auto at = [&](int field) { return values_[(field * capacity_) + i]; };
        const auto side = [&](int axis) {
          return std::min(box.high[axis], at((2 * axis) + 1)) -
                 std::max(box.low[axis], at(2 * axis));
        };
        const float shared = side(0) * side(1);
        const float share = shared / (box.area + at(4) - shared);
        hiding |= int{side(0) > 0} & int{side(1) > 0} & int{share > most};
      }
    }
    return hiding != 0;
  }

 private:
  float* values_;
  int64_t capacity_;
  int64_t size_ = 0;
};

// An item is one class of one batch item. A heap sorts only as many candidates as get looked at.
void suppress(bool centred, const Call& call, Range items, std::byte* scratch) {
  const int64_t count = call.in[0].dim(1);
  const int64_t limit = call.out[0].dim(2);
  const float most_overlap = *call.in[2].as<float>();
  const float least_score = *call.in[3].as<float>();
  auto* heap = reinterpret_cast<Candidate*>(scratch);
  for (int64_t item = items.begin; item < items.end; ++item) {
    const float* boxes = call.in[0].as<float>() + (item / call.in[1].dim(1) * count * 4);
    const float* scores = call.in[1].as<float>() + (item * count);
    int32_t* y = call.out[0].as<int32_t>() + (item * limit);
    Candidate* end = heap;
    for (int32_t i = 0; i < count; ++i) {
      if (scores[i] > least_score) *end++ = {scores[i], i};
    }
    std::make_heap(heap, end);
    Kept kept(reinterpret_cast<float*>(heap + count), count);
    while (end != heap && kept.size() < limit) {
      std::pop_heap(heap, end--);
      const Box box = read_box(boxes + (int64_t{4} * end->index), centred);
      if (kept.hides(box, most_overlap)) continue;
      y[kept.size()] = end->index;
      kept.add(box);
    }
    std::fill(y + kept.size(), y + limit, -1);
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
