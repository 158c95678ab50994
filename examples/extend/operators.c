/* A plug-in with two operators: one that uses threads and scratch, and one whose size depends on
 * its data. */
#include <ingot/plugin.h>
#include <stdlib.h>
#include <string.h>

/* Median(x): the upper median of each row. */

static ingot_problem median_types(ingot_typing* typing) {
  const ingot_type x = typing->inputs[0];
  if (x.dtype != INGOT_FLOAT32 || x.rank == 0) return "expected rows of float32";
  typing->outputs[0] = x;
  typing->outputs[0].rank = x.rank - 1;
  const ingot_extent item = {sizeof(float), nullptr};
  typing->thread_scratch = ingot_combine(x.shape[x.rank - 1], '*', item);
  return nullptr;
}

static int compare(const void* a, const void* b) {
  return (*(const float*)a > *(const float*)b) - (*(const float*)a < *(const float*)b);
}

static ingot_problem median_rows(void* closure, int64_t begin, int64_t end, void* scratch) {
  const ingot_call* call = closure;
  const ingot_view x = call->inputs[0];
  const int64_t width = x.dims[x.rank - 1];
  if (width == 0) return "an empty row has no median";
  float* sorted = scratch;
  for (int64_t row = begin; row < end; ++row) {
    memcpy(sorted, (const float*)x.data + (row * width), width * sizeof(float));
    qsort(sorted, width, sizeof(float), compare);
    ((float*)call->outputs[0].data)[row] = sorted[width / 2];
  }
  return nullptr;
}

static ingot_problem median(const ingot_call* call) {
  const ingot_view x = call->inputs[0];
  const double cycles = 100.0 * (double)x.dims[x.rank - 1];
  return call->parallel_for(call, call->outputs[0].size, cycles, median_rows, (void*)call);
}

/* Above<limit>(x): the elements of a vector that are above the limit. */

static ingot_problem above_types(ingot_typing* typing) {
  const ingot_attribute* limit = ingot_find(typing->attributes, "limit");
  if (!limit || !limit->reals || limit->is_list) return "expected a float as the attribute limit";
  const ingot_type x = typing->inputs[0];
  if (x.dtype != INGOT_FLOAT32 || x.rank != 1) return "expected a vector of float32";
  typing->outputs[0] = x;
  typing->outputs[0].bounded_axes = 1 << 0;
  return nullptr;
}

static ingot_problem above(const ingot_call* call) {
  const float limit = ingot_find(call->attributes, "limit")->reals[0];
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  int64_t count = 0;
  for (int64_t i = 0; i < call->inputs[0].size; ++i) {
    if (x[i] > limit) y[count++] = x[i];
  }
  call->sizes[0] = count;
  return nullptr;
}

static const ingot_operator kOperators[] = {
    {"com.example.Median", .version = 1, .input_count = 1, median_types, median},
    {"com.example.Above", .version = 1, .input_count = 1, above_types, above},
};

const ingot_plugin ingot_plugin_contents = {INGOT_PLUGIN_VERSION, kOperators, 2};
