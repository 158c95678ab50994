#include <algorithm>
#include <bit>
#include <filesystem>
#include <map>
#include <optional>
#include <unordered_map>

#include "format/file.h"
#include "format/layout.h"
#include "format/side_file.h"
#include "header_generated.h"

namespace ingot::format {
namespace {

template <class T>
using Offset = flatbuffers::Offset<T>;
using Bytes = std::span<const std::byte>;

class Writer {
 public:
  explicit Writer(SideFile* side_file) : side_file_(side_file) {}

  // The header. `side_path` is stored as it is.
  Bytes finish(const Module& module, const std::string& side_path) {
    std::vector<Offset<stored::Symbol>> symbols;
    for (size_t id = 0; id < module.symbols.size(); ++id) {
      const Symbol& symbol = *module.symbols[id].as_symbol();
      symbols.push_back(stored::CreateSymbolDirect(out_, symbol.name.c_str(), symbol.range.lo,
                                                   symbol.range.hi, symbol.typical));
    }
    add_graph(module.graph);
    const std::vector<stored::Field> fields = flatten(to_attribute(module));
    out_.Finish(stored::CreateHeaderDirect(out_, &symbols, &dims_, &texts_, &blobs_, &tensors_,
                                           &graphs_, &fields,
                                           side_file_ != nullptr ? side_path.c_str() : nullptr));
    return std::as_bytes(std::span(out_.GetBufferPointer(), out_.GetSize()));
  }

  // The blobs that follow the header, in order.
  const std::vector<Bytes>& own_data() const { return own_data_; }

 private:
  int64_t add_dim(stored::DimKind kind, int64_t a, int64_t b = 0) {
    dims_.emplace_back(kind, a, b);
    return std::ssize(dims_) - 1;
  }

  int64_t add_atom(const Dim::Atom& atom) {
    if (const auto found = atom_indices_.find(&atom); found != atom_indices_.end()) {
      return found->second;
    }
    using Kind = Dim::Atom::Kind;
    stored::DimKind kind = stored::DimKind::Symbol;
    switch (atom.kind) {
      case Kind::Symbol: return atom_indices_[&atom] = add_dim(kind, atom.symbol.id);
      case Kind::FloorDiv: kind = stored::DimKind::FloorDiv; break;
      case Kind::Min: kind = stored::DimKind::Min; break;
      case Kind::Max: kind = stored::DimKind::Max; break;
      case Kind::Broadcast: kind = stored::DimKind::Broadcast; break;
    }
    int64_t result = add_dim(atom.args[0]);
    for (const Dim& arg : std::span(atom.args).subspan(1)) {
      result = add_dim(kind, result, add_dim(arg));
    }
    return atom_indices_[&atom] = result;
  }

  int64_t add_dim(const Dim& dim) {
    if (const auto found = dim_indices_.find(dim); found != dim_indices_.end()) {
      return found->second;
    }
    int64_t sum = dim.is_constant() ? add_dim(stored::DimKind::Constant, dim.value())
                                    : add_dim(dim.constant_term());
    for (const Dim::Term& term : dim.terms()) {
      int64_t product = add_dim(term.coefficient);
      for (const auto& factor : term.factors) {
        product = add_dim(stored::DimKind::Product, product, add_atom(*factor));
      }
      sum = add_dim(stored::DimKind::Sum, sum, product);
    }
    return dim_indices_[dim] = sum;
  }

  uint32_t add_blob(Bytes data) {
    const uint64_t sum = checksum(data);
    for (auto [found, last] = by_checksum_.equal_range(sum); found != last; ++found) {
      if (std::ranges::equal(found->second.first, data)) return found->second.second;
    }
    const int64_t size = std::ssize(data);
    if (side_file_ != nullptr && size > kSmallBlob) {
      blobs_.emplace_back(side_file_->add(data, sum), size, sum, true);
    } else {
      blobs_.emplace_back(own_bytes_, size, sum, false);
      own_data_.push_back(data);
      own_bytes_ += padded(size);
    }
    return by_checksum_.emplace(sum, std::pair(data, blobs_.size() - 1))->second.second;
  }

  int64_t add_tensor(const Tensor& tensor) {
    const uint32_t blob = add_blob({tensor.data(), static_cast<size_t>(tensor.nbytes())});
    tensors_.push_back(stored::CreateTensorDirect(out_, static_cast<uint8_t>(tensor.dtype()),
                                                  &tensor.dims(), blob));
    return std::ssize(tensors_) - 1;
  }

  void flatten(const Attribute& attribute, std::vector<stored::Field>& fields) {
    using Kind = stored::FieldKind;
    const auto add = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, int64_t>) {
        fields.emplace_back(Kind::Integer, value);
      } else if constexpr (std::is_same_v<T, double>) {
        fields.emplace_back(Kind::Real, std::bit_cast<int64_t>(value));
      } else if constexpr (std::is_same_v<T, Dim>) {
        fields.emplace_back(Kind::Dim, add_dim(value));
      } else if constexpr (std::is_same_v<T, std::string>) {
        fields.emplace_back(Kind::Text, texts_.size());
        texts_.push_back(out_.CreateSharedString(value));
      } else if constexpr (std::is_same_v<T, Tensor>) {
        fields.emplace_back(Kind::Tensor, add_tensor(value));
      } else if constexpr (std::is_same_v<T, GraphPtr>) {
        fields.emplace_back(Kind::Graph, add_graph(*value));
      } else {
        fields.emplace_back(Kind::List, value.size());
        for (const Attribute& item : value) flatten(item, fields);
      }
    };
    std::visit(add, attribute.value);
  }

  std::vector<stored::Field> flatten(const Attribute& attribute) {
    std::vector<stored::Field> fields;
    flatten(attribute, fields);
    return fields;
  }

  int64_t add_graph(const Graph& graph) {
    std::vector<uint32_t> numbers(graph.values.size());
    uint32_t count = 0;
    const auto numbered = [&](const Values& values) {
      std::vector<uint32_t> result;
      for (const ValueId value : values) result.push_back(numbers[index_of(value)]);
      return result;
    };
    Types types;
    for (const ValueId input : graph.inputs) {
      numbers[index_of(input)] = count++;
      types.push_back(graph.type(input));
    }
    std::vector<Offset<stored::Node>> nodes;
    for (const Node& node : graph.nodes) {
      const std::vector<stored::Field> fields = flatten(node.op.attributes());
      const auto name = out_.CreateSharedString(node.op.name().data(), node.op.name().size());
      const auto stored_fields = out_.CreateVectorOfStructs(fields);
      const auto inputs = out_.CreateVector(numbered(node.inputs));
      const auto source = out_.CreateSharedString(node.source);
      const auto absorbed = node.absorbed.empty() ? 0 : out_.CreateVectorOfStrings(node.absorbed);
      nodes.push_back(stored::CreateNode(out_, name, stored_fields, inputs, source, absorbed));
      for (const ValueId output : node.outputs) numbers[index_of(output)] = count++;
    }
    const std::vector<stored::Field> input_types = flatten(to_attribute(types));
    const std::vector<uint32_t> outputs = numbered(graph.outputs);
    graphs_.push_back(stored::CreateGraphDirect(out_, &input_types, &nodes, &outputs));
    return std::ssize(graphs_) - 1;
  }

  SideFile* side_file_;
  flatbuffers::FlatBufferBuilder out_;
  std::vector<stored::Dim> dims_;
  std::vector<Offset<flatbuffers::String>> texts_;
  std::vector<stored::Blob> blobs_;
  std::vector<Offset<stored::Tensor>> tensors_;
  std::vector<Offset<stored::Graph>> graphs_;

  std::unordered_map<Dim, int64_t, DimHash> dim_indices_;
  std::unordered_map<const Dim::Atom*, int64_t> atom_indices_;
  std::multimap<uint64_t, std::pair<Bytes, uint32_t>> by_checksum_;
  std::vector<Bytes> own_data_;
  int64_t own_bytes_ = 0;
};

std::string relative_to(const std::string& model, const std::string& side_file) {
  const auto resolved = [](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  };
  if (resolved(model) == resolved(side_file)) {
    throw InvalidArgument("{} cannot be both the model and its side file", model);
  }
  const std::filesystem::path folder = std::filesystem::absolute(model).parent_path();
  return resolved(side_file).lexically_relative(resolved(folder));
}

}  // namespace
}  // namespace ingot::format

namespace ingot {

void save_module(const Module& module, const std::string& path, const SaveOptions& options) {
  using namespace format;
  PendingFile pending(path);
  std::optional<SideFile> side_file;
  std::string side_path;
  if (!options.side_file.empty()) {
    side_path = relative_to(path, options.side_file);
    side_file.emplace(options.side_file);
  }
  Writer writer(side_file ? &*side_file : nullptr);
  const Bytes header = writer.finish(module, side_path);

  int64_t end = sizeof(Preamble);
  const auto append = [&](Bytes data) {
    pending.file().write(end, data);
    pending.file().write(end + std::ssize(data), padding_after(data));
    end += padded(std::ssize(data));
  };
  append(header);
  for (const Bytes data : writer.own_data()) append(data);
  pending.file().write(0, bytes_of(Preamble{.file_bytes = static_cast<uint64_t>(end),
                                            .header_bytes = header.size(),
                                            .header_checksum = checksum(header)}));
  if (options.durable && side_file) side_file->sync();
  if (options.durable) pending.file().sync();
  pending.commit();
}

}  // namespace ingot
