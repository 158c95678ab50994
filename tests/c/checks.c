/* Each capability through the C interface. tests/python/test_c_api.py makes the files. */
#include <ingot/ingot.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern atomic_long allocations;

static void expect_at(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d failed; the last error was: %s\n", line, ingot_last_error());
  exit(1);
}
#define EXPECT(holds) expect_at(holds, __LINE__)
#define OK(call) EXPECT((call) == INGOT_OK)
#define FAILS(call, status, words) EXPECT((call) == (status) && strstr(ingot_last_error(), words))
#define REFUSED(call, words) FAILS(call, INGOT_INVALID_ARGUMENT, words)

#define ROWS 256
static float x[ROWS * 24], y[ROWS * 20], body[24 * 64], head[64 * 20];

static size_t read_file(const char* name, void* data, size_t most) {
  FILE* file = fopen(name, "rb");
  if (file == nullptr) exit(1);
  const size_t size = fread(data, 1, most, file);
  fclose(file);
  return size;
}

static ingot_tensor matrix(const char* name, void* data, const int64_t dims[2]) {
  return (ingot_tensor){name, INGOT_FLOAT32, 2, dims, data, dims[0] * dims[1] * 4, INGOT_CPU};
}
#define MATRIX(name, data, rows, columns) matrix(name, data, (const int64_t[]){rows, columns})

static ingot_model* compile(const char* path, const char* key, const char* value) {
  const ingot_option options[] = {{"dim", "batch=1..256"}, {key, value}};
  ingot_model* model = nullptr;
  OK(ingot_model_compile(path, options, key != nullptr ? 2 : 1, 2, &model));
  return model;
}

static ingot_context* context_of(ingot_model* model) {
  ingot_context* context = nullptr;
  OK(ingot_context_create(model, &context));
  return context;
}

static ingot_status run_rows(ingot_context* context, int rows) {
  const ingot_tensor input = MATRIX("x", x, rows, 24);
  return ingot_context_run(context, &input, 1, nullptr, 0);
}

static int is_answer(const float* values, int rows, float factor) {
  for (int i = 0; i < rows * 20; ++i) {
    if (!(fabsf(values[i] - (factor * y[i])) < 1e-4F)) return 0;
  }
  return 1;
}

static int answers(ingot_context* context, int rows, float factor) {
  ingot_tensor output;
  OK(run_rows(context, rows));
  OK(ingot_context_output(context, "y", &output));
  return output.dims[0] == rows && is_answer(output.data, rows, factor);
}

static size_t workspace_size(const ingot_model* model, int rows) {
  const ingot_tensor shape = MATRIX("x", nullptr, rows, 24);
  const ingot_report* report = nullptr;
  OK(ingot_model_report(model, &shape, rows != 0, &report));
  const size_t size = report->workspace.size.nbytes;
  ingot_report_free(report);
  return size;
}

static void check_files() {
  ingot_model* model = compile("mlp.onnx", nullptr, nullptr);
  OK(ingot_model_save(model, "whole.ingot", nullptr));
  OK(ingot_model_save(model, "lean.ingot", "side"));
  ingot_model_free(model);
  OK(ingot_model_load("lean.ingot", 1, &model));
  ingot_context* context = context_of(model);
  ingot_model_free(model);
  EXPECT(answers(context, 3, 1));
  ingot_context_free(context);

  _Alignas(64) static char memory[1 << 16];
  for (int start = 0; start < 2; ++start) {
    const size_t size = read_file("whole.ingot", memory + start, sizeof memory - 1);
    FAILS(ingot_model_load_memory(memory + start, size - 1, 1, &model), INGOT_INVALID_FILE,
          "damaged");
    OK(ingot_model_load_memory(memory + start, size, 1, &model));
    EXPECT(answers(context_of(model), 3, 1));
  }
  FAILS(ingot_model_load("missing", 1, &model), INGOT_IO_ERROR, "missing");
  REFUSED(ingot_model_load(nullptr, 1, &model), "null");
  EXPECT(model == nullptr);
}

static void check_report() {
  const ingot_report* report = nullptr;
  OK(ingot_model_report(compile("mlp.onnx", nullptr, nullptr), nullptr, 0, &report));
  const ingot_tensor_desc* input = report->inputs.items;
  EXPECT(report->inputs.count == 1 && strcmp(input->name, "x") == 0 && input->rank == 2);
  EXPECT(strcmp(input->dims[0].name, "batch") == 0 && input->dims[0].most == ROWS);
  EXPECT(input->size.nbytes == sizeof x && report->outputs.items[0].size.nbytes == sizeof y);
  EXPECT(report->weights.size.nbytes >= (int64_t)(sizeof body + sizeof head));
  EXPECT(report->workspace.is_movable && !report->weights.is_movable);
  EXPECT(report->lower_bound > 0 && report->lower_bound <= report->workspace.size.nbytes);
  ingot_report_free(report);

  ingot_model* open = nullptr;
  OK(ingot_model_load("mlp.onnx", 1, &open));
  OK(ingot_model_report(open, nullptr, 0, &report));
  EXPECT(report->inputs.items[0].size.nbytes == INGOT_UNKNOWN);
  EXPECT(strcmp(report->inputs.items[0].size.unbounded, "batch") == 0);
}

static void check_workspace() {
  ingot_model* model = compile("mlp.onnx", nullptr, nullptr);
  ingot_context* contexts[] = {context_of(model),
                               context_of(compile("mlp.onnx", nullptr, nullptr))};
  const size_t size = workspace_size(model, 8);
  for (int move = 0; move < 2; ++move) {
    char* memory = calloc(size + 1, 1);
    for (int i = 0; i < 2; ++i) {
      OK(ingot_context_set_workspace(contexts[i], memory, size));
      REFUSED(ingot_context_set_workspace(contexts[i], memory + 1, size), "aligned to 16");
      REFUSED(ingot_context_set_workspace(contexts[i], memory, 1), "got 1");
      REFUSED(ingot_context_set_workspace(contexts[i], nullptr, size), "null");
      REFUSED(run_rows(contexts[i], ROWS), "workspace");
      EXPECT(answers(contexts[i], 8, 1));
    }
    EXPECT(memcmp(memory, memory + 1, size) != 0);
    free(memory);
  }
  OK(ingot_context_set_workspace(contexts[0], nullptr, 0));
  EXPECT(answers(contexts[0], ROWS, 1));
}

static void check_bindings() {
  ingot_context* context = context_of(compile("mlp.onnx", nullptr, nullptr));
  float result[4 * 20];
  const ingot_tensor good[] = {MATRIX("x", x, 4, 24), MATRIX("y", result, 4, 20)};
  const int64_t negative[] = {-4, 24};
  const int64_t vast[] = {INT64_MAX / 2, 24};
#define REFUSED_WITH(change, words)                                   \
  for (int i = 0; i < 2; ++i) {                                       \
    ingot_tensor both[] = {good[0], good[1]};                         \
    both[i].change;                                                   \
    REFUSED(ingot_context_run(context, both, 1, both + 1, 1), words); \
  }
  REFUSED_WITH(name = nullptr, "null")
  REFUSED_WITH(name = "z", "\"z\"")
  REFUSED_WITH(dtype = INGOT_INT32, "expected float32, got int32")
  REFUSED_WITH(dtype = 99, "99 is not a dtype")
  REFUSED_WITH(rank = 1, "expected shape")
  REFUSED_WITH(rank = -1, "dims")
  REFUSED_WITH(dims = nullptr, "dims")
  REFUSED_WITH(dims = negative, "negative")
  REFUSED_WITH(dims = vast, "overflows")
  REFUSED_WITH(nbytes = 12, "got 12")
  REFUSED_WITH(data = nullptr, "null")
  REFUSED_WITH(data = (char*)body + 2, "aligned to 4")
  REFUSED_WITH(data = good[1 - i].data, "overlaps")
  REFUSED_WITH(device = 2, "device")
  REFUSED_WITH(device = INGOT_CUDA, "compiled for the cpu")
  ingot_tensor output;
  REFUSED(ingot_context_output(context, "y", &output), "until a run succeeds");
  OK(ingot_context_run(context, good, 1, good + 1, 1));
  EXPECT(is_answer(result, 4, 1));
}

static void check_allocations() {
  static float result[ROWS * 20];
  ingot_model* models[] = {compile("mlp.onnx", nullptr, nullptr),
                           compile("mlp.onnx", "max-workspace", "48KiB")};
  OK(run_rows(context_of(models[0]), ROWS)); /* starts the threads of the process's pool */
  EXPECT(allocations > 0);
  for (int i = 0; i < 2; ++i) {
    ingot_context* context = context_of(models[i]);
    OK(run_rows(context, 1));
    const long before = allocations;
    for (int rows = 1; rows <= ROWS; rows += 5) {
      const ingot_tensor both[] = {MATRIX("x", x, rows, 24), MATRIX("y", result, rows, 20)};
      OK(ingot_context_run(context, both, 1, both + 1, 1));
      EXPECT(is_answer(result, rows, 1) && answers(context, rows, 1));
    }
    EXPECT(allocations == before);
  }
}

static void check_weights() {
  ingot_model* model = compile("mlp.onnx", "unbound", "*");
  ingot_context* context = context_of(model);
  REFUSED(run_rows(context, 2), "is not bound");
  const ingot_tensor weights[] = {MATRIX("body", body, 24, 64), MATRIX("head", head, 64, 20)};
  const ingot_tensor wrong = MATRIX("head", head, 20, 64);
  OK(ingot_model_bind(model, weights, 2, 0));
  REFUSED(ingot_model_bind(model, &wrong, 1, 0), "expected shape [64,20], got [20,64]");
  EXPECT(answers(context, 2, 1));
  for (int i = 0; i < 64 * 20; ++i) head[i] = -head[i];
  EXPECT(answers(context, 2, -1));
  OK(ingot_model_bind(model, weights, 2, 1));
  memset(head, 0, sizeof head);
  EXPECT(answers(context, 2, -1));
}

static void check_growth() {
  const ingot_option options[] = {
      {"dim", "batch=1..4"}, {"dim", "past=0..64"}, {"state", "seen=all"}};
  ingot_model* model = nullptr;
  OK(ingot_model_compile("history.onnx", options, 3, 2, &model));
  ingot_context* context = context_of(model);
  float row[] = {1, 2};
  const ingot_tensor input = MATRIX("x", row, 1, 2);
  OK(ingot_context_run(context, &input, 1, nullptr, 0));
  const long before = allocations;
  for (int i = 0; i < 40; ++i) OK(ingot_context_run(context, &input, 1, nullptr, 0));
  EXPECT(allocations == before);

  /* Back to its first five rows, from the state's own memory. */
  ingot_tensor state;
  OK(ingot_context_get_state(context, "seen", &state));
  const ingot_tensor start = MATRIX("seen", state.data, 5, 2);
  OK(ingot_context_set_state(context, &start));
  OK(ingot_context_run(context, &input, 1, nullptr, 0));
  OK(ingot_context_output(context, "sum", &state));
  EXPECT(((const float*)state.data)[1] == 12);
}

static void check_state() {
  ingot_context* context = context_of(compile("total.onnx", "state", "sum=new_sum"));
  float step[] = {1, 2};
  ingot_tensor input = MATRIX("x", step, 1, 2);
  const ingot_tensor start = MATRIX("sum", step, 1, 2);
  ingot_tensor state;
  OK(ingot_context_set_state(context, &start));
  OK(ingot_context_run(context, &input, 1, nullptr, 0));
  const long before = allocations;
  OK(ingot_context_run(context, &input, 1, nullptr, 0));
  EXPECT(allocations == before);

  /* An output goes back in as the input: the sum of three steps gains two more. */
  OK(ingot_context_output(context, "before", &input));
  input.name = "x";
  OK(ingot_context_run(context, &input, 1, nullptr, 0));
  OK(ingot_context_get_state(context, "sum", &state));
  EXPECT(((const float*)state.data)[1] == 10);
  OK(ingot_context_reset_state(context));
  OK(ingot_context_get_state(context, "sum", &state));
  EXPECT(((const float*)state.data)[1] == 0);
}

static void check_budget() {
  const size_t budget = 48 << 10;
  EXPECT(workspace_size(compile("mlp.onnx", nullptr, nullptr), 0) > budget);
  ingot_model* model = compile("mlp.onnx", "max-workspace", "48KiB");
  EXPECT(workspace_size(model, 0) <= budget);
  ingot_context* context = context_of(model);
  OK(ingot_context_set_workspace(context, malloc(budget), budget));
  EXPECT(answers(context, ROWS, 1));
  const ingot_option tight = {"max-workspace", "16"};
  REFUSED(ingot_model_compile("mlp.onnx", &tight, 1, 1, &model), "the smallest");
}

static atomic_int collided;

static void* run_until_collision(void* context) {
  while (!collided) {
    if (run_rows(context, ROWS) == INGOT_OK) continue;
    EXPECT(strstr(ingot_last_error(), "in use by another thread") != nullptr);
    collided = 1;
  }
  return nullptr;
}

static void check_threads() {
  ingot_context* context = context_of(compile("mlp.onnx", nullptr, nullptr));
  pthread_t other;
  EXPECT(pthread_create(&other, nullptr, run_until_collision, context) == 0);
  run_until_collision(context);
  pthread_join(other, nullptr);
  EXPECT(answers(context, ROWS, 1));
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*run)(void);
  } checks[] = {{"files", check_files},
                {"report", check_report},
                {"workspace", check_workspace},
                {"bindings", check_bindings},
                {"allocations", check_allocations},
                {"weights", check_weights},
                {"state", check_state},
                {"growth", check_growth},
                {"budget", check_budget},
                {"threads", check_threads}};
  read_file("x", x, sizeof x);
  read_file("y", y, sizeof y);
  read_file("body", body, sizeof body);
  read_file("head", head, sizeof head);
  for (size_t i = 0; argc == 2 && i < sizeof checks / sizeof checks[0]; ++i) {
    if (strcmp(argv[1], checks[i].name) != 0) continue;
    checks[i].run();
    puts("passed");
  }
  return 0;
}
