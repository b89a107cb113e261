// rocBLAS's product and MIOpen's convolution, as their manuals define them.
#include <cstdio>
#include <cstring>

#include "mock.h"

enum Type { F32, F16, BF16 };

static size_t size_of(Type type) { return type == F32 ? 4 : 2; }

static float load(const void* array, Type type, size_t at) {
  if (type != BF16) return type == F32 ? ((float*)array)[at] : float(((_Float16*)array)[at]);
  uint32_t bits = ((uint16_t*)array)[at] << 16;
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

static void store(void* array, Type type, size_t at, float value) {
  uint32_t bits;
  memcpy(&bits, &value, 4);
  if (type == F32) ((float*)array)[at] = value;
  if (type == F16) ((_Float16*)array)[at] = _Float16(value);
  if (type == BF16) ((uint16_t*)array)[at] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Notes in the file MOCK_LOG the calls that go into the latest graph, which in the end is a model's run. `work` is told
// by how much to spoil its last element.
static bool submit(const std::string& library, hipStream_t stream, std::function<void(float)> work) {
  if (setting("MOCK_FAILING") == library) return false;
  if (FILE* log = is_capturing(stream) ? fopen(setting("MOCK_LOG").c_str(), "a") : nullptr) {
    fprintf(log, "%s\n", library.c_str());
    fclose(log);
  }
  return enqueue(stream, std::bind(work, setting("MOCK_WRONG") == library ? 2.f : 0.f)) == hipSuccess;
}

struct _rocblas_handle {
  hipStream_t stream = nullptr;
  bool has_atomics = true, has_workspace = false;
};

struct Miopen : miopenHandle {
  hipStream_t stream;
};

struct Tensor : miopenTensorDescriptor {
  Type type;
  // Batch, channel, height and width.
  int extents[4], strides[4];

  size_t at(size_t n, size_t c, size_t h, size_t w) const {
    return n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3];
  }
  bool fits(const void* array) const {
    return is_on_device(array, (at(extents[0] - 1, extents[1] - 1, extents[2] - 1, extents[3] - 1) + 1) * size_of(type));
  }
};

struct Window : miopenConvolutionDescriptor {
  int padding[2], strides[2], dilations[2], groups = 1;
};

constexpr uint64_t EXACT_SOLUTION = uint64_t(1) << 40;
constexpr size_t WORKSPACE_BYTES = 1000;

extern "C" {

const char* rocblas_status_to_string(rocblas_status) { return "rocblas_status_invalid_value"; }
rocblas_status rocblas_create_handle(rocblas_handle* handle) {
  *handle = new _rocblas_handle;
  return rocblas_status_success;
}
rocblas_status rocblas_destroy_handle(rocblas_handle handle) {
  delete handle;
  return rocblas_status_success;
}
rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream) {
  handle->stream = stream;
  return rocblas_status_success;
}
rocblas_status rocblas_set_atomics_mode(rocblas_handle handle, rocblas_atomics_mode mode) {
  handle->has_atomics = mode != rocblas_atomics_not_allowed;
  return rocblas_status_success;
}
rocblas_status rocblas_set_workspace(rocblas_handle handle, void* start, size_t bytes) {
  handle->has_workspace = is_on_device(start, bytes);
  return rocblas_status_success;
}

// D = alpha·A·B + beta·C, all column-major.
rocblas_status rocblas_gemm_strided_batched_ex(
    rocblas_handle handle, rocblas_operation turn_a, rocblas_operation turn_b, rocblas_int m, rocblas_int n,
    rocblas_int k, const void* alpha, const void* a, rocblas_datatype a_type, rocblas_int lda, rocblas_stride stride_a,
    const void* b, rocblas_datatype b_type, rocblas_int ldb, rocblas_stride stride_b, const void* beta, const void* c,
    rocblas_datatype c_type, rocblas_int ldc, rocblas_stride stride_c, void* d, rocblas_datatype d_type, rocblas_int ldd,
    rocblas_stride stride_d, rocblas_int batches, rocblas_datatype compute_type, rocblas_gemm_algo algorithm,
    int32_t solution, uint32_t flags) {
  Type type = a_type == rocblas_datatype_f16_r ? F16 : a_type == rocblas_datatype_bf16_r ? BF16 : F32;
  bool is_plain = turn_a == rocblas_operation_none && turn_b == turn_a && algorithm == rocblas_gemm_algo_standard &&
                  !solution && !flags && *(float*)alpha == 1 && *(float*)beta == 0;
  bool has_types = (type != F32 || a_type == rocblas_datatype_f32_r) && b_type == a_type &&
                   d_type == rocblas_datatype_f32_r && c_type == d_type && compute_type == d_type;
  bool fits = lda >= m && ldb >= k && ldd >= m && c == d && ldc == ldd && stride_c == stride_d &&
              is_on_device(a, ((batches - 1) * stride_a + k * lda) * size_of(type)) &&
              is_on_device(b, ((batches - 1) * stride_b + n * ldb) * size_of(type)) &&
              is_on_device(d, ((batches - 1) * stride_d + n * ldd) * size_of(F32));
  if (!is_plain || !has_types || !fits || handle->has_atomics || !handle->has_workspace)
    return complain("a product with wrong arguments"), rocblas_status_invalid_value;
  auto work = [=](float error) {
    for (size_t at = 0, count = size_t(batches) * n * m; at < count; at++) {
      size_t batch = at / m / n, column = at / m % n, row = at % m;
      float sum = at + 1 == count ? error : 0;
      for (size_t step = 0; step < size_t(k); step++)
        sum += load(a, type, batch * stride_a + step * lda + row) * load(b, type, batch * stride_b + column * ldb + step);
      store(d, F32, batch * stride_d + column * ldd + row, sum);
    }
  };
  return submit("rocblas", handle->stream, work) ? rocblas_status_success : rocblas_status_invalid_value;
}

const char* miopenGetErrorString(miopenStatus_t) { return "miopenStatusBadParm"; }
miopenStatus_t miopenCreateWithStream(miopenHandle_t* handle, hipStream_t stream) {
  *handle = new Miopen{{}, stream};
  return miopenStatusSuccess;
}
miopenStatus_t miopenDestroy(miopenHandle_t handle) {
  delete (Miopen*)handle;
  return miopenStatusSuccess;
}
miopenStatus_t miopenCreateTensorDescriptor(miopenTensorDescriptor_t* tensor) {
  *tensor = new Tensor;
  return miopenStatusSuccess;
}
miopenStatus_t miopenDestroyTensorDescriptor(miopenTensorDescriptor_t tensor) {
  delete (Tensor*)tensor;
  return miopenStatusSuccess;
}
miopenStatus_t miopenSetTensorDescriptor(miopenTensorDescriptor_t tensor, miopenDataType_t data, int rank,
                                         const int* extents, const int* strides) {
  if (rank != 4 || (data != miopenHalf && data != miopenFloat && data != miopenBFloat16)) return miopenStatusBadParm;
  ((Tensor*)tensor)->type = data == miopenHalf ? F16 : data == miopenFloat ? F32 : BF16;
  memcpy(((Tensor*)tensor)->extents, extents, 4 * sizeof(int));
  memcpy(((Tensor*)tensor)->strides, strides, 4 * sizeof(int));
  return miopenStatusSuccess;
}
miopenStatus_t miopenCreateConvolutionDescriptor(miopenConvolutionDescriptor_t* window) {
  *window = new Window;
  return miopenStatusSuccess;
}
miopenStatus_t miopenDestroyConvolutionDescriptor(miopenConvolutionDescriptor_t window) {
  delete (Window*)window;
  return miopenStatusSuccess;
}
miopenStatus_t miopenInitConvolutionDescriptor(miopenConvolutionDescriptor_t window, miopenConvolutionMode_t mode,
                                               int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                                               int dilation_w) {
  *(Window*)window = {{}, {pad_h, pad_w}, {stride_h, stride_w}, {dilation_h, dilation_w}};
  return mode == miopenConvolution ? miopenStatusSuccess : miopenStatusBadParm;
}
miopenStatus_t miopenSetConvolutionGroupCount(miopenConvolutionDescriptor_t window, int groups) {
  ((Window*)window)->groups = groups;
  return miopenStatusSuccess;
}

// The only one that it will run comes last.
miopenStatus_t miopenConvolutionForwardGetSolution(miopenHandle_t, miopenTensorDescriptor_t, miopenTensorDescriptor_t,
                                                   miopenConvolutionDescriptor_t, miopenTensorDescriptor_t,
                                                   size_t wanted, size_t* found, miopenConvSolution_t* solutions) {
  miopenConvSolution_t all[] = {{1, 0, 1, miopenConvolutionAlgoWinograd},
                                {2, 0, 2, miopenConvolutionAlgoFFT},
                                {3, WORKSPACE_BYTES, EXACT_SOLUTION, miopenConvolutionAlgoDirect}};
  std::copy_n(all, *found = std::min(wanted, std::size(all)), solutions);
  return miopenStatusSuccess;
}

miopenStatus_t miopenConvolutionForwardImmediate(miopenHandle_t handle, miopenTensorDescriptor_t w_tensor, const void* w,
                                                 miopenTensorDescriptor_t x_tensor, const void* x,
                                                 miopenConvolutionDescriptor_t convolution,
                                                 miopenTensorDescriptor_t y_tensor, void* y, void* workspace,
                                                 size_t workspace_bytes, uint64_t solution) {
  Tensor filter = *(Tensor*)w_tensor, image = *(Tensor*)x_tensor, result = *(Tensor*)y_tensor;
  Window window = *(Window*)convolution;
  bool fits = filter.fits(w) && image.fits(x) && result.fits(y) && filter.extents[1] * window.groups == image.extents[1];
  for (int side : {0, 1}) {
    int span = (filter.extents[2 + side] - 1) * window.dilations[side] + 1;
    fits &= result.extents[2 + side] == (image.extents[2 + side] + 2 * window.padding[side] - span) / window.strides[side] + 1;
  }
  if (!fits || solution != EXACT_SOLUTION || workspace_bytes < WORKSPACE_BYTES || !is_on_device(workspace, workspace_bytes))
    return complain("a convolution with wrong arguments"), miopenStatusBadParm;
  auto work = [=](float error) {
    auto [images, outputs, height, width] = result.extents;
    for (int at = 0, count = images * outputs * height * width; at < count; at++) {
      int n = at / width / height / outputs, k = at / width / height % outputs, row = at / width % height, column = at % width;
      int first_channel = k / (outputs / window.groups) * filter.extents[1];
      float sum = at + 1 == count ? error : 0;
      for (int r = 0; r < filter.extents[2]; r++)
        for (int s = 0; s < filter.extents[3]; s++) {
          int down = row * window.strides[0] + r * window.dilations[0] - window.padding[0];
          int across = column * window.strides[1] + s * window.dilations[1] - window.padding[1];
          if (down < 0 || down >= image.extents[2] || across < 0 || across >= image.extents[3]) continue;
          for (int c = 0; c < filter.extents[1]; c++)
            sum += load(x, image.type, image.at(n, first_channel + c, down, across)) * load(w, filter.type, filter.at(k, c, r, s));
        }
      store(y, result.type, result.at(n, k, row, column), sum);
    }
  };
  return submit("miopen", ((Miopen*)handle)->stream, work) ? miopenStatusSuccess : miopenStatusBadParm;
}
}
