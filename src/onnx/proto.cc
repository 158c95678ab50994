#include "onnx/proto.h"

#include <onnx/defs/attr_proto_util.h>
#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <climits>
#include <cstring>

#include "onnx/envelope.h"
#include "onnx/tensor_data.h"

namespace ingot::importer {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

template <class Proto>
Opsets opsets_of(const Proto& proto) {
  Opsets opsets;
  for (const auto& opset : proto.opset_import()) {
    opsets[domain_of(opset.domain())] = opset.version();
  }
  return opsets;
}

TypeDef type_of(const onnx::TypeProto& proto) {
  if (proto.has_sequence_type() || proto.has_optional_type()) {
    const bool is_sequence = proto.has_sequence_type();
    TypeDef type = type_of(is_sequence ? proto.sequence_type().elem_type()
                                       : proto.optional_type().elem_type());
    if (type.is_optional || (is_sequence && type.is_sequence)) type.dtype.reset();
    (is_sequence ? type.is_sequence : type.is_optional) = true;
    type.text = fmt::format("{}({})", is_sequence ? "seq" : "optional", type.text);
    return type;
  }
  if (proto.has_map_type()) return {"map"};
  if (proto.has_sparse_tensor_type()) return {"sparse_tensor"};
  const auto& tensor = proto.tensor_type();
  TypeDef type{fmt::format("tensor({})", onnx_type_name(tensor.elem_type())),
               dtype_numbered(tensor.elem_type())};
  if (!tensor.has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    const bool has_size = dim.has_dim_value() && dim.dim_value() >= 0;
    type.shape->push_back({has_size ? dim.dim_value() : -1, dim.dim_param()});
  }
  return type;
}

onnx::TypeProto proto_of(const TypeDef& type) {
  onnx::TypeProto proto;
  if (!type.dtype) return proto;
  auto* tensor = (type.is_sequence ? proto.mutable_sequence_type()->mutable_elem_type() : &proto)
                     ->mutable_tensor_type();
  tensor->set_elem_type(onnx_number(*type.dtype));
  if (!type.shape) return proto;
  auto* shape = tensor->mutable_shape();
  for (const DeclaredDim& dim : *type.shape) {
    auto* added = shape->add_dim();
    if (dim.size >= 0) added->set_dim_value(dim.size);
  }
  return proto;
}

// `width` bytes of each number.
template <class Numbers>
std::string low_bytes(const Numbers& numbers, size_t width) {
  width = std::min(width, sizeof(numbers[0]));
  std::string bytes(numbers.size() * width, 0);
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(&bytes[i * width], &numbers[i], width);
  return bytes;
}

std::string take_bytes(TensorProto& proto, DType dtype) {
  if (proto.has_raw_data()) return std::move(*proto.mutable_raw_data());
  const size_t width = size_of(dtype);
  switch (dtype) {
    case DType::F32: return low_bytes(proto.float_data(), width);
    case DType::F64: return low_bytes(proto.double_data(), width);
    case DType::I64: return low_bytes(proto.int64_data(), width);
    case DType::U32:
    case DType::U64: return low_bytes(proto.uint64_data(), width);
    default: return low_bytes(proto.int32_data(), width);
  }
}

// Takes the weights out of the messages that it reads, instead of copying them.
class Reader {
 public:
  explicit Reader(const std::string& model_path) : external_(model_path) {}

  GraphDef graph(onnx::GraphProto& proto) {
    GraphDef def;
    for (const auto& in : proto.input()) def.inputs.push_back({in.name(), type_of(in.type())});
    for (const auto& out : proto.output()) def.outputs.push_back({out.name(), type_of(out.type())});
    for (auto& stored : *proto.mutable_initializer()) {
      def.initializers[stored.name()] = tensor(stored);
    }
    for (auto& stored : *proto.mutable_sparse_initializer()) {
      def.initializers[stored.values().name()] = tensor(stored);
    }
    for (auto& stored : *proto.mutable_node()) def.nodes.push_back(node(stored));
    def.nodes = in_running_order(std::move(def.nodes));
    return def;
  }

  FunctionDef function(onnx::FunctionProto& proto) {
    FunctionDef def{.opsets = opsets_of(proto)};
    for (const std::string& name : proto.input()) def.body.inputs.push_back({name});
    for (const std::string& name : proto.output()) def.body.outputs.push_back({name});
    for (auto& stored : *proto.mutable_node()) def.body.nodes.push_back(node(stored));
    for (auto& stored : *proto.mutable_attribute_proto()) {
      def.defaults.push_back(attribute(stored, true));
    }
    return def;
  }

  // `raw_data` stands in for that of the message, and is copied.
  Tensor tensor(TensorProto& proto, std::optional<std::string_view> raw_data = {}) {
    const std::optional<DType> dtype = dtype_numbered(proto.data_type());
    if (!dtype) {
      unsupported_types.insert(onnx_type_name(proto.data_type()));
      return {};
    }
    const Ints dims(proto.dims().begin(), proto.dims().end());
    return with_context(fmt::format("tensor {:?}", proto.name()), [&] {
      if (proto.data_location() != TensorProto::EXTERNAL) {
        if (raw_data) return decode_tensor(*dtype, dims, *raw_data, nullptr);
        const auto bytes = std::make_shared<const std::string>(take_bytes(proto, *dtype));
        return decode_tensor(*dtype, dims, *bytes, bytes);
      }
      std::map<std::string, std::string> entries;
      for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
      external_locations.insert(entries["location"]);
      return external_.read(*dtype, dims, entries);
    });
  }

  std::set<std::string> unsupported_types;
  std::set<std::string> external_locations;

 private:
  Tensor tensor(onnx::SparseTensorProto& proto) {
    return densify(tensor(*proto.mutable_values()), tensor(*proto.mutable_indices()),
                   {proto.dims().begin(), proto.dims().end()});
  }

  AttributeDef attribute(AttributeProto& proto, bool keep_encoded) {
    AttributeDef def{proto.name(), proto.ref_attr_name()};
    if (!def.reference.empty()) return def;
    if (keep_encoded) def.encoded = proto.SerializeAsString();
    const auto list = [](const auto& items) { return std::vector(items.begin(), items.end()); };
    switch (proto.type()) {
      case AttributeProto::INT: def.value = proto.i(); break;
      case AttributeProto::FLOAT: def.value = proto.f(); break;
      case AttributeProto::STRING: def.value = proto.s(); break;
      case AttributeProto::TENSOR: def.value = tensor(*proto.mutable_t()); break;
      case AttributeProto::SPARSE_TENSOR: def.value = tensor(*proto.mutable_sparse_tensor()); break;
      case AttributeProto::TYPE_PROTO: def.value = type_of(proto.tp()); break;
      case AttributeProto::INTS: def.value = list(proto.ints()); break;
      case AttributeProto::FLOATS: def.value = list(proto.floats()); break;
      case AttributeProto::STRINGS: def.value = list(proto.strings()); break;
      case AttributeProto::GRAPH:
        def.value = std::make_shared<const GraphDef>(graph(*proto.mutable_g()));
        break;
      default: break;
    }
    return def;
  }

  NodeDef node(onnx::NodeProto& proto) {
    NodeDef def{proto.name(), domain_of(proto.domain()), proto.op_type(), proto.overload()};
    def.inputs.assign(proto.input().begin(), proto.input().end());
    def.outputs.assign(proto.output().begin(), proto.output().end());
    const std::string name = qualified_name(def.domain, def.op_type);
    const bool holds_weights =
        name == "Constant" || name == "If" || name == "Loop" || name == "Scan";
    for (auto& stored : *proto.mutable_attribute()) {
      def.attributes.push_back(attribute(stored, !holds_weights));
    }
    return def;
  }

  ExternalData external_;
};

SharedBytes bytes_of(const OnnxSource& source) {
  return !source.bytes.empty() || source.path.empty() ? SharedBytes{source.bytes}
                                                      : map_file(source.path);
}

Envelope envelope_of(const SharedBytes& file) {
  return Envelope({reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size()});
}

template <class Message>
Message parsed(const std::string& bytes) {
  Message message;
  if (bytes.size() > INT_MAX || !message.ParseFromString(bytes)) {
    // Protobuf goes 100 messages deep, and does not say why it stopped.
    throw InvalidModel("the ONNX model is damaged, or its subgraphs nest past the limit of 30");
  }
  return message;
}

ModelDef parse_model(const Envelope& envelope, Reader& reader) {
  if (const int64_t nodes = envelope.node_count(); nodes > kMaxNodes) {
    throw Unsupported("{} nodes are past the limit of {}", nodes, kMaxNodes);
  }
  auto proto = parsed<onnx::ModelProto>(envelope.model);
  auto graph = parsed<onnx::GraphProto>(envelope.graph);
  ModelDef model{.graph = reader.graph(graph), .opsets = opsets_of(proto)};
  for (const Envelope::Initializer& initializer : envelope.initializers) {
    auto tensor = parsed<TensorProto>(initializer.tensor);
    model.graph.initializers[tensor.name()] = reader.tensor(tensor, initializer.raw_data);
  }
  for (auto& function : *proto.mutable_functions()) {
    model.functions[qualified_name(domain_of(function.domain()), function.name(),
                                   function.overload())] = reader.function(function);
  }
  model.metadata = {proto.producer_name(), graph.name(),       graph.doc_string(),
                    proto.domain(),        proto.doc_string(), proto.model_version()};
  for (const auto& entry : proto.metadata_props()) {
    model.metadata.properties.push_back({entry.key(), entry.value()});
  }
  model.unsupported_types = reader.unsupported_types;
  return model;
}

bool has_body(const onnx::OpSchema* schema) {
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
}

const onnx::OpSchema* schema_of(const NodeDef& node, int64_t opset) {
  const auto version = static_cast<int>(std::clamp<int64_t>(opset, 0, INT_MAX));
  return onnx::OpSchemaRegistry::Schema(node.op_type, version, node.domain);
}

// For an attribute that came from no file. False if it is of a kind that no body takes.
bool encode(const AttributeDef& attribute, AttributeProto& proto) {
  const auto make = [&]<class T>(const T& value) {
    if constexpr (requires { onnx::MakeAttribute("", value); }) {
      proto = onnx::MakeAttribute(attribute.name, value);
    }
    return proto.has_type();
  };
  return std::visit(make, attribute.value);
}

bool build_body(const onnx::OpSchema& schema, const NodeDef& node, std::span<const TypeDef> inputs,
                onnx::FunctionProto& body) {
  onnx::NodeProto call;
  call.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
  call.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
  for (const AttributeDef& attribute : node.attributes) {
    AttributeProto& added = *call.add_attribute();
    if (!(attribute.encoded.empty() ? encode(attribute, added)
                                    : added.ParseFromString(attribute.encoded))) {
      return false;
    }
    added.set_name(attribute.name);
  }
  std::vector<onnx::TypeProto> types;
  std::ranges::transform(inputs, std::back_inserter(types), proto_of);
  try {
    schema.Verify(call);
    if (schema.HasFunction()) {
      body = *schema.GetFunction();
      return true;
    }
    return schema.BuildContextDependentFunction(
        onnx::FunctionBodyBuildContextImpl(call, types), body,
        schema.context_dependent_function_opset_versions().back());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw InvalidModel("{}", error.what());
  }
}

}  // namespace

ModelDef read_model(const OnnxSource& source) {
  Reader reader(source.path);
  const SharedBytes file = bytes_of(source);
  ModelDef model = parse_model(envelope_of(file), reader);
  model.path = source.path;
  return model;
}

int64_t newest_opset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

bool has_standard_body(const NodeDef& node, int64_t opset) {
  return has_body(schema_of(node, opset));
}

std::optional<FunctionDef> standard_body(const NodeDef& node, int64_t opset,
                                         std::span<const TypeDef> inputs,
                                         const std::string& model_path) {
  const onnx::OpSchema* schema = schema_of(node, opset);
  onnx::FunctionProto body;
  if (!has_body(schema) || !build_body(*schema, node, inputs, body)) return std::nullopt;
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.has_type()) *body.add_attribute_proto() = attribute.default_value;
  }
  return Reader(model_path).function(body);
}

std::vector<OperatorSupport> standard_operators() {
  using Level = OperatorSupport::Level;
  std::vector<OperatorSupport> all;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    all.push_back(
        {schema.domain(), schema.Name(), has_body(&schema) ? Level::FunctionBody : Level::Missing});
  }
  return all;
}

}  // namespace ingot::importer

namespace ingot {

std::vector<std::string> external_data_files(const OnnxSource& source) {
  importer::Reader reader(source.path);
  const SharedBytes file = importer::bytes_of(source);
  const importer::Envelope envelope = importer::envelope_of(file);
  // Every external tensor has an entry with this key.
  if (envelope.mentions("location")) importer::parse_model(envelope, reader);
  std::set<std::string> files;
  for (const std::string& location : reader.external_locations) {
    files.insert(importer::ExternalData(source.path).resolve(location));
  }
  return {files.begin(), files.end()};
}

}  // namespace ingot
