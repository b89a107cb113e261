// What the mock needs of rocBLAS's and MIOpen's headers, where they are not at hand.
#pragma once

typedef struct _rocblas_handle* rocblas_handle;
typedef int32_t rocblas_int;
typedef int64_t rocblas_stride;
enum rocblas_status { rocblas_status_success = 0, rocblas_status_invalid_value = 11 };
enum rocblas_operation { rocblas_operation_none = 111 };
enum rocblas_datatype { rocblas_datatype_f16_r = 150, rocblas_datatype_f32_r = 151, rocblas_datatype_bf16_r = 168 };
enum rocblas_gemm_algo { rocblas_gemm_algo_standard = 0 };
enum rocblas_atomics_mode { rocblas_atomics_not_allowed = 0, rocblas_atomics_allowed = 1 };

typedef struct miopenHandle {}* miopenHandle_t;
typedef struct miopenTensorDescriptor {}* miopenTensorDescriptor_t;
typedef struct miopenConvolutionDescriptor {}* miopenConvolutionDescriptor_t;
enum miopenStatus_t { miopenStatusSuccess = 0, miopenStatusBadParm = 3 };
enum miopenDataType_t { miopenHalf = 0, miopenFloat = 1, miopenBFloat16 = 5 };
enum miopenConvolutionMode_t { miopenConvolution = 0, miopenTranspose = 1 };
enum miopenConvAlgorithm_t {
  miopenConvolutionAlgoDirect = 1,
  miopenConvolutionAlgoFFT = 2,
  miopenConvolutionAlgoWinograd = 3,
};
struct miopenConvSolution_t {
  float time;
  size_t workspace_size;
  uint64_t solution_id;
  miopenConvAlgorithm_t algorithm;
};
