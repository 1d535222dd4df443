/* Uses model.h as callers do, on the two models of test_library.py. Its argument names a test. */
#define _DEFAULT_SOURCE

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"
#include "other/model.h"

#define CHECK(holds) \
    ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))
#define FAILS(call, status, words) \
    (CHECK((call) == (status)), CHECK(strstr(message.text, words) || !puts(message.text)))

enum { WIDTH = 64, ROWS = 10 };
enum { IDS, SCALE, PAST };
enum { PRESENT, PLACES, FIXED, SAME_IDS };

static model_handle *handle;
static model_message message;

typedef struct {
    model_tensor in[MODEL_INPUTS], out[MODEL_OUTPUTS];
    int64_t ids[1000];
    float scale[1000];
} Call;

/* Row r of the table is all r, so `present` gains rows of ids[n] * scale[n]. */
static void prepare(Call *call, int count) {
    memset(call, 0, sizeof *call);
    for (int n = 0; n < MODEL_INPUTS; n++) call->in[n] = *model_input(n);
    for (int n = 0; n < count; n++) call->ids[n] = n % ROWS, call->scale[n] = (float)count;
    call->in[IDS].data = call->ids, call->in[IDS].capacity = count * sizeof(int64_t);
    call->in[SCALE].data = call->scale, call->in[SCALE].capacity = sizeof call->scale;
    call->in[IDS].shape[0] = call->in[SCALE].shape[0] = count;
    call->in[PAST].shape[0] = 0;
}

static model_status run(Call *call) { return model_run(handle, call->in, call->out, &message); }

static void check_rows(const model_tensor *present, int count, int steps) {
    CHECK(present->rank == 2 && present->type == MODEL_FLOAT32);
    CHECK(present->shape[0] == count * steps && present->shape[1] == WIDTH);
    for (int n = 0; n < count * steps * WIDTH; n++)
        CHECK(((float *)present->data)[n] == (float)(n / WIDTH % count % ROWS * count));
}

static void finish(Call *call) {
    for (int n = 0; n < MODEL_OUTPUTS; n++) model_release(&call->out[n]);
}

static void queries(void) {
    CHECK(!model_input(-1) && !model_input(MODEL_INPUTS) && !model_output(MODEL_OUTPUTS));
    const model_tensor *past = model_input(PAST), *fixed = model_output(FIXED);
    CHECK(!strcmp(past->name, "past") && past->type == MODEL_FLOAT32 && past->rank == 2);
    CHECK(past->shape[0] == -1 && past->shape[1] == WIDTH && !past->data);
    CHECK(fixed->type == MODEL_INT16 && fixed->rank == 1 && fixed->shape[0] == 3);

    Call call;
    prepare(&call, 7);
    call.in[PAST].shape[0] = 1000000000;
    CHECK(model_shapes(handle, call.in, call.out, NULL) == MODEL_OK);
    CHECK(!strcmp(call.out[PRESENT].name, "present") && !call.out[PRESENT].data);
    CHECK(call.out[PRESENT].shape[0] == 1000000007 && call.out[SAME_IDS].shape[0] == 7);
    CHECK(call.out[PLACES].shape[0] == 1 && call.out[PLACES].shape[1] == -1);
    call.in[PAST].shape[1] = 3;
    FAILS(model_shapes(handle, call.in, call.out, &message), MODEL_ERROR_SHAPE, "[P, 64]");
}

static void results(void) {
    Call call;
    for (int count = 1; count < 1000; count *= 3) {
        prepare(&call, count);
        CHECK(run(&call) == MODEL_OK && !*message.text);
        check_rows(&call.out[PRESENT], count, 1);
        CHECK(call.out[PLACES].shape[1] == count - (count + ROWS - 1) / ROWS);
        CHECK(((int16_t *)call.out[FIXED].data)[2] == -3);
        CHECK(!memcmp(call.out[SAME_IDS].data, call.ids, count * sizeof(int64_t)));
        finish(&call);
        finish(&call);
    }
    prepare(&call, 2);
    CHECK(run(&call) == MODEL_OK);
    void *first = call.out[PRESENT].data;
    CHECK(run(&call) == MODEL_OK && call.out[PRESENT].data == first);
    model_close(handle);
    handle = NULL;
    check_rows(&call.out[PRESENT], 2, 1);
    finish(&call);
}

static void feeding_back(void) {
    Call call;
    for (int swaps = 0; swaps < 2; swaps++) {
        prepare(&call, 30);
        for (int steps = 1; steps < 40; steps++) {
            CHECK(run(&call) == MODEL_OK);
            check_rows(&call.out[PRESENT], 30, steps);
            model_tensor spare = call.in[PAST];
            call.in[PAST] = call.out[PRESENT];
            if (swaps) call.out[PRESENT] = spare;
        }
        if (swaps) model_release(&call.in[PAST]);
        finish(&call);
    }
}

static void own_buffers(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = 3 * WIDTH * sizeof(float);
    char *pages = mmap(NULL, 4 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int n = 0; n < 4; n += 2) CHECK(!mprotect(pages + n * page, page, PROT_READ | PROT_WRITE));
    Call call;
    prepare(&call, 3);
    call.in[SCALE].capacity = 3 * sizeof(float);
    call.in[SCALE].data = memcpy(pages + page - 3 * sizeof(float), call.scale, 3 * sizeof(float));
    call.in[IDS].capacity = 1000;
    call.in[IDS].data = memcpy(pages + 1, call.ids, 3 * sizeof(int64_t));
    void *own = call.out[PRESENT].data = pages + 3 * page - bytes;
    call.out[PRESENT].capacity = bytes - 1;
    FAILS(run(&call), MODEL_ERROR_CAPACITY, "output 'present' has 768 bytes");
    call.out[PRESENT].capacity = bytes;
    CHECK(run(&call) == MODEL_OK);
    finish(&call);
    CHECK(call.out[PRESENT].data == own);
    check_rows(&call.out[PRESENT], 3, 1);
}

static void errors(void) {
    Call call;
    prepare(&call, 500);
    CHECK(run(&call) == MODEL_OK);
#define SPOILT(field, value, status, words) \
    do { \
        int64_t kept = field; \
        field = value; \
        FAILS(run(&call), status, words); \
        CHECK(model_run(handle, call.in, call.out, NULL) == status); \
        field = kept; \
        CHECK(run(&call) == MODEL_OK); \
        check_rows(&call.out[PRESENT], 500, 1); \
    } while (0)
    SPOILT(call.in[IDS].type, MODEL_INT32, MODEL_ERROR_TYPE, "input 'ids' must be int64");
    SPOILT(call.in[IDS].rank, 1000, MODEL_ERROR_SHAPE, "[N], but its rank is 1000");
    SPOILT(call.in[PAST].shape[1], 63, MODEL_ERROR_SHAPE, "[P, 64], not [0, 63]");
    SPOILT(call.in[PAST].shape[0], -1, MODEL_ERROR_SHAPE, "not [-1, 64]");
    SPOILT(call.in[SCALE].shape[0], 1, MODEL_ERROR_SHAPE, "has N = 1, but input 'ids' has 500");
    SPOILT(call.in[PAST].shape[0], INT64_MAX, MODEL_ERROR_MEMORY, "overflow");
    SPOILT(call.in[PAST].shape[0], 1, MODEL_ERROR_CAPACITY, "input 'past' has 256 bytes");
    SPOILT(call.in[IDS].capacity, 3999, MODEL_ERROR_CAPACITY, "a capacity of 3999");
    SPOILT(call.ids[499], ROWS, MODEL_ERROR_VALUE, "out of");
    FAILS(model_run(NULL, call.in, call.out, &message), MODEL_ERROR_ARGUMENT, "NULL");
    FAILS(model_run(handle, NULL, call.out, &message), MODEL_ERROR_ARGUMENT, "NULL");
    FAILS(model_run(handle, call.in, NULL, &message), MODEL_ERROR_ARGUMENT, "NULL");
    finish(&call);

    model_handle *none = handle;
    FAILS(model_open("model.weights", 0, &none, &message), MODEL_ERROR_ARGUMENT, "not 0");
    CHECK(!none);
    FAILS(model_open(NULL, 1, &none, &message), MODEL_ERROR_ARGUMENT, "NULL");
    FAILS(model_open("model.weights", 1, NULL, &message), MODEL_ERROR_ARGUMENT, "NULL");
    FAILS(model_open("absent", 1, &none, &message), MODEL_ERROR_FILE, "absent: cannot read: No");
    FAILS(model_open("other", 1, &none, &message), MODEL_ERROR_FILE, "directory");
    FAILS(model_open("model.h", 1, &none, &message), MODEL_ERROR_WEIGHTS, "not a file of");
    FAILS(model_open("other/model.weights", 1, &none, &message), MODEL_ERROR_WEIGHTS, "another");
    model_close(NULL);
    model_release(NULL);
}

static void *repeatedly(void *count) {
    Call call;
    prepare(&call, *(int *)count);
    for (int n = 0; n < 30; n++) {
        CHECK(model_run(handle, call.in, call.out, NULL) == MODEL_OK);
        check_rows(&call.out[PRESENT], *(int *)count, 1);
        if (n % 3 == 0) finish(&call);
    }
    finish(&call);
    return NULL;
}

static void threads(void) {
    pthread_t callers[4];
    int counts[4] = {1, 400, 700, 999};
    for (int n = 0; n < 4; n++) CHECK(!pthread_create(&callers[n], NULL, repeatedly, &counts[n]));
    for (int n = 0; n < 4; n++) CHECK(!pthread_join(callers[n], NULL));
}

static void forking(void) {
    int count = 999, status;
    repeatedly(&count);
    usleep(20000); /* until the workers sleep */
    pid_t child = fork();
    repeatedly(&count);
    if (!child) model_close(handle), _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void two_models(void) {
    other_handle *second;
    other_message words;
    float a[2] = {1, 2}, b[2] = {10, 20};
    other_tensor in[OTHER_INPUTS] = {*other_input(0), *other_input(1)}, sum = {0};
    in[0].data = a, in[1].data = b;
    for (int n = 0; n < 2; n++) in[n].capacity = sizeof a, in[n].shape[0] = 2;
    CHECK(other_open("other/model.weights", 1, &second, NULL) == OTHER_OK);
    CHECK(other_run(second, in, &sum, NULL) == OTHER_OK && ((float *)sum.data)[1] == 22);

    in[1].shape[0] = 1; /* it would broadcast, but the program takes such sizes to be equal */
    CHECK(other_shapes(second, in, &sum, NULL) == OTHER_ERROR_UNSUPPORTED);
    CHECK(other_run(second, in, &sum, &words) == OTHER_ERROR_UNSUPPORTED);
    CHECK(strstr(words.text, "(Add)") && strstr(words.text, "size 0 of 'b' = 1"));
    other_release(&sum);
    other_close(second);
    results();
}

int main(int count, char **words) {
    int ran = 0;
    CHECK(count == 2 && model_open("model.weights", 3, &handle, &message) == MODEL_OK);
#define TEST(name) \
    if (!strcmp(words[1], #name)) name(), ran = 1
    TEST(queries);
    TEST(results);
    TEST(feeding_back);
    TEST(own_buffers);
    TEST(errors);
    TEST(threads);
    TEST(forking);
    TEST(two_models);
    model_close(handle);
    return !ran;
}
