#include <algorithm>

#include "cpu/blocking.h"
#include "cpu/items.h"
#include "cpu/lower.h"
#include "cpu/products.h"

namespace ingot::cpu {
namespace {

// Of a matrix among the leading axes of a tensor.
int64_t batch_offset(const TensorRef& tensor, int64_t batch) {
  return offset_of(batch, tensor, 0, tensor.rank() - 2);
}

class ProductKernel {
 public:
  ProductKernel(Storage storage, Epilogue epilogue) : multiplier_(storage, std::move(epilogue)) {}

  int64_t prepare(const Call& call) {
    const TensorRef& a = call.in[0];
    multiplier_.prepare(a.size(0, a.rank() - 2), a.dim(-2), call.out[0].dim(1), a.dim(-1), 1,
                        call.threads);
    return multiplier_.grid().tasks();
  }

  void run(const Call& call, Task task) const {
    multiply(call, multiplier_.grid()[task.index], task);
  }
  void run_rows(const Call& call, Range rows, Task task) const {
    multiply(call, {0, rows, {0, call.out[0].dim(1)}}, task);
  }

 private:
  void multiply(const Call& call, const Grid::Piece& piece, const Task& task) const {
    const TensorRef& a = call.in[0];
    const TensorRef& b = call.in[1];
    Weights weights{b.as<float>()};
    if (is_in_panels(multiplier_.storage())) {
      const int64_t share = is_in_halves(multiplier_.storage()) ? 2 : 1;  // of a word
      weights = {weights.data + (piece.batch * b.stride(0)), kPanelWidth / share,
                 b.stride(1) / share};
    }
    if (multiplier_.storage() == Storage::Plain) {
      weights = {weights.data + batch_offset(b, piece.batch), b.stride(-2), b.stride(-1)};
    }
    const float* left = a.as<float>() + batch_offset(a, piece.batch);
    const int64_t top = piece.batch * a.dim(-2);
    for_each_block(piece.rows, multiplier_.block_rows(), [&](Range rows) {
      multiplier_.run({.depth = a.dim(-1),
                       .a = left + (rows.begin * a.stride(-2)),
                       .a_row_stride = a.stride(-2)},
                      weights, {top + rows.begin, top + rows.end}, piece.columns, 0, call, task);
    });
  }

  Multiplier multiplier_;
};

// For doubles and integers, which models seldom multiply. Integers are unsigned, so that they wrap.
template <class T>
struct PlainProductKernel {
  int64_t prepare(const Call& call) {
    const int64_t columns = call.out[0].dim(1);
    split = Split(call.out[0].dim(0), 0.5 * call.in[0].dim(-1) * columns, call.threads);
    return split.tasks();
  }

  void run(const Call& call, Task task) const {
    const TensorRef& a = call.in[0];
    const TensorRef& b = call.in[1];
    const int64_t columns = call.out[0].dim(1);
    for (int64_t row = split[task.index].begin; row < split[task.index].end; ++row) {
      const int64_t batch = row / a.dim(-2);
      const T* left = a.as<T>() + batch_offset(a, batch) + (row % a.dim(-2) * a.stride(-2));
      const T* right = b.as<T>() + batch_offset(b, batch);
      T* __restrict sums = call.out[0].as<T>() + (row * call.out[0].stride(0));
      std::fill_n(sums, columns, 0);
      for (int64_t k = 0; k < a.dim(-1); ++k, right += b.stride(-2)) {
        for (int64_t n = 0; n < columns; ++n) sums[n] += left[k] * right[n];
      }
    }
  }

  Split split;
};

Operand with_batch(const Operand& matrices, const Shape& result) {
  if (matrices.rank() == 2) return matrices;
  Shape shape(result.begin(), result.end() - 2);
  shape.insert(shape.end(), matrices.shape.end() - 2, matrices.shape.end());
  return matrices.expanded(shape);
}

}  // namespace

void lower_product(const char* name, const Operand& a, const Operand& b, Storage storage,
                   const Program& epilogue, Lowering& l, int64_t first_operand) {
  Launch launch{
      .name = name,
      .in = {a, b},
      .scratch = Multiplier::scratch_bytes(storage, a.dim(-2), l.output_type(0).dim(-1), a.dim(-1)),
      .flops = 2 * element_count(l.output_type(0).shape) * a.dim(-1)};
  describe_product(launch, storage);
  if (a.rank() == 2) launch.rowwise = {.has_weights = true};
  const Epilogue fused(epilogue, first_operand, l, launch, sums_of(storage));
  fused.emit(ProductKernel(storage, fused), std::move(launch), l);
}

Operand as_words(Lowering& l, Operand bytes) {
  if (!bytes.is_dense() || floor_div(bytes.offset, kBytesPerWord) * kBytesPerWord != bytes.offset) {
    const Operand copy = l.temporary({bytes.dtype, bytes.shape});
    l.copy(std::exchange(bytes, copy), copy);
  }
  Shape shape = bytes.shape;
  shape.back() = floor_div(shape.back(), kBytesPerWord);
  return {bytes.buffer, DType::I32, shape, dense_strides(shape),
          floor_div(bytes.offset, kBytesPerWord)};
}

template <>
void lower(const IntegerMatMul& op, Lowering& l) {
  Operand a = as_words(l, l.input(0));
  const Operand b = as_words(l, l.input(1));
  if (b.dim(0) == 1) a = l.reshaped(a, {a.dim(0) * a.dim(1), a.dim(2)});
  lower_product("MatMul", a, b, Storage::Bytes, op.epilogue, l);
}

template <>
void lower(const MatMul& op, Lowering& l) {
  const Shape& result = l.output_type(0).shape;
  const bool is_packed = op.encoding != Encoding::Plain;
  const bool is_float = l.input(0).dtype == DType::F32;
  Operand a = with_batch(l.dense_rows(l.input(0)), result);
  Operand b = l.input(1);
  if (is_packed) {
    b = l.dense(b);
  } else {
    b = with_batch(is_float ? b : l.dense_rows(b), result);
  }
  if (is_packed || b.rank() == 2) {
    a = l.reshaped(a, {size_between(a.shape, 0, a.rank() - 1), a.dim(-1)});
  }
  if (is_float) {
    const Storage storage = b.dtype == DType::F32   ? storage_of(op)
                            : b.dtype == DType::F16 ? Storage::F16
                                                    : Storage::BF16;
    lower_product("MatMul", a, b, storage, op.epilogue, l);
    return;
  }
  Launch launch{.name = "MatMul", .in = {a, b}, .out = {*l.output_rows(0).as_rows()}};
  if (a.dtype == DType::F64) {
    l.emit(PlainProductKernel<double>(), std::move(launch));
  } else if (size_of(a.dtype) == 4) {
    l.emit(PlainProductKernel<uint32_t>(), std::move(launch));
  } else {
    l.emit(PlainProductKernel<uint64_t>(), std::move(launch));
  }
}

}  // namespace ingot::cpu
