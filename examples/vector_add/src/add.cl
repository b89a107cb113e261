kernel void add(global const int *left, global const int *right, global int *sums, int count) {
    __attribute__((xcl_pipeline_loop))
    for (int i = 0; i < count; i++) {
        sums[i] = left[i] + right[i];
    }
}
