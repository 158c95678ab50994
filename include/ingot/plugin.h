/* The interface of plug-ins, which hold custom operators and rewrites, and of the graph builder.
 * A plug-in is a shared library that defines `ingot_plugin_contents`. It links to nothing of
 * Ingot's. docs/extending.md has examples.
 *
 * What Ingot passes to a function is valid until that function returns. */
#ifndef INGOT_PLUGIN_H
#define INGOT_PLUGIN_H

#include "ingot/ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Changes with anything in this file. Ingot refuses a plug-in that was built for another. */
#define INGOT_PLUGIN_VERSION 1

#define INGOT_MAX_RANK 16
#define INGOT_MAX_OUTPUTS 64

/* Null for success, or else a message that stays valid until this thread's next such call. */
typedef const char* ingot_problem;

/* ---- Sizes and types ---- */

/* A size as the compiler knows it: `size` if `formula` is null, such as {4, NULL}. */
typedef struct ingot_extent {
  int64_t size;
  const struct ingot_formula* formula;
} ingot_extent;

typedef struct ingot_formula {
  const char* text; /* such as "2*batch" */
  ingot_extent (*combine)(ingot_extent a, char operation, ingot_extent b);
} ingot_formula;

/* The operation is '+', '-', '*', '/' (rounding down), '<' (the lesser) or '>' (the greater). */
static inline ingot_extent ingot_combine(ingot_extent a, char operation, ingot_extent b) {
  if (a.formula || b.formula) return (a.formula ? a : b).formula->combine(a, operation, b);
  const int64_t x = a.size;
  const int64_t y = b.size;
  switch (operation) {
    case '+': a.size = x + y; break;
    case '-': a.size = x - y; break;
    case '*': a.size = x * y; break;
    case '/': a.size = y == 0 ? 0 : (x / y) - (x % y != 0 && (x < 0) != (y < 0)); break;
    case '<': a.size = x < y ? x : y; break;
    default: a.size = x < y ? y : x; break;
  }
  return a;
}

typedef struct ingot_type {
  ingot_dtype dtype;
  int32_t rank;
  ingot_extent shape[INGOT_MAX_RANK];
  /* For an operator's output. With bit i set, shape[i] is only a bound: data decides the size. */
  uint32_t bounded_axes;
} ingot_type;

/* ---- Attributes ---- */

/* Exactly one of the four pointers is not null, and has `count` items. */
typedef struct ingot_attribute {
  const char* name;
  const int64_t* integers;
  const float* reals;
  const char* const* texts;
  const ingot_tensor* tensor;
  size_t count;
  int32_t is_list; /* if not, the count is 1 */
} ingot_attribute;

typedef struct ingot_attributes {
  const ingot_attribute* items;
  size_t count;
} ingot_attributes;

/* Null if there is none of that name. */
static inline const ingot_attribute* ingot_find(ingot_attributes attributes, const char* name) {
  for (size_t i = 0; i < attributes.count; ++i) {
    if (__builtin_strcmp(attributes.items[i].name, name) == 0) return &attributes.items[i];
  }
  return 0; /* NOLINT(modernize-use-nullptr) */
}

/* ---- Operators ---- */

/* What a type rule reads, and what it fills in. */
typedef struct ingot_typing {
  ingot_attributes attributes;
  const ingot_type* inputs;
  size_t input_count;
  /* Fails the compilation if the two can never be equal, and else any run in which they are not.
   * `what` names them, such as "the widths". */
  void (*require_equal)(struct ingot_typing* typing, ingot_extent a, ingot_extent b,
                        const char* what);

  ingot_type outputs[INGOT_MAX_OUTPUTS];
  size_t output_count;         /* 1 to begin with */
  ingot_extent scratch;        /* bytes for the compute function; 0 to begin with */
  ingot_extent thread_scratch; /* bytes for each thread in its parallel_for; 0 to begin with */
} ingot_typing;

typedef struct ingot_view {
  ingot_dtype dtype;
  int32_t rank;
  const int64_t* dims;
  const int64_t* strides; /* in elements; 0 along an axis of size 1 */
  int64_t size;           /* the product of the dims */
  void* data;
} ingot_view;

/* Does the items from `begin` up to `end`, while other threads do others. */
typedef ingot_problem ingot_loop(void* closure, int64_t begin, int64_t end, void* thread_scratch);

/* Outputs are dense and row-major. They and both kinds of scratch start with undefined contents,
 * and scratch is aligned to 64 bytes. Inputs must not be written to. */
typedef struct ingot_call {
  ingot_attributes attributes;
  const ingot_view* inputs;
  size_t input_count;
  const ingot_view* outputs;
  size_t output_count;
  /* To be set: the size along each bounded axis of each output, in order. The output is then that
   * corner of its view, whose dims are the bounds. */
  int64_t* sizes;
  void* scratch;
  /* Shares `count` items among the model's threads, and returns when all are done. `cycles` is the
   * rough cost of one. Loops do not nest. A problem in a loop fails the run. */
  ingot_problem (*parallel_for)(const struct ingot_call* call, int64_t count, double cycles,
                                ingot_loop* loop, void* closure);
} ingot_call;

typedef struct ingot_operator {
  const char* name;    /* with its domain, such as "com.example.Swirl" */
  int64_t version;     /* a .ingot file runs only with the version that it was compiled for */
  int32_t input_count; /* or INGOT_UNKNOWN for any number */
  ingot_problem (*infer)(ingot_typing* typing);
  /* Runs on the thread that runs the model, so concurrent runs call it concurrently. */
  ingot_problem (*compute)(const ingot_call* call);
  int32_t takes_strides; /* if 0, inputs are dense and row-major, copied if need be */
} ingot_operator;

/* ---- Graphs and rewrites: <ingot/graph.hpp> wraps these for C++ ---- */

typedef uint32_t ingot_value;
#define INGOT_NO_VALUE UINT32_MAX

/* An operator of ONNX's newest opset, or a custom one. */
typedef struct ingot_node {
  const char* op;
  const char* name;          /* for errors and profiles */
  const ingot_value* inputs; /* INGOT_NO_VALUE leaves out an optional one */
  size_t input_count;
  ingot_attributes attributes;
  size_t output_count;
} ingot_node;

/* A value as `ingot info --graph` shows it. Valid for as long as the graph. */
typedef struct ingot_value_info {
  ingot_type type;
  const void* constant; /* its elements, or null if they are not known */
  /* The primitive that makes it, the function of a Map, or a custom operator; "" for an input. */
  const char* op;
  const ingot_value* inputs;
  size_t input_count;
  const double* fields; /* the primitive's numbers, in order, with NaN for a formula */
  size_t field_count;
  int32_t is_private; /* in a rewrite: it is read once, and is no output */
} ingot_value_info;

/* For one thread at a time. A rewrite cannot add dims, inputs or outputs. */
typedef struct ingot_graph ingot_graph;
struct ingot_graph {
  /* `most` may be INGOT_UNKNOWN. */
  ingot_problem (*dim)(ingot_graph* graph, const char* name, int64_t least, int64_t most,
                       ingot_extent* dim);
  ingot_problem (*input)(ingot_graph* graph, const char* name, const ingot_type* type,
                         ingot_value* value);
  ingot_problem (*output)(ingot_graph* graph, const char* name, ingot_value value);
  /* Copies the data. */
  ingot_problem (*constant)(ingot_graph* graph, const ingot_tensor* tensor, ingot_value* value);
  /* A list of int64, such as Reshape takes. */
  ingot_problem (*sizes)(ingot_graph* graph, const ingot_extent* sizes, size_t count,
                         ingot_value* value);
  ingot_problem (*add)(ingot_graph* graph, const ingot_node* node, ingot_value* outputs);
  ingot_problem (*describe)(ingot_graph* graph, ingot_value value, const ingot_value_info** info);
};

/* `apply` looks back from a value and may build another of the same type to take its place. It
 * removes nothing: what loses its last reader goes. `replacement` starts as INGOT_NO_VALUE. */
typedef struct ingot_rewrite {
  const char* name;
  const char* summary;
  ingot_problem (*apply)(ingot_graph* graph, ingot_value value, ingot_value* replacement);
} ingot_rewrite;

typedef struct ingot_plugin {
  int32_t interface_version; /* INGOT_PLUGIN_VERSION */
  const ingot_operator* operators;
  size_t operator_count;
  const ingot_rewrite* rewrites;
  size_t rewrite_count;
} ingot_plugin;

INGOT_API extern const ingot_plugin ingot_plugin_contents; /* NOLINT(*-identifier-naming) */

/* ---- For programs that link to the full library ---- */

/* Gives an empty graph for ingot_graph_free. */
INGOT_API ingot_status ingot_graph_create(const ingot_option* options, size_t count,
                                          ingot_graph** graph);
/* Gives a model for ingot_model_free. The graph may grow and be compiled again. */
INGOT_API ingot_status ingot_graph_compile(ingot_graph* graph, int threads, ingot_model** model);
INGOT_API void ingot_graph_free(ingot_graph* graph);

#ifdef __cplusplus
}
#endif

#endif /* INGOT_PLUGIN_H */
