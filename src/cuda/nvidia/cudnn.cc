// cuDNN's graph interface: every object is a descriptor with attributes, which is then finalised.
#include <cudnn_graph.h>

#include <algorithm>
#include <array>
#include <deque>

#include "cuda/nvidia/libraries.h"

namespace ingot::cuda {
namespace {

using Kind = OpGraph::Kind;
using Place = OpGraph::Tensor::Place;
using Name = cudnnBackendAttributeName_t;

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw RunError("cuDNN failed: {} {}", cudnnGetErrorString(status), detail.data());
}

template <class T>
constexpr cudnnBackendAttributeType_t type_of() {
  if constexpr (std::is_same_v<T, int64_t>) return CUDNN_TYPE_INT64;
  if constexpr (std::is_same_v<T, bool>) return CUDNN_TYPE_BOOLEAN;
  if constexpr (std::is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
  if constexpr (std::is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
  if constexpr (std::is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
  if constexpr (std::is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
  if constexpr (std::is_same_v<T, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
  if constexpr (std::is_same_v<T, cudnnReduceTensorOp_t>) return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
  if constexpr (std::is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
  if constexpr (std::is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
  return CUDNN_TYPE_BACKEND_DESCRIPTOR;
}

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    check(cudnnBackendCreateDescriptor(type, &made));
    owner_.reset(made);
  }

  cudnnBackendDescriptor_t get() const { return owner_.get(); }

  template <class T>
  Descriptor& set(Name name, T value) {
    return set(name, type_of<T>(), 1, static_cast<const void*>(&value));
  }
  template <class T>
  Descriptor& set(Name name, const std::vector<T>& values,
                  cudnnBackendAttributeType_t type = type_of<T>()) {
    return set(name, type, std::ssize(values), static_cast<const void*>(values.data()));
  }

  // Fills the first of `values`, and tells how many there were. Descriptors must exist already.
  template <class T>
  int64_t read(Name name, T* values, int64_t room) const {
    int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type_of<T>(), room, &count,
                                   static_cast<void*>(values)));
    return std::min(count, room);
  }

  // How many values there are to read. A heuristic that has none may tell that by failing.
  int64_t count(Name name, cudnnBackendAttributeType_t type) const {
    int64_t count = 0;
    const cudnnStatus_t status = cudnnBackendGetAttribute(get(), name, type, 0, &count, nullptr);
    return status == CUDNN_STATUS_SUCCESS ? count : 0;
  }

  // False if cuDNN does not support what it describes.
  bool finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

 private:
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, int64_t count, const void* values) {
    check(cudnnBackendSetAttribute(get(), name, type, count, values));
    return *this;
  }

  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> owner_;
};

cudnnPointwiseMode_t pointwise_mode(Kind kind) {
  switch (kind) {
    case Kind::Add: return CUDNN_POINTWISE_ADD;
    case Kind::Sub: return CUDNN_POINTWISE_SUB;
    case Kind::Mul: return CUDNN_POINTWISE_MUL;
    case Kind::Div: return CUDNN_POINTWISE_DIV;
    case Kind::Exp: return CUDNN_POINTWISE_EXP;
    default: return CUDNN_POINTWISE_RELU_FWD;
  }
}

struct Refused {};

class GraphPlan final : public Plan {
 public:
  GraphPlan(OpGraph graph, cudnnHandle_t handle) : graph_(std::move(graph)), handle_(handle) {}
  // Each before those that it refers to.
  ~GraphPlan() override {
    while (!parts_.empty()) parts_.pop_back();
  }

  bool choose(int64_t workspace) {
    for (const OpGraph::Tensor& tensor : graph_.tensors) add_tensor(tensor);
    std::vector<cudnnBackendDescriptor_t> operations;
    operations.reserve(graph_.operations.size());
    for (const OpGraph::Operation& operation : graph_.operations) {
      operations.push_back(add_operation(operation));
    }
    auto* whole = done(make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                           .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle_)
                           .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations));
    return search(whole, CUDNN_HEUR_MODE_A, workspace) ||
           search(whole, CUDNN_HEUR_MODE_FALLBACK, workspace);
  }

 private:
  Descriptor& make(cudnnBackendDescriptorType_t type) { return parts_.emplace_back(type); }

  static cudnnBackendDescriptor_t done(const Descriptor& descriptor) {
    if (!descriptor.finalize()) throw Refused();
    return descriptor.get();
  }

  void add_tensor(const OpGraph::Tensor& tensor) {
    tensors_.push_back(
        done(make(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                 .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, int64_t{std::ssize(tensors_) + 1})
                 .set(CUDNN_ATTR_TENSOR_DATA_TYPE,
                      tensor.dtype == DType::F16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT)
                 .set(CUDNN_ATTR_TENSOR_DIMENSIONS, tensor.dims)
                 .set(CUDNN_ATTR_TENSOR_STRIDES, tensor.strides)
                 .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, tensor.alignment)
                 .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, tensor.place == Place::Virtual)
                 .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, tensor.place == Place::Scale)));
  }

  cudnnBackendDescriptor_t add_operation(const OpGraph::Operation& operation) {
    auto* x = tensors_[operation.inputs[0]];
    auto* other = tensors_[operation.inputs.back()];
    auto* y = tensors_[operation.output];
    if (operation.kind == Kind::Conv) {
      auto* conv =
          done(make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                   .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                   .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
                   .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{std::ssize(graph_.pads)})
                   .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, graph_.pads)
                   .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, graph_.pads)
                   .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, graph_.dilations)
                   .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, graph_.strides));
      return done(make(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
                      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, conv)
                      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
                      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, other)
                      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
                      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F)
                      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F));
    }
    if (operation.kind == Kind::MatMul) {
      auto* product = done(
          make(CUDNN_BACKEND_MATMUL_DESCRIPTOR).set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT));
      return done(make(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, product)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, x)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, other)
                      .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, y));
    }
    if (operation.kind == Kind::Max || operation.kind == Kind::Sum) {
      auto* reduction = done(make(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                 .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
                                 .set(CUDNN_ATTR_REDUCTION_OPERATOR,
                                      operation.kind == Kind::Max ? CUDNN_REDUCE_TENSOR_MAX
                                                                  : CUDNN_REDUCE_TENSOR_ADD));
      return done(make(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                      .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, reduction)
                      .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
                      .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y));
    }
    auto* pointwise = done(make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                               .set(CUDNN_ATTR_POINTWISE_MODE, pointwise_mode(operation.kind))
                               .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT));
    Descriptor& result = make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                             .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise)
                             .set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
                             .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    if (operation.inputs.size() == 2) result.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other);
    return done(result);
  }

  // On float32, tensor cores mean TF32.
  bool is_exact_enough(const Descriptor& config) const {
    const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    cudnnBackendDescriptor_t filled = engine.get();
    config.read(CUDNN_ATTR_ENGINECFG_ENGINE, &filled, 1);
    std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
    const int64_t count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, notes.data(), notes.size());
    return std::none_of(notes.begin(), notes.begin() + count,
                        [&](cudnnBackendNumericalNote_t note) {
                          return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
                                 note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
                                 note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
                                 (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE &&
                                  graph_.tensors[0].dtype == DType::F32);
                        });
  }

  // Takes the first of the heuristic's engines that suits.
  bool search(cudnnBackendDescriptor_t whole, cudnnBackendHeurMode_t mode, int64_t workspace) {
    Descriptor& heuristic = make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, whole)
                                .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
    if (!heuristic.finalize()) return false;
    const int64_t offered =
        heuristic.count(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
    if (offered == 0) return false;
    std::vector<Descriptor> configs;
    std::vector<cudnnBackendDescriptor_t> filled(offered);
    for (auto& raw : filled) raw = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
    const int64_t count = heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, filled.data(), offered);
    for (Descriptor& config : std::span(configs).first(count)) {
      if (!is_exact_enough(config)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle_)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config.get());
      if (!plan.finalize()) continue;
      int64_t needed = 0;
      plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &needed, 1);
      if (needed > workspace) continue;
      parts_.push_back(std::move(config));
      parts_.push_back(std::move(plan));
      return true;
    }
    return false;
  }

  void run(std::span<void* const> pointers, std::span<std::byte> workspace,
           cudaStream_t stream) const override {
    alignas(kMostAlignment) float scale = graph_.scale;
    Ints ids;
    std::vector<void*> data;
    for (size_t i = 0; i < pointers.size(); ++i) {
      const Place place = graph_.tensors[i].place;
      if (place == Place::Virtual) continue;
      ids.push_back(static_cast<int64_t>(i) + 1);
      data.push_back(place == Place::Scale ? &scale : pointers[i]);
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, data, CUDNN_TYPE_VOID_PTR)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, std::vector<void*>{workspace.data()},
             CUDNN_TYPE_VOID_PTR);
    check(cudnnBackendFinalize(pack.get()));
    check(cudnnSetStream(handle_, stream));
    check(cudnnBackendExecute(handle_, parts_.back().get(), pack.get()));
  }

  OpGraph graph_;
  cudnnHandle_t handle_;
  std::deque<Descriptor> parts_;  // the last is the execution plan
  std::vector<cudnnBackendDescriptor_t> tensors_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(const OpGraph& graph, int64_t workspace, Handle& cudnn) {
  if (!cudnn) {
    cudnnHandle_t made = nullptr;
    check(cudnnCreate(&made));
    cudnn = {made, cudnnDestroy};
  }
  auto plan = std::make_unique<GraphPlan>(graph, static_cast<cudnnHandle_t>(cudnn.get()));
  try {
    return plan->choose(workspace) ? std::move(plan) : nullptr;
  } catch (const Refused&) {
    return nullptr;
  }
}

}  // namespace ingot::cuda
