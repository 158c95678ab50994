// Whole files, read by mapping and written so that none is ever seen half done.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace ingot {

// Memory that `owner` keeps alive. A null owner borrows.
struct SharedBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

// Read-only, and shared with every other process that maps the file.
SharedBytes map_file(const std::string& path);

// An open file. Every failure is an IoError that names it.
class File {
 public:
  // `flags` are those of open(2).
  File(std::string path, int flags);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int64_t size() const;
  SharedBytes map() const;
  void write(int64_t offset, std::span<const std::byte> bytes);
  void truncate(int64_t size);
  void sync();
  // Waits for other processes to release the file, and holds it until it is closed.
  void lock();

 private:
  void check(bool succeeded, std::string_view action) const;

  std::string path_;
  int descriptor_;
};

// A file that takes the place of `path` when committed. Until then, what is there stays whole.
class PendingFile {
 public:
  explicit PendingFile(std::string path);
  ~PendingFile();

  File& file() { return file_; }
  void commit();

 private:
  std::string path_;
  std::string temporary_;
  File file_;
};

}  // namespace ingot
