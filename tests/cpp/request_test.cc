#include "serve/request.h"

#include <gtest/gtest.h>

#include <random>

#include "core/error.h"
#include "flow/tensors.h"

namespace ingot::serve {
namespace {

using namespace std::string_literals;

const std::string kJson =
    R"({"id":"7","parameters":{"binary_data_output":true},"inputs":[)"
    R"({"name":"a","datatype":"INT8","shape":[2,2],"data":[[1,-2],[3,4]]},)"
    R"({"name":"b","datatype":"BOOL","shape":[3],"parameters":{"binary_data_size":3}},)"
    R"({"name":"c","datatype":"FP16","shape":[],"data":[0.5]}],)"
    R"("outputs":[{"name":"y"},{"name":"z","parameters":{"binary_data":false}}]})";
const std::string kBinary = "\1\0\1"s;

std::string bytes_of(const flow::Tensor& tensor) {
  return {static_cast<const char*>(tensor.data.get()),
          static_cast<size_t>(flow::byte_size(tensor))};
}

TEST(Request, MixesJsonAndBinaryTensors) {
  const InferRequest request = parse_request(kJson + kBinary, std::to_string(kJson.size()));
  EXPECT_EQ(request.id, "7");
  ASSERT_EQ(request.inputs.size(), 3);
  EXPECT_EQ(bytes_of(request.inputs[0]), "\x01\xfe\x03\x04");
  EXPECT_EQ(bytes_of(request.inputs[1]), kBinary);
  EXPECT_EQ(bytes_of(request.inputs[2]), "\x00\x38"s);
  ASSERT_EQ(request.outputs.size(), 2);
  EXPECT_TRUE(request.outputs[0].is_binary);
  EXPECT_FALSE(request.outputs[1].is_binary);
}

TEST(Request, NestsUpToTheLimit) {
  const auto nested = [](size_t levels) {
    return R"({"inputs":[],"other":)" + std::string(levels - 1, '[') + "0" +
           std::string(levels - 1, ']') + "}";
  };
  EXPECT_NO_THROW(parse_request(nested(kMostNesting), {}));
  EXPECT_THROW(parse_request(nested(kMostNesting + 1), {}), InvalidArgument);
  EXPECT_THROW(parse_request(nested(1'000'000), {}), InvalidArgument);
}

TEST(Request, MutationsAreRefusedOrStaySmall) {
  const std::vector<std::string> pieces{
      "",     "0",  "-1",   "1e39", "4294967296", "9223372036854775807", "[", "]", "[]", "{}", ",",
      "null", "\"", "\xff", "0,",   "U"};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string json = kJson;
    for (int edits = 1 + (round % 2); edits > 0; --edits) {
      const size_t at = random() % json.size();
      const size_t length = random() % 3;
      json.replace(at, length, pieces[random() % pieces.size()]);
    }
    try {
      const InferRequest request = parse_request(json + kBinary, std::to_string(json.size()));
      for (const flow::Tensor& input : request.inputs)
        ASSERT_LE(bytes_of(input).size(), json.size()) << json;
      ++accepted;
    } catch (const InvalidArgument& error) {
      ASSERT_STRNE(error.what(), "");
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace ingot::serve
