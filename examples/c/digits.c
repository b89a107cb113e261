/* Reads two drawn digits with the small runtime.
 *
 *     kernway compile examples/digits/digits.onnx -o digits.kwm
 *     cc examples/c/digits.c $(pkg-config --cflags --libs kernway) -o digits && ./digits digits.kwm
 */
#include <inttypes.h>
#include <stdio.h>

#include <kernway.h>

enum { IMAGES = 2, SIDE = 16 };

/* A 1 is an upright stroke. A 7 is a bar, and a stroke that slants down from its end. */
static void draw(float images[IMAGES][SIDE][SIDE]) {
    for (int y = 2; y < 14; y++) {
        images[0][y][8] = images[0][y][9] = 1;
        images[1][y][12 - y / 2] = images[1][y][11 - y / 2] = 1;
    }
    for (int x = 4; x < 12; x++) images[1][2][x] = images[1][3][x] = 1;
}

static int fail(void) {
    fprintf(stderr, "error: %s\n", kernway_last_error());
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s digits.kwm\n", argv[0]);
        return 2;
    }
    kernway_session *session;
    if (kernway_open(argv[1], 0, 0, &session) != KERNWAY_OK) return fail();

    static float images[IMAGES][SIDE][SIDE];
    draw(images);
    /* The first axis is free: each run chooses it. */
    size_t shape[] = {IMAGES, 1, SIDE, SIDE};
    kernway_tensor input = {"images", KERNWAY_F32, 4, shape, images, sizeof images};

    kernway_outputs *outputs = kernway_outputs_new();
    if (kernway_run(session, &input, 1, outputs) != KERNWAY_OK) return fail();
    const kernway_tensor *digits = kernway_outputs_find(outputs, "digit");
    if (!digits) return fail();
    for (size_t i = 0; i < digits->shape[0]; i++) printf("%" PRId64 "\n", ((const int64_t *)digits->data)[i]);

    kernway_outputs_free(outputs);
    kernway_close(session);
    return 0;
}
