#include "format/side_file.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "format/layout.h"

namespace ingot::format {
namespace {

constexpr Magic kRecordMagic{'\x89', 'I', 'N', 'G', 'O', 'T', 'W', '\n'};

// Comes before each weight's padded data.
struct Record {
  Magic magic = kRecordMagic;
  int64_t size = 0;
  uint64_t checksum = 0;
  std::array<uint64_t, 5> zeros{};
};
static_assert(sizeof(Record) == kAlignment);

}  // namespace

SideFile::SideFile(const std::string& path) : file_(path, O_RDWR | O_CREAT) {
  file_.lock();
  before_ = file_.map();
  const int64_t size = std::ssize(before_.bytes);
  while (end_ < size) {
    Record record{.magic = {}};
    std::memcpy(&record, &before_.bytes[end_], std::min(kAlignment, size - end_));
    if (record.magic != kRecordMagic || record.size < 0 || record.size > kMaxBlob) {
      throw InvalidFile("{} is not a side file of weights, or is damaged", path);
    }
    const int64_t start = end_ + kAlignment;
    // A record that a crash cut short is stepped over, and no model refers to it.
    if (record.size <= size - start) {
      by_checksum_.emplace(record.checksum, before_.bytes.subspan(start, record.size));
    }
    end_ = start + padded(record.size);
  }
}

int64_t SideFile::add(std::span<const std::byte> data, uint64_t checksum) {
  for (auto [found, last] = by_checksum_.equal_range(checksum); found != last; ++found) {
    if (std::ranges::equal(found->second, data)) return found->second.data() - before_.bytes.data();
  }
  const int64_t start = end_ + kAlignment;
  file_.write(end_, bytes_of(Record{.size = std::ssize(data), .checksum = checksum}));
  file_.write(start, data);
  file_.write(start + std::ssize(data), padding_after(data));
  end_ = start + padded(std::ssize(data));
  return start;
}

}  // namespace ingot::format
