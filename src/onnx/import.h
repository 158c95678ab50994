// Turns an ONNX model into a Module.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "graph/module.h"

namespace ingot {

// The model is `bytes` if there are any, and otherwise the file at `path`. External data is looked
// for beside `path`, so a model with no path cannot have any.
struct OnnxSource {
  std::string path;
  std::span<const std::byte> bytes;
};

// A size, a name that dims may share, or a range for this dim alone.
using DimOption = std::variant<int64_t, std::string, Interval>;

// The model gets (pixel * scale - mean) / deviation. The lists have one number, or one for each of
// the model's channels.
struct ImageOption {
  std::vector<double> mean{0};
  std::vector<double> deviation{1};
  double scale = 1.0 / 255;
  bool swap = false;  // the pixels' channels come in the opposite order to the model's
};

struct Plugin;

// A name that the model lacks is an InvalidArgument.
struct ImportOptions {
  std::map<std::string, Interval> dims;                  // by the dim's name
  std::map<std::string, std::vector<DimOption>> shapes;  // by input; replaces the declared shape

  // Globs over the names of initializers to leave out: each becomes an input that the caller binds.
  std::set<std::string> unbound;
  std::vector<StateLink> states;
  // Names or globs of tensors inside the model, which become outputs after its own.
  std::set<std::string> keep;
  // Inputs that take U8 pixels, with the channels last.
  std::map<std::string, ImageOption> images;
  // Their operators take the place of any other of the same name.
  std::vector<std::shared_ptr<const Plugin>> plugins;

  // What follows drops assumptions, or answers a NeedsInputs.
  bool share_dim_names = true;           // if false, only names in `shapes` share a symbol
  std::set<std::string> overridable;     // inputs with an initializer that runs may feed
  std::map<std::string, int64_t> ranks;  // of inputs that declare no shape
  std::map<std::string, Tensor> values;  // inputs to compile for; the module keeps these tensors
  std::map<std::string, Ints> examples;  // dims of inputs, for where compiling needs a size
  bool assumes_sizes = false;            // compiles for those dims alone
};

// The model cannot be compiled without knowing more about its inputs. Importing again with that may
// uncover further needs.
class NeedsInputs : public Error {
 public:
  enum class Kind : uint8_t {
    Ranks,   // of the named inputs
    Values,  // likewise
    Sizes,   // of all inputs, as `examples` with `assumes_sizes`
  };

  NeedsInputs(std::string message, Kind kind, std::vector<std::string> names = {})
      : Error(Failure::InvalidArgument, std::move(message)),
        kind_(kind),
        names_(std::move(names)) {}

  Kind kind() const { return kind_; }
  const std::vector<std::string>& names() const { return names_; }

 private:
  Kind kind_;
  std::vector<std::string> names_;
};

// An unsupported operator is reported before any NeedsInputs. Constants may refer to mapped
// external data, but never to `source.bytes`.
Module import_onnx(const OnnxSource& source, const ImportOptions& options = {});

// The declared ports and the metadata alone, with an empty graph: all that there is to tell about a
// model while its import waits for inputs.
Module import_onnx_ports(const OnnxSource& source, const ImportOptions& options);

// The paths of the files that hold the model's external data, sorted. Quick if there are none.
std::vector<std::string> external_data_files(const OnnxSource& source);

struct OperatorSupport {
  enum class Level : uint8_t { Native, FunctionBody, Missing };

  std::string domain;  // empty for ONNX's own
  std::string name;
  Level level = Level::Missing;
};

// Every operator that Ingot or libonnx knows, by domain and name.
std::vector<OperatorSupport> onnx_operators();

}  // namespace ingot
