#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "core/device.h"
#include "graph/graph.h"

namespace ingot {

// A dim as the model's author wrote it: a size, a name or neither.
struct DeclaredDim {
  int64_t size = -1;
  std::string name;

  auto fields() { return std::tie(size, name); }
};

// An input or output tensor as its user knows it.
struct Port {
  // A sequence or an optional travels as several tensors, on neighbouring ports in this order.
  enum class Part : uint8_t {
    Tensor,    // NAME: a plain tensor
    Elements,  // NAME: all the tensors that it holds, flattened and joined
    Shapes,    // NAME:shapes, I64 [tensors, rank]; a tensor of lower rank ends its row with -1s
    Present,   // NAME:present, a Bool scalar that only an optional has
  };
  enum class Binding : uint8_t {
    Free,
    Default,  // a run that leaves the input out must pass `value`
    Fixed,    // compiled for `value` alone: another value is a failed assumption
    Weight,   // left out of the model: the caller binds it before a run
  };

  std::string name;
  Part part = Part::Tensor;
  DType dtype = DType::F32;
  std::string declared_type;  // such as "tensor(float)" or "seq(tensor(int64))"
  // False if the model declares no shape: an input of another rank is then a failed assumption.
  bool has_declared_shape = true;
  std::vector<DeclaredDim> declared_shape;
  Binding binding = Binding::Free;
  Tensor value;

  auto fields() {
    return std::tie(name, part, dtype, declared_type, has_declared_shape, declared_shape, binding,
                    value);
  }
};
constexpr Port::Part last_value(Port::Part /*tag*/) { return Port::Part::Present; }
constexpr Port::Binding last_value(Port::Binding /*tag*/) { return Port::Binding::Weight; }

struct Property {
  std::string key;
  std::string value;

  auto fields() { return std::tie(key, value); }
};

// What the model says about itself.
struct Metadata {
  std::string producer;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::vector<Property> properties;

  auto fields() {
    return std::tie(producer, graph_name, graph_description, domain, description, version,
                    properties);
  }
};

// An output that feeds an input on the next run.
struct StateLink {
  std::string input;
  std::string output;

  auto fields() { return std::tie(input, output); }
};

// A limit on the workspace, which runs meet by taking the batch in slices.
struct Budget {
  int64_t bytes = -1;  // negative for no limit
  int64_t batch = -1;  // the id of a symbol whose items are independent, if there is one

  auto fields() { return std::tie(bytes, batch); }
};

// Whether matrix products may trade some accuracy for speed.
enum class Precision : uint8_t { F32, Fast };
constexpr Precision last_value(Precision /*tag*/) { return Precision::Fast; }

// A whole model: what the importer makes, the compiler improves and a .ingot file stores.
struct Module {
  Graph graph;
  SymbolTable symbols;
  std::vector<Port> inputs;   // one for each of graph.inputs, whose dims are constants or symbols
  std::vector<Port> outputs;  // one for each of graph.outputs
  // Inputs with an initializer that were compiled as constants: feeding one is a failed assumption.
  std::vector<Port> frozen_inputs;
  // Input dims that the model names alike share a symbol: unequal sizes are a failed assumption.
  bool shares_dim_names = false;
  // Conditions on the inputs' sizes that compiling relied on: one that is 0 is a failed assumption.
  Shape size_conditions;
  Metadata metadata;
  std::vector<StateLink> states;
  Budget budget;
  Precision precision = Precision::F32;
  Device device = Device::Cpu;

  // Everything but the graph and the symbols.
  auto fields() {
    return std::tie(inputs, outputs, frozen_inputs, shares_dim_names, size_conditions, metadata,
                    states, budget, precision, device);
  }
};

}  // namespace ingot
