// Divides a matrix product among threads, and a thread's part into blocks that suit the caches.
#pragma once

#include <cstdint>

#include "cpu/epilogue.h"
#include "cpu/scaling.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/rows.h"

namespace ingot::cpu {

// The columns that one call of the product function takes: a multiple of every tile's.
inline constexpr int64_t kColumnBlock = 64;
inline constexpr int64_t kMostBlockRows = 256;

// Multiplications and additions of one core in a cycle, for cost models.
inline constexpr double kMacsPerCycle = 32;

// Tasks for `batches` products of one size.
class Grid {
 public:
  struct Piece {
    int64_t batch = 0;
    Range rows;
    Range columns;
  };

  Grid() = default;
  // `depth` counts the multiplications of one result, or what it costs as much as. Tasks are only
  // made smaller than the least sizes to give each thread one.
  Grid(int64_t batches, int64_t rows, int64_t columns, double depth, int threads,
       int64_t least_rows, int64_t least_columns = kColumnBlock);

  int64_t tasks() const { return batches_ * row_parts_ * column_parts_; }
  Piece operator[](int64_t task) const;

 private:
  int64_t batches_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  int64_t column_lanes_ = 1;  // of the threads that share rows
  int64_t row_lanes_ = 1;
  int64_t unit_ = kPanelWidth;  // of columns
};

// Of the weights. Bytes are panels whose words hold four each, as do those of the left operand.
enum class Storage : uint8_t { Plain, Panels, Balanced, Int16, Bytes, F16, BF16 };

template <class T>
Storage storage_of(const T& op) {
  if (op.scaling == Scaling::None) {
    return op.encoding == Encoding::Plain ? Storage::Plain : Storage::Panels;
  }
  return op.scaling == Scaling::Int16 ? Storage::Int16 : Storage::Balanced;
}
constexpr Scaling scaling_of(Storage storage) {
  if (storage == Storage::Balanced) return Scaling::Balanced;
  return storage == Storage::Int16 ? Scaling::Int16 : Scaling::None;
}
constexpr bool is_in_halves(Storage storage) {
  return storage == Storage::F16 || storage == Storage::BF16;
}
constexpr bool is_in_panels(Storage storage) {
  return storage == Storage::Panels || storage == Storage::Bytes || is_in_halves(storage);
}

// Names the launch and states its arithmetic. Its flops so far count one product a word.
void describe_product(Launch& launch, Storage storage);

// The right operand of a product. Strides count words, and scaled weights need none.
struct Weights {
  const float* data = nullptr;
  int64_t depth_stride = kPanelWidth;
  int64_t column_stride = 0;  // from one panel to the next, unless they are plain
};

// Runs products whose left operand the caller describes, with their epilogue.
class Multiplier {
 public:
  Multiplier(Storage storage, Epilogue epilogue);

  const Epilogue& epilogue() const { return epilogue_; }
  Storage storage() const { return storage_; }
  // What `run` needs at the start of the kernel's own scratch.
  static Dim scratch_bytes(Storage storage, const Dim& rows, const Dim& columns, const Dim& depth);

  // For `groups` products that share their rows' tasks. `most_rows` caps `block_rows`.
  void prepare(int64_t batches, int64_t rows, int64_t columns, int64_t depth, int64_t groups,
               int threads, int64_t most_rows = kMostBlockRows);
  const Grid& grid() const { return grid_; }
  // How many rows `run` can take at a time.
  int64_t block_rows() const { return block_rows_; }

  // `left` has the sizes along k and the fields of a. The results are those rows of the call's
  // output, and the weights' columns moved right by `shift`.
  void run(Product left, const Weights& weights, Range rows, Range columns, int64_t shift,
           const Call& call, const Task& task) const;

 private:
  void run_narrow(Product left, const float* panel, Range rows, Range columns, const Call& call,
                  const Task& task) const;
  void run_scaled(const Product& left, const float* weights, Range rows, Range columns,
                  const Call& call, const Task& task) const;
  // These set the product's b, for the block of the weights that starts at `first`.
  void widen_weights(const float* first, const Weights& weights, Product& p) const;
  void take_plain(const float* first, const Weights& weights, Product& p) const;

  Storage storage_;
  Epilogue epilogue_;
  ScalingFunctions scaling_;
  ProductFunction multiply_;
  HalfFunctions halves_;
  int64_t staging_place_;
  BlockFunction copy_ = copy_function(sizeof(float));
  ProductFunction multiply_narrow_ = row_functions().narrow_product;
  GatherFunction gather_ = gather_function();
  Grid grid_;
  int64_t block_rows_ = 0;
  bool is_narrow_ = false;  // a vector along the columns would be mostly empty
};

}  // namespace ingot::cpu
