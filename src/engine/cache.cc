#include "engine/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <tuple>
#include <vector>

#include "engine/options.h"
#include "format/file.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultLimit = int64_t{4} << 30;
constexpr std::string_view kSuffix = ".cached.ingot";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<Module> read_entry(const std::string& path) {
  try {
    StoredModule stored = read_module(map_file(path), path);
    stored.weights.run();
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return std::move(stored.module);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string digest_of(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<Cache> Cache::from_environment() {
  const std::string size = variable("INGOT_CACHE_SIZE");
  const int64_t limit = size.empty()
                            ? kDefaultLimit
                            : with_context("INGOT_CACHE_SIZE", [&] { return parse_bytes(size); });
  if (limit == 0) return std::nullopt;
  for (const auto& [name, rest] : {std::pair{"INGOT_CACHE_DIR", ""},
                                   {"XDG_CACHE_HOME", "/ingot"},
                                   {"HOME", "/.cache/ingot"}}) {
    if (const std::string root = variable(name); !root.empty()) return Cache(root + rest, limit);
  }
  return std::nullopt;
}

Module Cache::find_or_make(std::string_view key, const std::function<Module()>& make) const {
  const std::string path =
      fmt::format("{}/{}{}", folder_, digest_of(std::as_bytes(std::span(key))), kSuffix);
  if (std::optional<Module> found = read_entry(path)) return std::move(*found);
  Module module = make();
  try {
    if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
    save_module(module, path, {.durable = false});
    if (std::cmp_greater(fs::file_size(path), limit_)) {
      fs::remove(path);
    } else if (std::optional<Module> mapped = read_entry(path)) {
      module = std::move(*mapped);
    }
    trim();
  } catch (const std::exception&) {
    return module;  // a full disk or a read-only home
  }
  return module;
}

void Cache::trim() const {
  const auto abandoned = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> entries;
  std::error_code gone;  // another process may be trimming too
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    const fs::file_time_type used = entry.last_write_time(gone);
    const int64_t size = entry.file_size(gone);
    if (gone) continue;
    if (name.ends_with(kSuffix)) entries.emplace_back(used, size, entry.path());
    if (name.starts_with(".ingot-") && name.ends_with(".partial") && used < abandoned) {
      fs::remove(entry.path(), gone);
    }
  }
  std::ranges::sort(entries, std::greater());
  int64_t total = 0;
  for (const auto& [used, size, path] : entries) {
    total += size;
    if (total > limit_) fs::remove(path, gone);
  }
}

}  // namespace ingot
