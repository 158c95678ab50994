// Compiles an ONNX model, and runs it.
#include <google/protobuf/unknown_field_set.h>

#include <cstring>

#include "engine/engine.h"
#include "exercise.h"
#include "fuzzer.h"

namespace ingot::fuzz {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

void vary_bytes(std::string& bytes, Random& random) {
  if (!bytes.empty() && bytes.size() % sizeof(int64_t) == 0) {  // perhaps a shape, or axes
    char* place = &bytes[random() % (bytes.size() / sizeof(int64_t)) * sizeof(int64_t)];
    int64_t number = 0;
    std::memcpy(&number, place, sizeof number);
    number = varied(number, random);
    std::memcpy(place, &number, sizeof number);
    return;
  }
  const size_t size = bytes.size();
  bytes.resize(size + 8);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

// Mostly a number or a long field, which tends to hold numbers. Names are short.
int pick_field(const UnknownFieldSet& fields, Random& random) {
  std::vector<double> weights;
  for (int i = 0; i < fields.field_count(); ++i) {
    const UnknownField& field = fields.field(i);
    const bool has_length = field.type() == UnknownField::TYPE_LENGTH_DELIMITED;
    weights.push_back(has_length ? std::min<size_t>(field.length_delimited().size() + 1, 200) : 12);
  }
  return std::discrete_distribution(weights.begin(), weights.end())(random);
}

// Changes, repeats or drops one field at any depth, and keeps the lengths around it right.
void vary_message(std::string& bytes, Random& random) {
  UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes) || fields.empty()) return vary_bytes(bytes, random);
  const int index = pick_field(fields, random);
  UnknownField& field = *fields.mutable_field(index);
  if (random() % 24 == 0) {
    fields.DeleteSubrange(index, 1);
  } else if (random() % 24 == 0) {
    UnknownFieldSet copy;
    copy.AddField(field);
    fields.MergeFrom(copy);
  } else if (field.type() == UnknownField::TYPE_VARINT) {
    field.set_varint(varied(field.varint(), random));
  } else if (field.type() == UnknownField::TYPE_FIXED32) {
    field.set_fixed32(varied(field.fixed32(), random));
  } else if (field.type() == UnknownField::TYPE_LENGTH_DELIMITED) {
    std::string inner(field.length_delimited());
    vary_message(inner, random);
    field.set_length_delimited(inner);
  }
  if (!fields.SerializeToString(&bytes)) std::abort();
}

}  // namespace
}  // namespace ingot::fuzz

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  ingot::fuzz::Random random(seed);
  std::string bytes(data, data + size);
  ingot::fuzz::vary_message(bytes, random);
  if (bytes.size() > room || random() % 8 == 0) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(bytes, data);
  return bytes.size();
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  // The size picks the options, so that a finding is a plain ONNX file.
  ingot::CompileOptions options;
  if (size % 4 == 1) options.set("precision", "fast");
  if (size % 8 == 2) options.set("weights", "int4");
  if (size % 8 == 3) options.set("opt", "none");
  ingot::fuzz::exercise(
      *ingot::compile_model(ingot::Source{"", ingot::fuzz::aligned_copy(data, size)}, options, 1));
  return 0;
} catch (const ingot::Error&) {
  return 0;
}
