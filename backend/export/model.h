/* The interface of model.o, which `rewrite compile` has made for $target.
 *
 *     cc yours.c model.o -lm -lpthread
 *
 * The object has no global state. Several threads may call model_run and model_shapes with one
 * handle at once, each with outputs of its own.
 *
$ports
 */
#ifndef MODEL_H_INCLUDED
#define MODEL_H_INCLUDED

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MODEL_FORMAT_VERSION $version
#define MODEL_INPUTS $inputs
#define MODEL_OUTPUTS $outputs
#define MODEL_MAX_RANK $max_rank
/* An input is read where it lies if its capacity has this many bytes to spare; else it is copied. */
#define MODEL_PADDING $padding

typedef enum {
    MODEL_OK = 0,
    MODEL_ERROR_ARGUMENT = 1,    /* a null pointer, or a count of threads out of range */
    MODEL_ERROR_CPU = 2,         /* this CPU lacks an instruction that the object uses */
    MODEL_ERROR_FILE = 3,        /* the weights cannot be read */
    MODEL_ERROR_WEIGHTS = 4,     /* they are cut short, or belong to another object */
    MODEL_ERROR_MEMORY = 5,      /* the system gives no more memory or threads */
    MODEL_ERROR_TYPE = 6,        /* an input has another type than the model declares */
    MODEL_ERROR_SHAPE = 7,       /* an input has another shape than the model declares */
    MODEL_ERROR_CAPACITY = 8,    /* a buffer of yours is too small for its shape */
    MODEL_ERROR_UNSUPPORTED = 9, /* sizes that a node rejects, or that it is not compiled for */
    MODEL_ERROR_VALUE = 10       /* a bad element, such as an index out of range */
} model_status;

/* The types of elements, numbered as in ONNX. A bool is a byte, 0 or 1. */
enum {
    MODEL_FLOAT32 = 1, MODEL_UINT8 = 2, MODEL_INT8 = 3, MODEL_UINT16 = 4, MODEL_INT16 = 5,
    MODEL_INT32 = 6, MODEL_INT64 = 7, MODEL_BOOL = 9, MODEL_FLOAT16 = 10, MODEL_FLOAT64 = 11,
    MODEL_UINT32 = 12, MODEL_UINT64 = 13
};

typedef struct {
    const char *name; /* in UTF-8; it is never read */
    void *data;       /* the elements, in row-major order */
    size_t capacity;  /* the bytes of the buffer at data */
    void *owned;      /* equals data if model_run has allocated that; do not set it */
    int64_t type;
    int64_t rank;
    int64_t shape[MODEL_MAX_RANK];
} model_tensor;

/* What went wrong, in a line of text. Pass NULL for it if the status is enough. */
typedef struct {
    char text[$message_bytes];
} model_message;

typedef struct model_handle model_handle;

/* The name, type and shape of an input or an output, with -1 for each size that varies, and no
 * data. Copy it to start a tensor. NULL if there is no such index. */
const model_tensor *model_input(int index);
const model_tensor *model_output(int index);

/* Checks the CPU and maps the weights; do not write to that file while it is open. Up to `threads`
 * threads, from 1 to $max_threads, work on a run, the caller's among them. On failure *handle is NULL. */
model_status model_open(const char *weights, int threads, model_handle **handle,
                        model_message *message);

/* Sets the name, type and shape of each output for inputs of these shapes, and touches no data.
 * A size that depends on the inputs' elements is -1. */
model_status model_shapes(model_handle *handle, const model_tensor *inputs, model_tensor *outputs,
                          model_message *message);

/* Runs the model on MODEL_INPUTS inputs, and fills in MODEL_OUTPUTS outputs. An output's data is
 *
 *   - NULL: it is allocated, with padding. Call model_release when you are done with it.
 *   - from an earlier run: it is used again, or replaced by a larger buffer.
 *   - your own, with its capacity: the result is copied there.
 *
 * An output may be an input of the next run. After an error the outputs' elements are undefined,
 * but they may still need model_release, and the handle stays usable. */
model_status model_run(model_handle *handle, const model_tensor *inputs, model_tensor *outputs,
                       model_message *message);

/* Frees data that model_run has allocated, before or after model_close. Leaves your own alone. */
void model_release(model_tensor *tensor);

/* Ends the threads and frees all else. No call may be using the handle. NULL is allowed. */
void model_close(model_handle *handle);

#ifdef __cplusplus
}
#endif

#endif
