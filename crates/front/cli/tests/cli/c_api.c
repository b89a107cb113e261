/* Calls the small runtime wrongly in every way, from several threads, and across fork. */
#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <kernway.h>

#define CHECK(condition)                                                                         \
    do {                                                                                         \
        if (!(condition)) {                                                                      \
            fprintf(stderr, "line %d: %s\n  %s\n", __LINE__, #condition, kernway_last_error()); \
            exit(1);                                                                             \
        }                                                                                        \
    } while (0)
#define FAILS(call, result, words) CHECK((call) == (result) && strstr(kernway_last_error(), words))

enum { BATCH = 32, THREADS = 3 };

static kernway_session *session;
static float pixels[BATCH * 256];
static const size_t shape[] = {BATCH, 1, 16, 16};
static const kernway_tensor good = {"images", KERNWAY_F32, 4, shape, pixels, sizeof pixels};
static char answer[BATCH * sizeof(float)];
static atomic_int is_stopping;

static void opening(void) {
    kernway_session *s = (kernway_session *)&s;
    CHECK(!*kernway_last_error());
    FAILS(kernway_open(NULL, 0, 0, &s), KERNWAY_INVALID_ARGUMENT, "path is NULL");
    CHECK(!s);
    FAILS(kernway_open("digits.kwm", 0, 0, NULL), KERNWAY_INVALID_ARGUMENT, "session is NULL");
    FAILS(kernway_open("digits.kwm", -1, 0, &s), KERNWAY_INVALID_ARGUMENT, "threads");
    FAILS(kernway_open("digits.kwm", 0, 6, &s), KERNWAY_INVALID_ARGUMENT, "flags");
    FAILS(kernway_open("absent.kwm", 0, 0, &s), KERNWAY_IO, "absent.kwm");
    FAILS(kernway_open("digits.onnx", 0, 0, &s), KERNWAY_INVALID_MODULE, "kernway compile");
    FAILS(kernway_open("arm.kwm", 0, 0, &s), KERNWAY_UNAVAILABLE, "aarch64");
    FAILS(kernway_open("blas.kwm", 0, 0, &s), KERNWAY_UNAVAILABLE, "without --libs");
    FAILS(kernway_open_memory(NULL, 9, 0, 0, &s), KERNWAY_INVALID_ARGUMENT, "data is NULL");
    FAILS(kernway_open_memory(NULL, 0, 0, 0, &s), KERNWAY_INVALID_MODULE, "empty");

    static char room[1 << 20];
    char *file = room + 1;
    size_t bytes = fread(file, 1, sizeof room - 1, fopen("digits.kwm", "rb"));
    FAILS(kernway_open_memory(file, bytes - 1, 0, 0, &s), KERNWAY_INVALID_MODULE, "cut off");
    CHECK(kernway_open_memory(file, bytes, THREADS, 0, &session) == KERNWAY_OK);
    file[bytes - 1] ^= 1;
    FAILS(kernway_open_memory(file, bytes, 0, 0, &s), KERNWAY_INVALID_MODULE, "weights");
    CHECK(kernway_open_memory(file, bytes, 0, KERNWAY_TRUST_WEIGHTS, &s) == KERNWAY_OK);
    kernway_close(s);
    memset(room, 0, sizeof room);
}

static const kernway_tensor *confidence(kernway_outputs *outputs, const kernway_tensor *input) {
    CHECK(kernway_run(session, input, 1, outputs) == KERNWAY_OK);
    const kernway_tensor *found = kernway_outputs_find(outputs, "confidence");
    CHECK(found && found->dtype == KERNWAY_F32 && found->bytes == sizeof answer);
    return found;
}

static void run_rightly(kernway_outputs *outputs) {
    CHECK(!memcmp(confidence(outputs, &good)->data, answer, sizeof answer));
}

#define REFUSED(change, status, words)                                \
    do {                                                              \
        kernway_tensor t = good;                                      \
        change;                                                       \
        FAILS(kernway_run(session, &t, 1, outputs), status, words);   \
        CHECK(kernway_outputs_count(outputs) == 0);                   \
        run_rightly(outputs);                                         \
    } while (0)

static void running(kernway_outputs *outputs) {
    const size_t narrow[] = {BATCH, 1, 8, 32}, huge[] = {1ul << 40, 1ul << 40, 16, 16};
    REFUSED(t.name = NULL, KERNWAY_INVALID_ARGUMENT, "name is NULL");
    REFUSED(t.name = "image\xff", KERNWAY_INVALID_INPUT, "it takes \"images\"");
    REFUSED(t.dtype = 0, KERNWAY_INVALID_INPUT, "input \"images\": 0 is not a kernway_type");
    REFUSED(t.dtype = KERNWAY_I32, KERNWAY_INVALID_INPUT, "holds i32");
    REFUSED(t.rank = -1, KERNWAY_INVALID_INPUT, "rank");
    REFUSED(t.shape = NULL, KERNWAY_INVALID_ARGUMENT, "shape is NULL");
    REFUSED(t.shape = narrow, KERNWAY_INVALID_INPUT, "axis 2 must be 16");
    REFUSED(t.shape = huge, KERNWAY_LIMIT, "too large");
    REFUSED(t.shape = kernway_input(session, 0)->shape, KERNWAY_INVALID_INPUT, "KERNWAY_FREE");
    REFUSED(t.data = NULL, KERNWAY_INVALID_ARGUMENT, "data is NULL");
    REFUSED(t.bytes /= 4, KERNWAY_INVALID_INPUT, "32768 bytes, but 8192");
    REFUSED(t.bytes = -1, KERNWAY_INVALID_ARGUMENT, "length");

    const kernway_tensor twice[] = {good, good};
    FAILS(kernway_outputs_find(outputs, "digits"), NULL, "\"digit\"");
    FAILS(kernway_outputs_find(outputs, NULL), NULL, "name is NULL");
    FAILS(kernway_outputs_at(outputs, 2), NULL, "no output 2");
    FAILS(kernway_run(session, kernway_outputs_at(outputs, 0), 1, outputs), KERNWAY_INVALID_INPUT, "no input");
    FAILS(kernway_run(session, twice, 2, outputs), KERNWAY_INVALID_INPUT, "twice");
    FAILS(kernway_run(session, NULL, 0, outputs), KERNWAY_INVALID_INPUT, "missing");
    FAILS(kernway_run(session, NULL, 1, outputs), KERNWAY_INVALID_ARGUMENT, "inputs is NULL");
    FAILS(kernway_run(NULL, &good, 1, outputs), KERNWAY_INVALID_ARGUMENT, "session is NULL");
    FAILS(kernway_run(session, &good, 1, NULL), KERNWAY_INVALID_ARGUMENT, "outputs is NULL");
    FAILS(kernway_run_cached(session, NULL, &good, 1, outputs), KERNWAY_INVALID_ARGUMENT, "cache is NULL");
    kernway_cache *cache;
    FAILS(kernway_cache_new(session, 8, &cache), KERNWAY_INVALID_INPUT, "--keep-cache");
    FAILS(kernway_input(session, 1), NULL, "no input 1");
    CHECK(!kernway_target(NULL) && !kernway_output(NULL, 0) && !kernway_outputs_at(NULL, 0));
    CHECK(!kernway_input_count(NULL) && !kernway_outputs_count(NULL) && !kernway_cache_positions(NULL));
    CHECK(kernway_type_size(KERNWAY_BF16) == 2 && !kernway_type_size(8));
    kernway_close(NULL), kernway_outputs_free(NULL), kernway_cache_free(NULL);

    static char odd[sizeof pixels + 1];
    kernway_tensor misaligned = good;
    misaligned.data = memcpy(odd + 1, pixels, sizeof pixels);
    CHECK(!memcmp(confidence(outputs, &misaligned)->data, answer, sizeof answer));
}

static void *keep_running(void *unused) {
    kernway_outputs *outputs = kernway_outputs_new();
    CHECK(!*kernway_last_error());
    while (!is_stopping) run_rightly(outputs);
    kernway_outputs_free(outputs);
    return unused;
}

static int thread_count(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

/* Each child runs `depth` times, in itself and its descendants, and then closes the session. */
static void fork_and_run(kernway_outputs *outputs, int depth) {
    pid_t child = fork();
    if (child == 0) {
        /* This only turns a hang into a failure. */
        alarm(120);
        if (depth > 0) {
            run_rightly(outputs);
            CHECK(thread_count() == THREADS);
            fork_and_run(outputs, depth - 1);
        }
        kernway_close(session);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    for (int i = 0; i < BATCH * 256; i++) pixels[i] = i * 7 % 11 / 10.0f;
    opening();
    kernway_outputs *outputs = kernway_outputs_new();
    memcpy(answer, confidence(outputs, &good)->data, sizeof answer);
    running(outputs);

    pthread_t other;
    CHECK(!pthread_create(&other, NULL, keep_running, NULL));
    for (int round = 0; round < 6; round++) {
        run_rightly(outputs);
        fork_and_run(outputs, round % 3);
    }
    is_stopping = 1;
    pthread_join(other, NULL);

    run_rightly(outputs);
    kernway_close(session);
    CHECK(kernway_outputs_find(outputs, "digit")->shape[0] == BATCH);
    kernway_outputs_free(outputs);
    puts("all went as expected");
}
