#include "core/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "core/error.h"

namespace ingot {
namespace {

[[noreturn]] void fail(std::string_view action, const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  throw IoError("cannot {} {}: {}", action, path, reason);
}

// Renaming would put a plain file in the place of a device or a pipe.
std::string temporary_beside(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw IoError("cannot write {}: it is not a regular file", path);
  }
  std::random_device random;
  return fmt::format("{}.ingot-{:08x}{:08x}.partial", path.substr(0, path.rfind('/') + 1), random(),
                     random());
}

File create_for(const std::string& path, const std::string& temporary) {
  return with_context("cannot write " + path,
                      [&] { return File(temporary, O_WRONLY | O_CREAT | O_EXCL); });
}

}  // namespace

SharedBytes map_file(const std::string& path) {
  SharedBytes file = File(path, O_RDONLY | O_NONBLOCK).map();
  const std::string_view text(reinterpret_cast<const char*>(file.bytes.data()), file.bytes.size());
  if (text.starts_with("version https://git-lfs.github.com/spec/")) {
    throw IoError("{} is a Git LFS pointer: fetch the file itself with `git lfs pull`", path);
  }
  return file;
}

File::File(std::string path, int flags) : path_(std::move(path)) {
  if (path_.contains('\0')) throw IoError("{:?} is not a path", path_);
  descriptor_ = open(path_.c_str(), flags | O_CLOEXEC, 0666);
  check(descriptor_ >= 0, "open");
}

File::~File() { close(descriptor_); }

int64_t File::size() const {
  struct stat status{};
  check(fstat(descriptor_, &status) == 0, "read");
  if (!S_ISREG(status.st_mode)) throw IoError("cannot read {}: it is not a regular file", path_);
  return status.st_size;
}

SharedBytes File::map() const {
  const size_t length = size();
  if (length == 0) return {};
  void* memory = mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor_, 0);
  check(memory != MAP_FAILED, "map");
  return {{static_cast<const std::byte*>(memory), length},
          std::shared_ptr<void>(memory, [length](void* start) { munmap(start, length); })};
}

void File::write(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    check(written > 0, "write");
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void File::truncate(int64_t size) { check(ftruncate(descriptor_, size) == 0, "write"); }
void File::sync() { check(fsync(descriptor_) == 0, "write"); }
void File::lock() { check(flock(descriptor_, LOCK_EX) == 0, "lock"); }

void File::check(bool succeeded, std::string_view action) const {
  if (!succeeded) fail(action, path_);
}

PendingFile::PendingFile(std::string path)
    : path_(std::move(path)),
      temporary_(temporary_beside(path_)),
      file_(create_for(path_, temporary_)) {}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void PendingFile::commit() {
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail("write", path_);
  temporary_.clear();
}

}  // namespace ingot
