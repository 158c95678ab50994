// cuDNN's graph interface, as an interpreter of the operations that it is told of.
#include <cudnn_graph.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <memory>

#include "arrays.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(performance-no-int-to-ptr)
struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using namespace standin;
using Name = cudnnBackendAttributeName_t;

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  bool is_final = false;
  std::map<int, Ints> numbers;
  std::map<int, std::vector<Descriptor>> parts;  // copies

  const Ints& list(Name name) const {
    require(numbers.contains(name), "a descriptor has all its required attributes");
    return numbers.at(name);
  }
  int64_t number(Name name) const { return list(name)[0]; }
  const Descriptor& part(Name name) const {
    require(parts.contains(name), "a descriptor has all its required parts");
    return parts.at(name)[0];
  }
};

Descriptor& object(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor*>(handle); }

// The heuristic offers them in this order, and only the last will do.
enum Engine : uint8_t { kNondeterministic, kGreedy, kTensorCores, kExact };
constexpr int64_t kWorkspace = 1 << 20;

cudnnBackendAttributeType_t documented_type(Name name) {
  switch (name) {
    case CUDNN_ATTR_TENSOR_UNIQUE_ID:
    case CUDNN_ATTR_TENSOR_DIMENSIONS:
    case CUDNN_ATTR_TENSOR_STRIDES:
    case CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT:
    case CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS:
    case CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS:
    case CUDNN_ATTR_CONVOLUTION_POST_PADDINGS:
    case CUDNN_ATTR_CONVOLUTION_DILATIONS:
    case CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES:
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
    case CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS: return CUDNN_TYPE_INT64;
    case CUDNN_ATTR_TENSOR_DATA_TYPE:
    case CUDNN_ATTR_CONVOLUTION_COMP_TYPE:
    case CUDNN_ATTR_MATMUL_COMP_TYPE:
    case CUDNN_ATTR_REDUCTION_COMP_TYPE:
    case CUDNN_ATTR_POINTWISE_MATH_PREC: return CUDNN_TYPE_DATA_TYPE;
    case CUDNN_ATTR_TENSOR_IS_VIRTUAL:
    case CUDNN_ATTR_TENSOR_IS_BY_VALUE: return CUDNN_TYPE_BOOLEAN;
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA:
    case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA: return CUDNN_TYPE_FLOAT;
    case CUDNN_ATTR_OPERATIONGRAPH_HANDLE:
    case CUDNN_ATTR_EXECUTION_PLAN_HANDLE: return CUDNN_TYPE_HANDLE;
    case CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS:
    case CUDNN_ATTR_VARIANT_PACK_WORKSPACE: return CUDNN_TYPE_VOID_PTR;
    case CUDNN_ATTR_CONVOLUTION_CONV_MODE: return CUDNN_TYPE_CONVOLUTION_MODE;
    case CUDNN_ATTR_POINTWISE_MODE: return CUDNN_TYPE_POINTWISE_MODE;
    case CUDNN_ATTR_REDUCTION_OPERATOR: return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
    case CUDNN_ATTR_ENGINEHEUR_MODE: return CUDNN_TYPE_HEUR_MODE;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE: return CUDNN_TYPE_NUMERICAL_NOTE;
    default: return CUDNN_TYPE_BACKEND_DESCRIPTOR;
  }
}

struct Array {
  Ints dims;
  Floats values;

  Ints strides() const {
    Ints result(dims.size());
    for (int64_t axis = std::ssize(dims) - 1, step = 1; axis >= 0; step *= dims[axis--]) {
      result[axis] = dims[axis] == 1 ? 0 : step;
    }
    return result;
  }
  // With that axis last, and with three between the first and it.
  Array moved(int64_t axis) const {
    Array result{dims, Floats(values.size())};
    Ints steps = strides();
    for (Ints* list : {&result.dims, &steps}) {
      std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
    }
    walk(result.dims, steps, [&](int64_t to, int64_t from) { result.values[to] = values[from]; });
    result.dims.insert(result.dims.begin() + 1, 5 - dims.size(), 1);
    return result;
  }
};

void convolve(const Descriptor& conv, const Array& image, const Array& filters, Array& y) {
  require(conv.number(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
              conv.number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) + 2 == std::ssize(y.dims),
          "a convolution correlates over the spatial axes");
  const auto in_three = [](Ints list, int64_t neutral) {
    list.insert(list.begin(), 3 - list.size(), neutral);
    return list;
  };
  const Ints before = in_three(conv.list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), 0);
  const Ints after = in_three(conv.list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS), 0);
  const Ints stride = in_three(conv.list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), 1);
  const Ints dilation = in_three(conv.list(CUDNN_ATTR_CONVOLUTION_DILATIONS), 1);
  const Ints out = in_three({y.dims.begin() + 2, y.dims.end()}, 1);
  const Array x = image.moved(1);
  const Array w = filters.moved(1);
  for (int i = 0; i < 3; ++i) {
    const int64_t room =
        x.dims[i + 1] + before[i] + after[i] - ((w.dims[i + 1] - 1) * dilation[i]) - 1;
    require(room >= 0 && out[i] == (room / stride[i]) + 1, "a convolution's result has its size");
  }
  const int64_t depth = w.dims[4];
  const int64_t group_filters = w.dims[0] / (x.dims[4] / depth);
  const int64_t pixels = product(out);
  const Ints kernel(w.dims.begin() + 1, w.dims.end() - 1);
  const int64_t taps = product(kernel);
  const auto place = [](int64_t number, const Ints& dims) {
    return std::array{number / dims[2] / dims[1], number / dims[2] % dims[1], number % dims[2]};
  };
  for (int64_t item = 0; item < y.dims[0] * pixels * taps; ++item) {
    const int64_t batch = item / taps / pixels;
    const int64_t pixel = item / taps % pixels;
    int64_t from = batch;
    for (int i = 0; i < 3 && from >= 0; ++i) {
      const int64_t at = (place(pixel, out)[i] * stride[i]) +
                         (place(item % taps, kernel)[i] * dilation[i]) - before[i];
      from = at >= 0 && at < x.dims[i + 1] ? (from * x.dims[i + 1]) + at : -1;
    }
    for (int64_t k = 0; from >= 0 && k < w.dims[0]; ++k) {
      y.values[(((batch * w.dims[0]) + k) * pixels) + pixel] +=
          dot(&x.values[(from * x.dims[4]) + (k / group_filters * depth)],
              &w.values[((k * taps) + (item % taps)) * depth], depth);
    }
  }
}

// [batch, heads, m, k] times [batch, fewer heads, k, n].
void multiply(const Array& a, const Array& b, Array& y) {
  require(a.dims[3] == b.dims[2] && y.dims == Ints{a.dims[0], a.dims[1], a.dims[2], b.dims[3]},
          "a product's matrices fit each other");
  const Floats columns = b.moved(2).values;
  const int64_t k = a.dims[3];
  const int64_t n = b.dims[3];
  const int64_t rows_each = a.dims[2] * a.dims[1] / b.dims[1];
  for (int64_t i = 0; i < std::ssize(y.values); ++i) {
    y.values[i] = dot(&a.values[i / n * k], &columns[((i / n / rows_each * n) + (i % n)) * k], k);
  }
}

float pointwise(int64_t mode, float a, float b) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD: return a + b;
    case CUDNN_POINTWISE_SUB: return a - b;
    case CUDNN_POINTWISE_MUL: return a * b;
    case CUDNN_POINTWISE_DIV: return a / b;
    case CUDNN_POINTWISE_EXP: return std::exp(a);
    default: require(mode == CUDNN_POINTWISE_RELU_FWD, "the mode is known"); return a > 0 ? a : 0;
  }
}

class Interpreter {
 public:
  // Scalars that are passed by value are read at once.
  Interpreter(const Descriptor& graph, const Descriptor& pack)
      : operations_(graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const Ints& ids = pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (size_t i = 0; i < ids.size(); ++i) {
      pointers_[ids[i]] =
          reinterpret_cast<void*>(pack.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i));
    }
    for (const Descriptor& operation : operations_) {
      if (!operation.parts.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)) continue;
      const Descriptor& b = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
      if (b.number(CUDNN_ATTR_TENSOR_IS_BY_VALUE) == 0) continue;
      arrays_[id(b)] = {b.list(CUDNN_ATTR_TENSOR_DIMENSIONS),
                        {*static_cast<float*>(pointers_.at(id(b)))}};
    }
  }

  void run() {
    for (const Descriptor& operation : operations_) run(operation);
  }

 private:
  static int64_t id(const Descriptor& tensor) { return tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID); }

  Strided in_memory(const Descriptor& tensor) const {
    void* data = pointers_.at(id(tensor));
    require(is_aligned(data, tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
            "a tensor has the alignment that it states");
    return {data, tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_HALF,
            tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.list(CUDNN_ATTR_TENSOR_STRIDES)};
  }

  const Array& read(const Descriptor& tensor) {
    if (!arrays_.contains(id(tensor))) {
      arrays_[id(tensor)] = {tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS), in_memory(tensor).read()};
    }
    return arrays_.at(id(tensor));
  }

  void make(const Descriptor& tensor, const std::function<void(Array&)>& fill) {
    const Ints& dims = tensor.list(CUDNN_ATTR_TENSOR_DIMENSIONS);
    Array& y = arrays_[id(tensor)] = {dims, Floats(product(dims))};
    fill(y);
    if (tensor.number(CUDNN_ATTR_TENSOR_IS_VIRTUAL) == 0) in_memory(tensor).write(y.values);
  }

  void run(const Descriptor& op) {
    if (op.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) {
      make(op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y), [&](Array& y) {
        convolve(op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC),
                 read(op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
                 read(op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)), y);
      });
    } else if (op.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      make(op.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC), [&](Array& y) {
        multiply(read(op.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC)),
                 read(op.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC)), y);
      });
    } else if (op.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
      const Array& x = read(op.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
      const bool is_max =
          op.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).number(CUDNN_ATTR_REDUCTION_OPERATOR) ==
          CUDNN_REDUCE_TENSOR_MAX;
      make(op.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC), [&](Array& y) {
        if (is_max) std::ranges::fill(y.values, -std::numeric_limits<float>::infinity());
        walk(x.dims, y.strides(), [&](int64_t from, int64_t to) {
          float& total = y.values[to];
          total = is_max ? std::max(total, x.values[from]) : total + x.values[from];
        });
      });
    } else {
      const Array& a = read(op.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
      const bool is_binary = op.parts.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
      const Array& b = is_binary ? read(op.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)) : a;
      const int64_t mode =
          op.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).number(CUDNN_ATTR_POINTWISE_MODE);
      make(op.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC), [&](Array& y) {
        require(a.dims == y.dims && b.dims.size() == y.dims.size(), "only B broadcasts");
        walk(y.dims, b.strides(), [&](int64_t i, int64_t other) {
          y.values[i] = pointwise(mode, a.values[i], b.values[other]);
        });
      });
    }
  }

  std::vector<Descriptor> operations_;
  std::map<int64_t, void*> pointers_;
  std::map<int64_t, Array> arrays_;
};

const Descriptor& engine_of(const Descriptor& plan) {
  return plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINECFG_ENGINE);
}

}  // namespace

extern "C" {

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "the stand-in refused"; }
void cudnnGetLastErrorString(char* message, size_t /*size*/) { *message = '\0'; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &object(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  Descriptor& self = object(descriptor);
  if (self.is_final || type != documented_type(name)) return CUDNN_STATUS_BAD_PARAM;
  const bool is_wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR;
  const size_t size = is_wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
  for (int64_t i = 0; i < count; ++i) {
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      self.parts[name].push_back(object(static_cast<const cudnnBackendDescriptor_t*>(values)[i]));
      if (!self.parts[name].back().is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    } else {
      std::memcpy(&self.numbers[name].emplace_back(), static_cast<const char*>(values) + (i * size),
                  size);
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Descriptor& self = object(descriptor);
  if (self.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
    const Ints& dims = self.list(CUDNN_ATTR_TENSOR_DIMENSIONS);
    const Ints& strides = self.list(CUDNN_ATTR_TENSOR_STRIDES);
    require(dims.size() == strides.size() && (dims.size() == 4 || dims.size() == 5) &&
                std::ranges::min(dims) > 0 && std::ranges::min(strides) > 0,
            "a tensor has 4 or 5 positive dims and strides");
  }
  if (self.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR &&
      refuses(self.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).size() > 1)) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  self.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* count, void* values) {
  const Descriptor& self = object(descriptor);
  if (!self.is_final || type != documented_type(name)) return CUDNN_STATUS_BAD_PARAM;
  auto* descriptors = static_cast<cudnnBackendDescriptor_t*>(values);
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    // The quick heuristic has nothing for a lone operation, so that the fallback is used too.
    const Descriptor& graph = self.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    if (self.number(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_A &&
        graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).size() == 1) {
      return CUDNN_STATUS_NOT_SUPPORTED;
    }
    *count = kExact + 1;
    if (room == 0) return CUDNN_STATUS_SUCCESS;
    for (*count = 0; *count <= kExact && *count < room; ++*count) {
      const Descriptor engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                              true,
                              {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {*count}}},
                              self.parts};
      object(descriptors[*count]) = {
          CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true, {}, {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}}};
    }
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    object(descriptors[0]) = self.part(name);
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    const int64_t engine = self.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    *count = engine == kNondeterministic || engine == kTensorCores ? 1 : 0;
    *static_cast<cudnnBackendNumericalNote_t*>(values) =
        engine == kTensorCores ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE
                               : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  } else {
    require(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, "the attribute is known");
    const bool is_greedy = engine_of(self).number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == kGreedy;
    *static_cast<int64_t*>(values) = is_greedy ? kWorkspace << 10 : kWorkspace;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  if (!object(plan).is_final || !object(pack).is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  const Descriptor& engine = engine_of(object(plan));
  const int64_t number = engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  require(number >= kTensorCores, "the engine is deterministic and fits its workspace");
  ++counter(number == kTensorCores ? "cudnn on tensor cores" : "cudnn exact");
  auto* workspace = reinterpret_cast<void*>(object(pack).number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  const Interpreter fresh(engine.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH), object(pack));
  enqueue(handle->stream, [=] {
    spoil(workspace, kWorkspace);
    Interpreter(fresh).run();
  });
  return CUDNN_STATUS_SUCCESS;
}
}
// NOLINTEND(performance-no-int-to-ptr)
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
