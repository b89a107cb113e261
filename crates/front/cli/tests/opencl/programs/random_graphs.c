/* Random commands over eight queues, with just the edges that their conflicts need. It prints a hash of each read.
 * usage: random_graphs graph|serial SEEDS. `serial` runs the same commands one at a time on the first device. */
#include "rig.h"

enum { BUFFERS = 3, SIZE = 512 << 10, BLOCK = 16 << 10, QUEUES = 8, STEPS = 120, ROW = 1024, SIDE = 192 };
enum { IMAGE = BUFFERS, MOST = 8 * STEPS };
typedef struct { int object; size_t start, size; int writes; } Use;

static int serial, queue_index, use_count, gate_count, block_count, read_count;
static uint64_t state;
static cl_command_queue all_queues[QUEUES], queue;
static cl_mem objects[BUFFERS + 1];
static cl_kernel blend;
static struct { Use use; int queue; cl_event event; } uses[MOST];
static cl_event waits[2 * MOST], gates[MOST], event;
static cl_uint wait_count;
static void *blocks[MOST];
static struct { unsigned char *bytes; size_t size; } reads[MOST];

#define AFTER wait_count, wait_count ? waits : NULL, &event

static size_t below(size_t limit) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state % limit;
}

static void *noise(size_t size) {
    uint64_t *words = blocks[block_count++] = malloc(size + 8);
    for (size_t i = 0; i <= size / 8; i++) words[i] = below(UINT64_MAX);
    return words;
}

static void *result(size_t size) {
    reads[read_count].size = size;
    return reads[read_count++].bytes = noise(size);
}

static Use range(int object, size_t size, size_t unit, int writes) {
    return (Use){object, below((SIZE - size) / unit + 1) * unit, size, writes};
}

static void open_gates(void) {
    while (gate_count) {
        OK(clSetUserEventStatus(gates[--gate_count], CL_COMPLETE));
        OK(clReleaseEvent(gates[gate_count]));
    }
}

static void finish_all(void) {
    open_gates();
    for (int i = 0; i < QUEUES; i++) OK(clFinish(all_queues[i]));
    while (use_count) OK(clReleaseEvent(uses[--use_count].event));
}

static void pick_queue(int index) {
    queue_index = index, queue = all_queues[serial ? 0 : index], wait_count = 0;
}

/* Even queues are in order, and need no edges within themselves. */
static Use need(Use use) {
    for (int i = 0; i < use_count && !serial; i++) {
        Use other = uses[i].use;
        int overlaps = other.object == use.object && other.start < use.start + use.size &&
            use.start < other.start + other.size;
        int is_implied = uses[i].queue == queue_index && queue_index % 2 == 0;
        if (overlaps && (use.writes || other.writes) && !is_implied) waits[wait_count++] = uses[i].event;
    }
    return use;
}

static void used(Use use) {
    OK(clRetainEvent(event));
    uses[use_count].use = use, uses[use_count].queue = queue_index, uses[use_count++].event = event;
}

static void add_gate(void) {
    if (!serial) waits[wait_count++] = gates[gate_count++] = clCreateUserEvent(context, NULL);
}

static void enqueue_blend(Use to, Use from, cl_uint value) {
    cl_mem parts[] = {new_part(objects[to.object], to.start, to.size),
                      new_part(objects[from.object], from.start, from.size)};
    size_t items = to.size / 4, group = 64;
    for (int i = 0; i < 2; i++) OK(clSetKernelArg(blend, i, sizeof parts[i], &parts[i]));
    OK(clSetKernelArg(blend, 2, sizeof value, &value));
    OK(clEnqueueNDRangeKernel(queue, blend, 1, NULL, &items, &group, AFTER));
    for (int i = 0; i < 2; i++) OK(clReleaseMemObject(parts[i]));
}

/* The kernel is enqueued first and runs second: only the host orders the two. */
static void order_by_host(Use to, Use from) {
    int first = queue_index, second = (queue_index + 1 + below(QUEUES - 1)) % QUEUES;
    void *bytes = noise(from.size);
    finish_all();
    pick_queue(first);
    if (!serial) add_gate(), enqueue_blend(to, from, 7);
    OK(clEnqueueWriteBuffer(all_queues[serial ? 0 : second], objects[from.object], CL_TRUE, from.start, from.size,
        bytes, 0, NULL, NULL));
    if (serial) enqueue_blend(to, from, 7);
    open_gates();
}

static void random_step(void) {
    int a = below(BUFFERS), b = (a + 1 + below(BUFFERS - 1)) % BUFFERS, kind = below(16);
    size_t size = 4 * (1 + below(below(2) ? SIZE / 4 : 2048)), blocks_size = BLOCK * (1 + below(12));
    size_t rows = 1 + below(400), region[] = {1 + below(ROW / 2), rows, 1}, zero[] = {0, 0, 0};
    size_t pixels[] = {1 + below(SIDE), 1 + below(SIDE), 1};
    if (below(3) == 0) pixels[0] = pixels[1] = SIDE;
    size_t corner[] = {below(SIDE - pixels[0] + 1), 0, 0}, pixel_bytes = 4 * pixels[0] * pixels[1];
    corner[1] = below(SIDE - pixels[1] + 1);
    Use x = {0}, y = {0}, image = {IMAGE, 0, 1, 0};
    cl_int code;
    pick_queue(below(QUEUES));
    if (below(10) == 0) add_gate();
    switch (kind) {
    case 0:
        x = need(range(a, size, 4, 1));
        OK(clEnqueueWriteBuffer(queue, objects[a], CL_FALSE, x.start, size, noise(size), AFTER));
        break;
    case 1:
        x = need(range(a, size, 4, 0));
        OK(clEnqueueReadBuffer(queue, objects[a], CL_FALSE, x.start, size, result(size), AFTER));
        break;
    case 2:
        x = need(range(a, size, 4, 1));
        OK(clEnqueueFillBuffer(queue, objects[a], noise(4), 4, x.start, size, AFTER));
        break;
    case 3:
        x = need(range(a, size, 4, 1)), y = need(range(b, size, 4, 0));
        OK(clEnqueueCopyBuffer(queue, objects[b], objects[a], y.start, x.start, size, AFTER));
        break;
    case 4:
    case 5:
    case 6:
        x = need(range(a, blocks_size, BLOCK, 1)), y = need(range(b, blocks_size, BLOCK, 0));
        enqueue_blend(x, y, below(1000));
        break;
    case 7:
        x = need(range(a, rows * ROW, ROW, 1));
        OK(clEnqueueWriteBufferRect(queue, objects[a], CL_FALSE, (size_t[]){9, x.start / ROW, 0}, zero, region, ROW,
            0, 600, 0, noise(600 * rows), AFTER));
        break;
    case 8:
        x = need(range(a, rows * ROW, ROW, 0));
        OK(clEnqueueReadBufferRect(queue, objects[a], CL_FALSE, (size_t[]){5, x.start / ROW, 0}, zero, region, ROW,
            0, 520, 0, result(520 * rows), AFTER));
        break;
    case 9:
        x = need(range(a, rows * ROW, ROW, 1)), y = need(range(b, rows * ROW, ROW, 0));
        OK(clEnqueueCopyBufferRect(queue, objects[b], objects[a], (size_t[]){3, y.start / ROW, 0},
            (size_t[]){77, x.start / ROW, 0}, region, ROW, 0, ROW, 0, AFTER));
        break;
    case 10: {
        x = need(range(a, size, 4, 1));
        unsigned char *mapped = clEnqueueMapBuffer(queue, objects[a], CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, x.start,
            size, AFTER, &code);
        OK(code);
        open_gates();
        OK(clWaitForEvents(1, &event));
        OK(clReleaseEvent(event));
        memcpy(result(size), mapped, size);
        for (size_t i = 0; i < size; i += 3) mapped[i]++;
        OK(clEnqueueUnmapMemObject(queue, objects[a], mapped, 0, NULL, &event));
        break;
    }
    case 11:
        x = need((Use){a, 0, SIZE, 1});
        OK(clEnqueueMigrateMemObjects(queue, 1, &objects[a], below(2) ? 0 : CL_MIGRATE_MEM_OBJECT_HOST, AFTER));
        break;
    case 12:
        image.writes = 1, x = need(image), y = need(range(a, pixel_bytes, 4, 0));
        if (below(2)) OK(clEnqueueCopyBufferToImage(queue, objects[a], objects[IMAGE], y.start, corner, pixels, AFTER));
        else OK(clEnqueueFillImage(queue, objects[IMAGE], (float[]){below(256) / 255.f, 0, 1, .2f}, corner, pixels,
            AFTER));
        break;
    case 13:
        x = need(range(a, pixel_bytes, 4, 1)), y = need(image);
        if (below(2)) OK(clEnqueueCopyImageToBuffer(queue, objects[IMAGE], objects[a], corner, pixels, x.start, AFTER));
        else OK(clEnqueueReadImage(queue, objects[IMAGE], CL_FALSE, corner, pixels, 0, 0, result(pixel_bytes), AFTER));
        break;
    case 14:
        /* Whoever would wait for this queue's commands waits for the marker instead. */
        wait_count = 0;
        OK((below(2) ? clEnqueueMarkerWithWaitList : clEnqueueBarrierWithWaitList)(queue, AFTER));
        for (int i = 0; i < use_count; i++) {
            if (uses[i].queue != queue_index) continue;
            OK(clReleaseEvent(uses[i].event));
            OK(clRetainEvent(uses[i].event = event));
        }
        break;
    default:
        x = range(a, blocks_size, BLOCK, 1), y = range(b, blocks_size, BLOCK, 0);
        order_by_host(x, y);
    }
    used(x), used(y);
    OK(clReleaseEvent(event));
    if (serial) OK(clFinish(queue));
}

static void run_graph(int seed) {
    cl_int code;
    state = 0x9e3779b97f4a7c15u * (seed + 1);
    cl_mem_flags starts[] = {CL_MEM_COPY_HOST_PTR, CL_MEM_USE_HOST_PTR};
    for (int i = 0; i < 2; i++) objects[i] = buffer_of(SIZE, starts[i], noise(SIZE));
    objects[2] = buffer_of(SIZE, 0, NULL);
    OK(clEnqueueWriteBuffer(all_queues[0], objects[2], CL_TRUE, 0, SIZE, noise(SIZE), 0, NULL, NULL));
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, SIDE, SIDE, .image_row_pitch = ROW};
    objects[IMAGE] = clCreateImage(context, CL_MEM_COPY_HOST_PTR, &(cl_image_format){CL_BGRA, CL_UNORM_INT8}, &shape,
                                   noise(ROW * SIDE), &code);
    OK(code);
    for (int i = 0; i < STEPS; i++) random_step();
    finish_all();
    for (int i = 0; i < BUFFERS; i++) {
        pick_queue(below(QUEUES));
        OK(clEnqueueReadBuffer(queue, objects[i], CL_TRUE, 0, SIZE, result(SIZE), 0, NULL, NULL));
    }
    for (int i = 0; i < read_count; i++) {
        uint32_t hash = 2166136261u;
        for (size_t at = 0; at < reads[i].size; at++) hash = (hash ^ reads[i].bytes[at]) * 16777619u;
        printf("seed %d, read %d: %08x\n", seed, i, hash);
    }
    for (int i = 0; i <= IMAGE; i++) OK(clReleaseMemObject(objects[i]));
    while (block_count) free(blocks[--block_count]);
    read_count = 0;
}

int main(int argc, char **argv) {
    serial = !strcmp(argv[1], "serial");
    open_rig();
    blend = new_kernel("blend");
    for (int i = 0; i < QUEUES; i++) {
        all_queues[i] = new_queue(i / 2, i % 2 && !serial ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0);
    }
    for (int seed = 0; seed < atoi(argv[2]); seed++) run_graph(seed);
    return 0;
}
