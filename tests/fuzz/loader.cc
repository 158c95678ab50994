// Opens a .ingot file whose checksums are made right, and runs it.
#include <cstring>

#include "exercise.h"
#include "format/layout.h"
#include "fuzzer.h"
#include "header_generated.h"

namespace ingot::fuzz {
namespace {

using format::Preamble;

// An aligned file, to be changed in place.
class Draft {
 public:
  Draft(const uint8_t* data, size_t size) : file_(aligned_copy(data, size)) {
    if (size < sizeof(Preamble) || preamble().header_bytes > size - sizeof(Preamble)) return;
    const auto* start = reinterpret_cast<const uint8_t*>(header_bytes().data());
    flatbuffers::Verifier verifier(start, header_bytes().size());
    if (stored::VerifyHeaderBuffer(verifier)) header_ = stored::GetHeader(start);
  }

  bool has_header() const { return header_ != nullptr; }
  const SharedBytes& file() const { return file_; }

  void seal() {
    const int64_t start = sizeof(Preamble) + format::padded(std::ssize(header_bytes()));
    const int64_t room = std::ssize(file_.bytes) - start;
    std::vector<std::pair<const stored::Blob*, stored::Blob>> sealed;
    for (const stored::Blob* blob : *header_->blobs()) {
      const int64_t offset = blob->offset();
      const int64_t size = blob->size();
      if (offset < 0 || size < 0 || offset > room || size > room - offset) continue;
      const uint64_t sum = format::checksum(file_.bytes.subspan(start + offset, size));
      sealed.emplace_back(blob, stored::Blob(offset, size, sum, false));
    }
    for (const auto& [place, blob] : sealed) *const_cast<stored::Blob*>(place) = blob;
    preamble().file_bytes = file_.bytes.size();
    preamble().header_checksum = format::checksum(header_bytes());
  }

  // Changes one of the header's numbers. Random bytes would mostly break its offsets.
  void vary(Random& random) {
    for (const stored::Dim* dim : *header_->dims()) add_words(dim, sizeof *dim);
    for (const stored::Tensor* tensor : *header_->tensors()) add_vector(*tensor->dims());
    for (const stored::Graph* graph : *header_->graphs()) {
      add_fields(*graph->input_types());
      add_vector(*graph->outputs());
      for (const stored::Node* node : *graph->nodes()) {
        add_fields(*node->fields());
        add_vector(*node->inputs());
      }
    }
    if (random() % 8 == 0) add_fields(*header_->module_());
    if (numbers_.empty()) return;
    const auto [place, width] = numbers_[random() % numbers_.size()];
    int64_t number = 0;
    std::memcpy(&number, place, width);
    number = varied(number, random);
    std::memcpy(const_cast<uint8_t*>(place), &number, width);
  }

 private:
  Preamble& preamble() const {
    return *reinterpret_cast<Preamble*>(const_cast<std::byte*>(file_.bytes.data()));
  }
  std::span<const std::byte> header_bytes() const {
    return file_.bytes.subspan(sizeof(Preamble), preamble().header_bytes);
  }

  void add_words(const void* start, size_t bytes, size_t width = sizeof(int64_t)) {
    for (size_t at = 0; at < bytes; at += width) {
      numbers_.emplace_back(static_cast<const uint8_t*>(start) + at, width);
    }
  }

  template <class T>
  void add_vector(const flatbuffers::Vector<T>& vector) {
    add_words(vector.Data(), vector.size() * sizeof(T), sizeof(T));
  }

  void add_fields(const flatbuffers::Vector<const stored::Field*>& fields) {
    for (const stored::Field* field : fields) {
      if (field->kind() == stored::FieldKind::List) continue;
      add_words(reinterpret_cast<const int64_t*>(field) + 1, sizeof(int64_t));
    }
  }

  SharedBytes file_;
  const stored::Header* header_ = nullptr;
  std::vector<std::pair<const uint8_t*, size_t>> numbers_;  // the place and width of each
};

}  // namespace
}  // namespace ingot::fuzz

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  ingot::fuzz::Random random(seed);
  ingot::fuzz::Draft draft(data, size);
  if (!draft.has_header() || random() % 4 == 0) return LLVMFuzzerMutate(data, size, room);
  draft.vary(random);
  std::memcpy(data, draft.file().bytes.data(), size);
  return size;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  ingot::fuzz::Draft draft(data, size);
  if (draft.has_header()) draft.seal();
  ingot::Model model(ingot::read_module(draft.file(), ""), 1);
  ingot::fuzz::exercise(model);
  return 0;
} catch (const ingot::Error&) {
  return 0;
}
