// Plug-ins that are shared libraries.
#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>

#include "core/file.h"
#include "extend/c_types.h"
#include "extend/plugin.h"
#include "format/layout.h"

namespace ingot {
namespace {

class Typing : public ingot_typing {
 public:
  Typing(const Types& types, const Settings& settings) : ingot_typing{}, settings_(settings) {
    for (const TensorType& type : types) types_.push_back(extents_.lend(type));
    attributes = settings_.get();
    inputs = types_.data();
    input_count = types_.size();
    output_count = 1;
    require_equal = [](ingot_typing* self, ingot_extent a, ingot_extent b, const char* what) {
      static_cast<Typing*>(self)->demands_.push_back({a, b, take_text(what)});
    };
    for (ingot_type& output : outputs) output.rank = INGOT_UNKNOWN;
  }

  Signature signature() const {
    if (output_count > INGOT_MAX_OUTPUTS) {
      throw InvalidModel("{} outputs are past the limit of {}", output_count, INGOT_MAX_OUTPUTS);
    }
    Signature result{.scratch = extents_.take(scratch),
                     .thread_scratch = extents_.take(thread_scratch)};
    for (const ingot_type& type : std::span(outputs, output_count)) {
      Signature::Output& output = result.outputs.emplace_back();
      output.type = with_context(fmt::format("the type of output {}", &type - outputs),
                                 [&] { return extents_.take(type); });
      for (int64_t axis = 0; axis < type.rank; ++axis) {
        if (((type.bounded_axes >> axis) & 1) != 0) output.bounded_axes.push_back(axis);
      }
    }
    for (const auto& [a, b, what] : demands_) {
      result.conditions.push_back(
          {Condition::Relation::Equal, extents_.take(a), extents_.take(b), what});
    }
    return result;
  }

 private:
  struct Demand {
    ingot_extent a;
    ingot_extent b;
    std::string what;
  };

  Extents extents_;
  LentSettings settings_;
  std::vector<ingot_type> types_;
  std::vector<Demand> demands_;
};

// One call of a compute function.
struct Computing : ingot_call {
  Team* team = nullptr;
  mutable std::atomic<bool> has_failed = false;
  mutable std::exception_ptr failure;  // the first of its loops, which must not unwind C

  static ingot_problem share(const ingot_call* call, int64_t count, double cycles, ingot_loop* loop,
                             void* closure) noexcept {
    const auto& self = static_cast<const Computing&>(*call);
    try {
      self.team->share(count, cycles, [loop, closure](Range items, std::byte* scratch) {
        call_plugin<RunError>([&] { return loop(closure, items.begin, items.end, scratch); });
      });
      return nullptr;
    } catch (...) {
      if (!self.has_failed.exchange(true)) self.failure = std::current_exception();
      return "a parallel loop failed";
    }
  }
};

struct LibraryCompute {
  const ingot_operator* op;
  std::shared_ptr<const LentSettings> settings;
  std::vector<ingot_view> views;  // kept, so that later runs do not allocate

  void operator()(const CustomCall& call) {
    views.clear();
    for (const auto tensors : {call.in, call.out}) {
      for (const TensorRef& x : tensors) {
        views.push_back({static_cast<ingot_dtype>(x.dtype), static_cast<int32_t>(x.rank()),
                         x.dims.data(), x.strides.data(), x.size(), x.data});
      }
    }
    const Computing computing{
        {settings->get(), views.data(), call.in.size(), views.data() + call.in.size(),
         call.out.size(), call.sizes.data(), call.scratch, Computing::share},
        &call.team};
    call_plugin<RunError>([&] {
      const ingot_problem problem = op->compute(&computing);
      if (computing.has_failed) std::rethrow_exception(computing.failure);
      return problem;
    });
  }
};

CustomOperator operator_from(const ingot_operator& op) {
  if (op.name == nullptr || op.infer == nullptr || op.compute == nullptr) {
    throw InvalidArgument("each operator needs a name, a type rule and a compute function");
  }
  const auto infer = [&op](const Types& types, const Settings& settings) {
    if (op.input_count != INGOT_UNKNOWN && op.input_count != std::ssize(types)) {
      throw InvalidModel("{} takes {} inputs, but has {}", op.name, op.input_count, types.size());
    }
    const auto typing = std::make_unique<Typing>(types, settings);
    call_plugin<InvalidModel>([&] { return op.infer(typing.get()); });
    return typing->signature();
  };
  const auto instantiate = [&op](const Settings& settings, const Signature& /*signature*/) {
    return LibraryCompute{&op, std::make_shared<const LentSettings>(settings)};
  };
  return {op.name, op.version, op.takes_strides != 0, infer, instantiate};
}

Plugin plugin_in(void* library, const std::string& path) {
  const auto* contents = static_cast<const ingot_plugin*>(dlsym(library, "ingot_plugin_contents"));
  if (contents == nullptr) throw InvalidArgument("it does not define ingot_plugin_contents");
  if (contents->interface_version != INGOT_PLUGIN_VERSION) {
    throw Unsupported("it was built for version {} of the interface, and this Ingot has {}",
                      contents->interface_version, INGOT_PLUGIN_VERSION);
  }
  Plugin plugin{.digest = std::to_string(format::checksum(map_file(path).bytes))};
  for (const ingot_operator& op : std::span(contents->operators, contents->operator_count)) {
    plugin.operators.push_back(operator_from(op));
  }
  for (const ingot_rewrite& rewrite : std::span(contents->rewrites, contents->rewrite_count)) {
    if (rewrite.name == nullptr || rewrite.apply == nullptr) {
      throw InvalidArgument("each rewrite needs a name and a function");
    }
    plugin.rewrites.push_back(&rewrite);
  }
  return plugin;
}

}  // namespace

std::shared_ptr<const Plugin> load_plugin(const std::string& path) {
  // By library, as the digest must stay that of the code in memory when the file is replaced.
  static std::map<void*, std::shared_ptr<const Plugin>> loaded;
  static std::mutex mutex;
  // A bare name would be searched for among the system's libraries.
  const std::string file = std::filesystem::current_path() / path;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw IoError("cannot load the plug-in: {}", dlerror());
  const std::lock_guard lock(mutex);
  std::shared_ptr<const Plugin>& plugin = loaded[library];
  if (!plugin) {
    plugin = with_context(path, [&] { return std::make_shared<Plugin>(plugin_in(library, file)); });
  }
  return plugin;
}

}  // namespace ingot
