#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>

#include "format/file.h"
#include "format/layout.h"
#include "graph/builder.h"
#include "header_generated.h"

namespace ingot::format {
namespace {

using Bytes = std::span<const std::byte>;
using Fields = flatbuffers::Vector<const stored::Field*>;

constexpr int kMaxFieldDepth = 16;
constexpr int kMaxGraphDepth = 128;

void require(bool holds, std::string_view problem) {
  if (!holds) throw InvalidModel("{}", problem);
}

template <class Items>
decltype(auto) item(Items& items, uint64_t index) {
  require(index < items.size(), "an index is out of range");
  return items[index];
}

// The `size` bytes at `offset`, which padding must follow.
Bytes padded_part(Bytes whole, int64_t offset, int64_t size) {
  require(offset >= 0 && offset % kAlignment == 0 && size >= 0 && size <= kMaxBlob &&
              padded(size) <= std::ssize(whole) - offset,
          "it refers to data past the end");
  return whole.subspan(offset, size);
}

// Trusts nothing: the graph is built again, so every type rule runs on what the file says.
class Reader {
 public:
  Reader(const stored::Header& header, const SharedBytes& data, const std::string& path,
         WeightCheck& weights)
      : header_(&header) {
    for (const stored::Symbol* symbol : *header.symbols()) {
      module_.symbols.add(symbol->name()->str(), {symbol->lo(), symbol->hi()}, symbol->typical());
    }
    for (const stored::Dim* dim : *header.dims()) dims_.push_back(read(*dim));
    const SharedBytes side = map_side_file(path);
    for (const stored::Blob* blob : *header.blobs()) {
      const SharedBytes& home = blob->in_side_file() ? side : data;
      const SharedBytes& part =
          blobs_.emplace_back(padded_part(home.bytes, blob->offset(), blob->size()), home.owner);
      if (blob->size() > kSmallBlob) {
        weights.add(part, blob->checksum());
      } else {
        require(is_intact(part.bytes, blob->checksum()), "a weight does not match its checksum");
      }
    }
  }

  Module finish() {
    for (const stored::Graph* graph : *header_->graphs()) {
      depth_ = 0;
      auto built = std::make_shared<Graph>(read(*graph));
      graphs_.push_back({std::move(built), depth_});
    }
    module_.graph = std::move(*take_graph(graphs_.size() - 1));
    from_attribute(read(*header_->module_()), module_);
    return std::move(module_);
  }

 private:
  struct Subgraph {
    std::shared_ptr<Graph> graph;
    int depth;
  };

  SharedBytes map_side_file(const std::string& path) const {
    if (header_->side_file() == nullptr) return {};
    const std::string name = header_->side_file()->str();
    if (path.empty()) throw IoError("the model needs the side file {}: load it from a path", name);
    return map_file(std::filesystem::canonical(path).parent_path() / name);
  }

  // Each graph has one user, so a small file cannot stand for a vast tree of them.
  std::shared_ptr<Graph> take_graph(uint64_t index) {
    Subgraph& taken = item(graphs_, index);
    depth_ = std::max(depth_, taken.depth + 1);
    require(taken.graph != nullptr && taken.depth < kMaxGraphDepth, "subgraphs nest wrongly");
    return std::move(taken.graph);
  }

  Dim read(const stored::Dim& dim) {
    using Kind = stored::DimKind;
    if (dim.kind() == Kind::Constant) return dim.a();
    if (dim.kind() == Kind::Symbol) return item(module_.symbols, dim.a());
    const Dim& a = item(dims_, dim.a());
    const Dim& b = item(dims_, dim.b());
    switch (dim.kind()) {
      case Kind::Sum: return a + b;
      case Kind::Product: return a * b;
      case Kind::FloorDiv: return floor_div(a, b);
      case Kind::Min: return min(a, b);
      case Kind::Max: return max(a, b);
      case Kind::Broadcast: return broadcast(a, b);
      default: throw InvalidModel("a dim is of an unknown kind");
    }
  }

  Tensor read(const stored::Tensor& stored) {
    DType dtype{};
    from_attribute({int64_t{stored.dtype()}}, dtype);
    Ints dims(stored.dims()->begin(), stored.dims()->end());
    const SharedBytes& blob = item(blobs_, stored.blob());
    require(checked_mul(checked_product(dims), size_of(dtype)) == std::ssize(blob.bytes),
            "a tensor does not fit its data");
    return {dtype, std::move(dims), blob.bytes.data(), blob.owner};
  }

  Attribute read(const Fields& fields, size_t& next, int depth) {
    using Kind = stored::FieldKind;
    const stored::Field& field = *item(fields, next++);
    const int64_t value = field.value();
    switch (field.kind()) {
      case Kind::Integer: return {value};
      case Kind::Real: return {std::bit_cast<double>(value)};
      case Kind::Dim: return {item(dims_, value)};
      case Kind::Text: return {item(*header_->texts(), value)->str()};
      case Kind::Tensor: return {read(*item(*header_->tensors(), value))};
      case Kind::Graph: return {take_graph(value)};
      case Kind::List: break;
      default: throw InvalidModel("a field is of an unknown kind");
    }
    require(depth < kMaxFieldDepth && value >= 0 && value <= fields.size(), "a list is malformed");
    Attribute::List list;
    list.reserve(value);
    for (int64_t i = 0; i < value; ++i) list.push_back(read(fields, next, depth + 1));
    return {std::move(list)};
  }

  Attribute read(const Fields& fields) {
    size_t next = 0;
    return read(fields, next, 0);
  }

  Graph read(const stored::Graph& stored) {
    Graph graph;
    Builder builder(graph);
    const auto values = [&](const flatbuffers::Vector<uint32_t>& numbers) {
      Values result;
      result.reserve(numbers.size());
      for (const uint32_t number : numbers) {
        require(number < graph.values.size(), "a value is used before it is made");
        result.push_back(static_cast<ValueId>(number));
      }
      return result;
    };
    Types types;
    from_attribute(read(*stored.input_types()), types);
    for (TensorType& type : types) builder.input(std::move(type));
    for (const stored::Node* node : *stored.nodes()) {
      builder.set_source(node->source()->str());
      with_context(node->source()->string_view(), [&] {
        builder.add_node(make_op(node->primitive()->string_view(), read(*node->fields())),
                         values(*node->inputs()));
      });
      if (node->absorbed() == nullptr) continue;
      for (const auto* name : *node->absorbed()) graph.nodes.back().absorbed.push_back(name->str());
    }
    graph.outputs = values(*stored.outputs());
    return graph;
  }

  const stored::Header* header_;
  Module module_;
  std::vector<Dim> dims_;
  std::vector<SharedBytes> blobs_;
  std::vector<Subgraph> graphs_;
  int depth_ = 0;  // of the graph that is being read
};

SharedBytes aligned(SharedBytes file) {
  if (reinterpret_cast<uintptr_t>(file.bytes.data()) % kAlignment == 0) return file;
  auto copy = std::make_shared<AlignedBuffer>(std::ssize(file.bytes));
  std::ranges::copy(file.bytes, copy->data());
  return {{copy->data(), file.bytes.size()}, copy};
}

Module read(const Preamble& preamble, const SharedBytes& file, const std::string& path,
            WeightCheck& weights) {
  if (preamble.file_bytes != file.bytes.size()) {
    throw InvalidModel("it has {} bytes instead of {}", file.bytes.size(), preamble.file_bytes);
  }
  const Bytes header = padded_part(file.bytes, sizeof(Preamble), preamble.header_bytes);
  require(preamble.version == kVersion && preamble.zeros == Preamble().zeros &&
              is_intact(header, preamble.header_checksum),
          "the header does not match its checksum");
  require(header.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "the header is too large");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(header.data()), header.size(),
                                 {.max_tables = static_cast<uint32_t>(header.size())});
  require(stored::VerifyHeaderBuffer(verifier), "the header is malformed");
  const Bytes data = file.bytes.subspan(sizeof(Preamble) + padded(std::ssize(header)));
  return Reader(*stored::GetHeader(header.data()), {data, file.owner}, path, weights).finish();
}

}  // namespace
}  // namespace ingot::format

namespace ingot {

bool has_ingot_magic(std::span<const std::byte> bytes) {
  return bytes.size() >= sizeof(format::kMagic) &&
         std::memcmp(bytes.data(), format::kMagic.data(), sizeof(format::kMagic)) == 0;
}

StoredModule read_module(SharedBytes file, const std::string& path) {
  const std::string name = path.empty() ? "the model in memory" : path;
  if (!has_ingot_magic(file.bytes)) throw InvalidFile("{} is not a .ingot file", name);
  format::Preamble preamble;
  if (file.bytes.size() < sizeof(preamble)) {
    throw InvalidFile("{} is damaged: it is cut short", name);
  }
  std::memcpy(&preamble, file.bytes.data(), sizeof(preamble));
  if (preamble.version > format::kVersion) {
    throw InvalidFile(
        "{} has format version {}, and this release reads up to {}: use a newer Ingot, or compile "
        "the model again",
        name, preamble.version, format::kVersion);
  }
  try {
    WeightCheck weights(name);
    Module module = format::read(preamble, format::aligned(std::move(file)), path, weights);
    return {std::move(module), std::move(weights)};
  } catch (const Error& error) {
    if (error.failure() == Failure::Io) throw;
    throw InvalidFile("{} is damaged: {}", name, error.what());
  }
}

}  // namespace ingot
