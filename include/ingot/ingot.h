/* Ingot's C interface. docs/c-api.md has examples.
 *
 * Unless a comment says otherwise, a pointer argument is borrowed for the length of the call, and
 * strings are UTF-8. A function that fails changes nothing that was bound or set earlier. */
#ifndef INGOT_INGOT_H
#define INGOT_INGOT_H

#include <stddef.h>
#include <stdint.h>

#define INGOT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Enumerations are plain integers, so that their width is the same for every compiler. */
typedef int32_t ingot_status;
#define INGOT_OK 0
#define INGOT_INVALID_MODEL 1     /* the model breaks ONNX's rules: fix the model */
#define INGOT_UNSUPPORTED 2       /* valid, but this library lacks something that it needs */
#define INGOT_INVALID_ARGUMENT 3  /* a wrong option, tensor or buffer: fix the call */
#define INGOT_INVALID_FILE 4      /* a .ingot file is damaged or newer: compile it again */
#define INGOT_IO_ERROR 5          /* the system refused to read or write a file */
#define INGOT_ASSUMPTION_FAILED 6 /* compile again with the option that the message names */
#define INGOT_RUN_ERROR 7         /* the data made a step fail, or memory ran out */
#define INGOT_INTERNAL_ERROR 8    /* a fault in Ingot */

/* Types narrower than a byte take a byte an element. */
typedef int32_t ingot_dtype;
#define INGOT_FLOAT32 0
#define INGOT_FLOAT64 1
#define INGOT_INT8 2
#define INGOT_INT16 3
#define INGOT_INT32 4
#define INGOT_INT64 5
#define INGOT_UINT8 6
#define INGOT_UINT16 7
#define INGOT_UINT32 8
#define INGOT_UINT64 9
#define INGOT_BOOL 10
#define INGOT_FLOAT16 11
#define INGOT_BFLOAT16 12
#define INGOT_FLOAT8_E4M3FN 13
#define INGOT_FLOAT8_E4M3FNUZ 14
#define INGOT_FLOAT8_E5M2 15
#define INGOT_FLOAT8_E5M2FNUZ 16
#define INGOT_FLOAT8_E8M0FNU 17
#define INGOT_FLOAT4_E2M1FN 18
#define INGOT_INT4 19
#define INGOT_UINT4 20
#define INGOT_INT2 21
#define INGOT_UINT2 22

typedef int32_t ingot_device;
#define INGOT_CPU 0
#define INGOT_CUDA 1 /* for a model that is compiled with {"device", "cuda"} */

/* In the place of a size or a rank. */
#define INGOT_UNKNOWN (-1)

typedef struct ingot_model ingot_model;     /* any number of threads may share one */
typedef struct ingot_context ingot_context; /* a call while another is under way is an error */

/* Dense and row-major. `data` is aligned to an element, and has room for `nbytes`, which is at
 * least what the dims need. Ingot writes to it only where it is an output. */
typedef struct ingot_tensor {
  const char* name;
  ingot_dtype dtype;
  int32_t rank;
  const int64_t* dims;
  void* data;
  size_t nbytes;
  ingot_device device;
} ingot_tensor;

/* An option of `ingot compile` without its dashes, such as {"dim", "batch=1..32"}. */
typedef struct ingot_option {
  const char* key;
  const char* value;
} ingot_option;

INGOT_API const char* ingot_version(void);
/* The message of the latest failure on this thread, valid until the next. */
INGOT_API const char* ingot_last_error(void);

/* Each of these four gives a model for ingot_model_free. Zero threads are one for each core. The
 * runtime-only library answers INGOT_UNSUPPORTED to an ONNX model. */
INGOT_API ingot_status ingot_model_compile(const char* path, const ingot_option* options,
                                           size_t count, int threads, ingot_model** model);
INGOT_API ingot_status ingot_model_load(const char* path, int threads, ingot_model** model);
/* A .ingot file takes only the option "plugin". */
INGOT_API ingot_status ingot_model_load_with(const char* path, const ingot_option* options,
                                             size_t count, int threads, ingot_model** model);
/* The memory must outlive the model and its contexts, unchanged. The weights of a .ingot are read
 * where they are if `data` is aligned to 64 bytes, and are copied otherwise. */
INGOT_API ingot_status ingot_model_load_memory(const void* data, size_t nbytes, int threads,
                                               ingot_model** model);
/* `side_file` may be null. */
INGOT_API ingot_status ingot_model_save(const ingot_model* model, const char* path,
                                        const char* side_file);
/* Contexts keep what they need of their model, so they may be freed later. Null is ignored. */
INGOT_API void ingot_model_free(ingot_model* model);

/* Binds weights that were left out when compiling, for runs that start from now on. Their data must
 * stay valid until they are bound again and earlier runs have ended, or the model and its contexts
 * are freed. With `pack`, runs read a faster private copy, which takes the full library.
 * They lie on the model's device, or with `pack` on the CPU. */
INGOT_API ingot_status ingot_model_bind(ingot_model* model, const ingot_tensor* weights,
                                        size_t count, int pack);

typedef struct ingot_dim {
  const char* name; /* a symbol or a formula; empty if the size is fixed */
  int64_t least;
  int64_t most; /* or INGOT_UNKNOWN */
} ingot_dim;

typedef struct ingot_size {
  int64_t nbytes;        /* the most that is needed, or INGOT_UNKNOWN */
  const char* unbounded; /* the dims to blame for INGOT_UNKNOWN, joined by ", " */
} ingot_size;

typedef struct ingot_tensor_desc {
  const char* name;
  ingot_dtype dtype;
  int32_t rank;
  const ingot_dim* dims;
  const char* layout;
  ingot_size size;
} ingot_tensor_desc;

typedef struct ingot_tensor_list {
  const ingot_tensor_desc* items;
  size_t count;
} ingot_tensor_list;

typedef struct ingot_region {
  ingot_device device;
  int32_t is_movable; /* its address may change between runs */
  int64_t alignment;
  ingot_size size;
} ingot_region;

/* It owns all that it points to. */
typedef struct ingot_report {
  ingot_tensor_list inputs;
  ingot_tensor_list outputs;
  ingot_tensor_list unbound_weights;
  ingot_tensor_list states;
  ingot_region weights;
  ingot_region state;
  ingot_region workspace;
  ingot_region growable;
  int64_t lower_bound;   /* the most of the workspace that is live at once, or INGOT_UNKNOWN */
  int64_t without_reuse; /* the sum of the workspace's buffers, or INGOT_UNKNOWN */
} ingot_report;

/* Gives a report for ingot_report_free, without touching the weights. Only the names and dims of
 * `shapes` are read. Dims that they leave open count at the top of their ranges. */
INGOT_API ingot_status ingot_model_report(const ingot_model* model, const ingot_tensor* shapes,
                                          size_t count, const ingot_report** report);
INGOT_API void ingot_report_free(const ingot_report* report);

/* Gives a context for ingot_context_free. */
INGOT_API ingot_status ingot_context_create(ingot_model* model, ingot_context** context);
INGOT_API void ingot_context_free(ingot_context* context);

/* Later runs use this memory, which stays the caller's and holds nothing between runs. It lies
 * on the model's device. Null with a size of zero goes back to memory of the context's own. */
INGOT_API ingot_status ingot_context_set_workspace(ingot_context* context, void* data,
                                                   size_t nbytes);

/* Later runs of a CUDA model put their work on this cudaStream_t, where null is CUDA's default
 * stream. They still wait for that work before they return. */
INGOT_API ingot_status ingot_context_set_stream(ingot_context* context, void* stream);

/* Reads the inputs in place. Outputs in `out` are written there, and must have their exact dims. */
INGOT_API ingot_status ingot_context_run(ingot_context* context, const ingot_tensor* inputs,
                                         size_t input_count, const ingot_tensor* out,
                                         size_t out_count);
/* An output of the latest run. What `output` points to is the context's, and stays valid until the
 * next run, which may take it as an input. */
INGOT_API ingot_status ingot_context_output(ingot_context* context, const char* name,
                                            ingot_tensor* output);

/* A state goes by the name of its input. What `state` points to is the context's, and stays valid
 * until the next call on the context. */
INGOT_API ingot_status ingot_context_get_state(ingot_context* context, const char* name,
                                               ingot_tensor* state);
/* Copies the data. */
INGOT_API ingot_status ingot_context_set_state(ingot_context* context, const ingot_tensor* state);
/* The next run starts from zeros, in the smallest shapes that fit its other inputs. */
INGOT_API ingot_status ingot_context_reset_state(ingot_context* context);

#ifdef __cplusplus
}
#endif

#endif /* INGOT_INGOT_H */
