/* An example of model.h, which runs the model on NumPy files.
 *
 *     cc run.c model.o -lm -lpthread -o run
 *     ./run [--threads N] [--repeat N] model.weights IN.npy... OUT.npy...
 *
 * Inputs and outputs are in the model's order. --repeat runs N more times, and prints the median.
 */
#define _XOPEN_SOURCE 700

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

enum { FAILED = 2, LONGEST_HEADER = 65535, MOST_REPEATS = 10000000 };

typedef struct {
    int type;
    char kind; /* NumPy's letter */
    size_t width;
    const char *name;
} Element;

static const Element elements[] = {
    {MODEL_FLOAT32, 'f', 4, "float32"}, {MODEL_FLOAT64, 'f', 8, "float64"},
    {MODEL_FLOAT16, 'f', 2, "float16"}, {MODEL_BOOL, 'b', 1, "bool"},
    {MODEL_INT8, 'i', 1, "int8"},       {MODEL_UINT8, 'u', 1, "uint8"},
    {MODEL_INT16, 'i', 2, "int16"},     {MODEL_UINT16, 'u', 2, "uint16"},
    {MODEL_INT32, 'i', 4, "int32"},     {MODEL_UINT32, 'u', 4, "uint32"},
    {MODEL_INT64, 'i', 8, "int64"},     {MODEL_UINT64, 'u', 8, "uint64"},
};

static const Element *element_of(const model_tensor *tensor) {
    const Element *element = elements;
    while (element->type != tensor->type) element++;
    return element;
}

/* SIZE_MAX if it is too large for any memory. */
static size_t bytes_of(const model_tensor *tensor) {
    size_t bytes = element_of(tensor)->width;
    for (int axis = 0; axis < tensor->rank; axis++) {
        size_t size = (size_t)tensor->shape[axis];
        bytes = size && bytes > SIZE_MAX / 2 / size ? SIZE_MAX : bytes * size;
    }
    return bytes;
}

/* Reading .npy files. These functions return NULL, or what is wrong. */

static const char *skip_spaces(const char *text) { return text + strspn(text, " \t\r\n"); }

/* In a header such as {'descr': '<f4', 'fortran_order': False, 'shape': (1, 3), } */
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    found = found ? strchr(found, ':') : NULL;
    return found ? skip_spaces(found + 1) : "";
}

static const char *parse_sizes(const char *text, model_tensor *tensor) {
    if (*text != '(') return "its header has no shape";
    tensor->rank = 0;
    for (text = skip_spaces(text + 1); *text != ')'; text = skip_spaces(text + (*text == ','))) {
        char *end;
        if (*text < '0' || *text > '9') return "its header has a bad shape";
        if (tensor->rank == MODEL_MAX_RANK) return "it has more dimensions than any input";
        errno = 0;
        tensor->shape[tensor->rank++] = strtoll(text, &end, 10);
        text = skip_spaces(end);
        if (errno || (*text != ',' && *text != ')')) return "its header has a bad shape";
    }
    return NULL;
}

static const char *read_header(FILE *file, char header[LONGEST_HEADER + 1]) {
    unsigned char start[12] = {0};
    if (fread(start, 1, 10, file) != 10 || memcmp(start, "\x93NUMPY", 6) != 0)
        return ferror(file) ? strerror(errno) : "it is not a .npy file";
    if (start[6] < 1 || start[6] > 3) return "it has an unknown version of the .npy format";
    if (start[6] > 1 && fread(start + 10, 1, 2, file) != 2) return "it is cut short";
    if (start[10] || start[11]) return "its header is too long";
    size_t length = start[8] | (size_t)start[9] << 8;
    if (fread(header, 1, length, file) != length) return "it is cut short";
    header[length] = '\0';
    return NULL;
}

static void swap_bytes(unsigned char *data, size_t bytes, size_t width) {
    for (unsigned char *first = data; first < data + bytes; first += width)
        for (unsigned char *low = first, *high = first + width - 1; low < high; low++, high--) {
            unsigned char kept = *low;
            *low = *high;
            *high = kept;
        }
}

/* NumPy saves a transposed array with its first axis running fastest. */
static const char *make_row_major(model_tensor *tensor) {
    size_t width = element_of(tensor)->width, count = bytes_of(tensor) / width;
    char *ordered = malloc(tensor->capacity);
    if (!ordered) return strerror(ENOMEM);
    for (size_t from = 0; from < count; from++) {
        size_t to = 0, rest = from;
        for (int axis = 0; axis < tensor->rank; axis++) {
            size_t size = (size_t)tensor->shape[axis];
            to = to * size + rest % size;
            rest /= size;
        }
        memcpy(ordered + to * width, (char *)tensor->data + from * width, width);
    }
    free(tensor->data);
    tensor->data = ordered;
    return NULL;
}

static const char *read_array(FILE *file, model_tensor *tensor) {
    static char header[LONGEST_HEADER + 1], complaint[80];
    const Element *element = element_of(tensor);
    const char *wrong = read_header(file, header);
    if (wrong || (wrong = parse_sizes(value_of(header, "shape"), tensor))) return wrong;
    const char *descr = value_of(header, "descr"), *order = value_of(header, "fortran_order");
    int transposed = strncmp(order, "True", 4) == 0;
    if (!transposed && strncmp(order, "False", 5) != 0) return "its header has no fortran_order";
    if (strlen(descr) < 5 || !strchr("<>|=", descr[1]) || descr[2] != element->kind ||
        descr[3] != '0' + (int)element->width || descr[4] != descr[0]) {
        snprintf(complaint, sizeof complaint, "its elements must be %s", element->name);
        return complaint;
    }

    struct stat status;
    size_t bytes = bytes_of(tensor);
    int regular = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode);
    if (bytes == SIZE_MAX || (regular && bytes > (size_t)status.st_size)) return "it is cut short";
    tensor->capacity = bytes + MODEL_PADDING;
    if (!(tensor->data = malloc(tensor->capacity))) return strerror(ENOMEM);
    if (fread(tensor->data, 1, bytes, file) != bytes) return "it is cut short";
    if (fgetc(file) != EOF) return "it is longer than its shape says";
    if (descr[1] == '>') swap_bytes(tensor->data, bytes, element->width);
    return transposed ? make_row_major(tensor) : NULL;
}

static const char *load(const char *path, model_tensor *tensor) {
    FILE *file = fopen(path, "rb");
    if (!file) return strerror(errno);
    const char *wrong = read_array(file, tensor);
    fclose(file);
    return wrong;
}

/* Writing them. */

static const char *write_array(const char *path, const model_tensor *tensor) {
    const Element *element = element_of(tensor);
    char header[160 + 24 * MODEL_MAX_RANK];
    int length = sprintf(header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (",
                         element->width > 1 ? '<' : '|', element->kind, (int)element->width);
    for (int axis = 0; axis < tensor->rank; axis++)
        length += sprintf(header + length, "%lld, ", (long long)tensor->shape[axis]);
    length += sprintf(header + length, "), }");
    while ((10 + length + 1) % 64) header[length++] = ' ';
    header[length++] = '\n';

    FILE *file = fopen(path, "wb");
    if (!file) return strerror(errno);
    fprintf(file, "\x93NUMPY%c%c%c%c%.*s", 1, 0, length & 255, length >> 8, length, header);
    fwrite(tensor->data, 1, bytes_of(tensor), file);
    int failed = ferror(file);
    return fclose(file) != 0 || failed ? strerror(errno) : NULL;
}

/* A plain file is replaced whole or not at all. */
static const char *save(const char *path, const model_tensor *tensor) {
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode)) return write_array(path, tensor);
    char *draft = malloc(strlen(path) + 32);
    if (!draft) return strerror(ENOMEM);
    sprintf(draft, "%s.%ld.tmp", path, (long)getpid());
    const char *wrong = write_array(draft, tensor);
    if (!wrong && rename(draft, path) != 0) wrong = strerror(errno);
    if (wrong) remove(draft);
    free(draft);
    return wrong;
}

/* Running the model. These functions return the exit code. */

static int complain(const char *path, const char *wrong) {
    fprintf(stderr, "%s%s%s\n", path, *path ? ": " : "", wrong);
    return FAILED;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int infer(model_handle *handle, model_tensor *inputs, model_tensor *outputs, int repeats) {
    model_message message;
    model_status status = model_run(handle, inputs, outputs, &message);
    double *times = calloc((size_t)repeats + 1, sizeof *times);
    if (!times) return complain("", strerror(ENOMEM));
    for (int n = 0; n < repeats && status == MODEL_OK; n++) {
        double began = milliseconds();
        status = model_run(handle, inputs, outputs, &message);
        times[n] = milliseconds() - began;
    }
    qsort(times, (size_t)repeats, sizeof *times, ascending);
    if (repeats && status == MODEL_OK) printf("%.4f ms a run\n", times[repeats / 2]);
    free(times);
    return status == MODEL_OK ? 0 : complain("", message.text);
}

static int process(char **paths, int threads, int repeats) {
    static model_tensor inputs[MODEL_INPUTS + 1], outputs[MODEL_OUTPUTS + 1];
    model_handle *handle;
    model_message message;
    const char *wrong;
    int code = 0;
    if (model_open(*paths++, threads, &handle, &message) != MODEL_OK)
        return complain("", message.text);
    for (int n = 0; n < MODEL_INPUTS && !code; n++, paths++) {
        inputs[n] = *model_input(n);
        if ((wrong = load(*paths, &inputs[n]))) code = complain(*paths, wrong);
    }
    if (!code) code = infer(handle, inputs, outputs, repeats);
    for (int n = 0; n < MODEL_OUTPUTS && !code; n++, paths++)
        if ((wrong = save(*paths, &outputs[n]))) code = complain(*paths, wrong);

    for (int n = 0; n < MODEL_INPUTS; n++) free(inputs[n].data);
    for (int n = 0; n < MODEL_OUTPUTS; n++) model_release(&outputs[n]);
    model_close(handle);
    return code;
}

static void describe(const char *kind, const model_tensor *tensor) {
    fprintf(stderr, "  %s ", kind);
    for (const unsigned char *c = (const unsigned char *)tensor->name; *c; c++)
        fprintf(stderr, *c < ' ' || *c > '~' ? "\\x%02x" : "%c", *c);
    fprintf(stderr, ": %s[", element_of(tensor)->name);
    for (int axis = 0; axis < tensor->rank; axis++) {
        fputs(axis ? ", " : "", stderr);
        fprintf(stderr, tensor->shape[axis] < 0 ? "?" : "%lld", (long long)tensor->shape[axis]);
    }
    fputs("]\n", stderr);
}

static int usage(void) {
    fputs("usage: run [--threads N] [--repeat N] WEIGHTS IN.npy... OUT.npy...\n", stderr);
    for (int n = 0; n < MODEL_INPUTS; n++) describe("input", model_input(n));
    for (int n = 0; n < MODEL_OUTPUTS; n++) describe("output", model_output(n));
    return FAILED;
}

int main(int count, char **words) {
    int threads = $threads, repeats = 0;
    for (count--, words++; count >= 2 && strncmp(*words, "--", 2) == 0; count -= 2, words += 2) {
        char *end;
        long number = strtol(words[1], &end, 10);
        if (*end || number < 1 || number > MOST_REPEATS) return usage();
        if (strcmp(*words, "--threads") == 0) threads = (int)number;
        else if (strcmp(*words, "--repeat") == 0) repeats = (int)number;
        else return usage();
    }
    return count == 1 + MODEL_INPUTS + MODEL_OUTPUTS ? process(words, threads, repeats) : usage();
}
