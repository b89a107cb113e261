//! Matrix products on cuBLAS, as `cublas_api.h` declares it from version 12 on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use kernway_base::{DType, LibraryCall, Operation, Precision, Product};
use kernway_device::{Error, Result};

use super::site::{Site, cannot_start, create};
use super::{Plan, Vendor};
use crate::cuda::api::{SUCCESS, Status};
use crate::cuda::context::{Context, Owned};
use crate::gpu::library::{Handle, function_table};
use crate::package::{Package, Toolkit};

pub(crate) const PACKAGE: Package = Package {
    title: "cuBLAS",
    files: &["libcublas.so.13", "libcublas.so.12"],
    toolkit: Some(Toolkit::CUDA),
    wheel_folders: &["nvidia/cu13/lib", "nvidia/cublas/lib"],
    variable: "KERNWAY_CUBLAS",
    install: "pip install nvidia-cublas, or nvidia-cublas-cu12 for CUDA 12",
};

const NOT_TRANSPOSED: i32 = 0;
const REAL_32F: i32 = 0;
const REAL_16F: i32 = 2;
const REAL_16BF: i32 = 14;
const COMPUTE_32F: i32 = 68;
const COMPUTE_32F_FAST_TF32: i32 = 77;
const GEMM_DEFAULT: i32 = -1;
/// What NVIDIA advises for Hopper. Without a workspace of ours, cuBLAS would allocate inside the graph.
const WORKSPACE_BYTES: usize = 32 << 20;

function_table!(Functions {
    fn cublasGetStatusString(status: Status) -> *const c_char;
    fn cublasCreate_v2(handle: *mut Handle) -> Status;
    fn cublasDestroy_v2(handle: Handle) -> Status;
    fn cublasSetStream_v2(handle: Handle, stream: Handle) -> Status;
    fn cublasSetWorkspace_v2(handle: Handle, workspace: Handle, bytes: usize) -> Status;
    fn cublasGemmStridedBatchedEx(
        handle: Handle, a_turn: i32, b_turn: i32, m: i32, n: i32, k: i32, alpha: *const f32,
        a: u64, a_type: i32, a_pitch: i32, a_stride: i64,
        b: u64, b_type: i32, b_pitch: i32, b_stride: i64, beta: *const f32,
        c: u64, c_type: i32, c_pitch: i32, c_stride: i64, batches: i32, compute: i32, algorithm: i32,
    ) -> Status;
});

pub(super) struct Cublas {
    api: Functions,
    path: PathBuf,
}

pub(super) fn get() -> Result<&'static Cublas> {
    static OPENED: LazyLock<Result<Cublas, String>> =
        LazyLock::new(|| PACKAGE.open(Functions::find).map(|(api, path)| Cublas { api, path }));
    OPENED.as_ref().map_err(|message| Error::Unavailable(message.clone()))
}

impl Cublas {
    fn explain(&self, status: Status) -> String {
        // SAFETY: it returns a static C string for any status.
        unsafe { CStr::from_ptr((self.api.cublasGetStatusString)(status)) }.to_string_lossy().into_owned()
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == SUCCESS { Ok(()) } else { Err(self.explain(status)) }
    }
}

impl Vendor for Cublas {
    fn path(&self) -> &Path {
        &self.path
    }

    fn connect(&self, context: &Arc<Context>, stream: Handle) -> Result<Owned> {
        let failure = |cause: String| cannot_start(PACKAGE.title, context, &cause);
        // SAFETY: it writes one handle.
        let make = |handle: &mut Handle| unsafe { (self.api.cublasCreate_v2)(handle) };
        let owned = create(context, self.api.cublasDestroy_v2, make, |status| failure(self.explain(status)))?;
        // SAFETY: the handle and the stream are alive.
        self.check(unsafe { (self.api.cublasSetStream_v2)(owned.handle, stream) }).map_err(failure)?;
        Ok(owned)
    }

    fn plan(&'static self, call: &LibraryCall, mut site: Site<'_>) -> Result<Plan> {
        let (Operation::Product(Product { batches, rows, depth, columns, shares_left }), DType::F32) =
            (&call.operation, call.result)
        else {
            return Err(site.refusal("cuBLAS is used only for products with an f32 result"));
        };
        let [batches, rows, depth, columns] = site.sizes([batches, rows, depth, columns])?;
        let (operands, compute) = match call.precision {
            Precision::F32 => (REAL_32F, COMPUTE_32F),
            Precision::Tf32 => (REAL_32F, COMPUTE_32F_FAST_TF32),
            Precision::F16 => (REAL_16F, COMPUTE_32F),
            Precision::Bf16 => (REAL_16BF, COMPUTE_32F),
        };
        let area = |height: i32, width: i32| i64::from(height) * i64::from(width);
        let left_stride = if *shares_left && batches > 1 { 0 } else { area(rows, depth) };
        let workspace = site.workspace(WORKSPACE_BYTES)?;
        let Site { handle, buffers: [result, left, right], .. } = site;
        Ok(Box::new(move || {
            let (handle, workspace) = (handle.handle, workspace.handle);
            // SAFETY: the plan owns the workspace, and one thread at a time uses a queue's handle.
            self.check(unsafe { (self.api.cublasSetWorkspace_v2)(handle, workspace, WORKSPACE_BYTES) })?;
            // Its matrices are column-major, so it sees each transposed, and the sides change places.
            // SAFETY: the buffers have the call's sizes, and the two factors are read before it returns.
            self.check(unsafe {
                (self.api.cublasGemmStridedBatchedEx)(
                    handle,
                    NOT_TRANSPOSED,
                    NOT_TRANSPOSED,
                    columns,
                    rows,
                    depth,
                    &1.0,
                    right,
                    operands,
                    columns,
                    area(depth, columns),
                    left,
                    operands,
                    depth,
                    left_stride,
                    &0.0,
                    result,
                    REAL_32F,
                    columns,
                    area(rows, columns),
                    batches,
                    compute,
                    GEMM_DEFAULT,
                )
            })
        }))
    }
}
