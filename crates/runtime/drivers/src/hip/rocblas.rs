//! Matrix products on rocBLAS, as `rocblas.h` declares it from version 4 on.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use kernway_base::{DType, LibraryCall, Operation, Precision, Product};
use kernway_device::{Error, Result};

use crate::cuda::api::{SUCCESS, Status};
use crate::cuda::context::{Context, Owned};
use crate::cuda::libraries::site::{Site, cannot_start, create};
use crate::cuda::libraries::{Plan, Vendor};
use crate::gpu::library::{Handle, function_table};
use crate::package::{Package, Toolkit};

const PACKAGE: Package = Package {
    title: "rocBLAS",
    files: &["librocblas.so.5", "librocblas.so.4"],
    toolkit: Some(Toolkit::ROCM),
    wheel_folders: &[],
    variable: "KERNWAY_ROCBLAS",
    install: "AMD's package rocblas, of the same ROCm release as HIP",
};

const NOT_TRANSPOSED: i32 = 111;
const REAL_F16: i32 = 150;
const REAL_F32: i32 = 151;
const REAL_BF16: i32 = 168;
const STANDARD_ALGORITHM: i32 = 0;
/// So that results repeat exactly.
const NO_ATOMICS: i32 = 0;
/// Without a workspace of ours, rocBLAS might allocate inside the graph.
const WORKSPACE_BYTES: usize = 32 << 20;

function_table!(Functions {
    fn rocblas_status_to_string(status: Status) -> *const c_char;
    fn rocblas_create_handle(handle: *mut Handle) -> Status;
    fn rocblas_destroy_handle(handle: Handle) -> Status;
    fn rocblas_set_stream(handle: Handle, stream: Handle) -> Status;
    fn rocblas_set_atomics_mode(handle: Handle, mode: i32) -> Status;
    fn rocblas_set_workspace(handle: Handle, workspace: Handle, bytes: usize) -> Status;
    fn rocblas_gemm_strided_batched_ex(
        handle: Handle, a_turn: i32, b_turn: i32, m: i32, n: i32, k: i32, alpha: *const f32,
        a: u64, a_type: i32, a_pitch: i32, a_stride: i64,
        b: u64, b_type: i32, b_pitch: i32, b_stride: i64, beta: *const f32,
        c: u64, c_type: i32, c_pitch: i32, c_stride: i64,
        d: u64, d_type: i32, d_pitch: i32, d_stride: i64,
        batches: i32, compute: i32, algorithm: i32, solution: i32, flags: u32,
    ) -> Status;
});

pub(crate) struct Rocblas {
    api: Functions,
    path: PathBuf,
}

pub(crate) fn get() -> Result<&'static Rocblas> {
    static OPENED: LazyLock<Result<Rocblas, String>> =
        LazyLock::new(|| PACKAGE.open(Functions::find).map(|(api, path)| Rocblas { api, path }));
    OPENED.as_ref().map_err(|message| Error::Unavailable(message.clone()))
}

impl Rocblas {
    fn explain(&self, status: Status) -> String {
        // SAFETY: it returns a static C string for any status.
        unsafe { CStr::from_ptr((self.api.rocblas_status_to_string)(status)) }.to_string_lossy().into_owned()
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == SUCCESS { Ok(()) } else { Err(self.explain(status)) }
    }
}

impl Vendor for Rocblas {
    fn path(&self) -> &Path {
        &self.path
    }

    fn connect(&self, context: &Arc<Context>, stream: Handle) -> Result<Owned> {
        let failure = |cause: String| cannot_start(PACKAGE.title, context, &cause);
        // SAFETY: it writes one handle.
        let make = |handle: &mut Handle| unsafe { (self.api.rocblas_create_handle)(handle) };
        let owned = create(context, self.api.rocblas_destroy_handle, make, |status| failure(self.explain(status)))?;
        // SAFETY: the handle and the stream are alive.
        unsafe {
            self.check((self.api.rocblas_set_stream)(owned.handle, stream)).map_err(failure)?;
            self.check((self.api.rocblas_set_atomics_mode)(owned.handle, NO_ATOMICS)).map_err(failure)?;
        }
        Ok(owned)
    }

    fn plan(&'static self, call: &LibraryCall, mut site: Site<'_>) -> Result<Plan> {
        let (Operation::Product(Product { batches, rows, depth, columns, shares_left }), DType::F32) =
            (&call.operation, call.result)
        else {
            return Err(site.refusal("rocBLAS is used only for products with an f32 result"));
        };
        let [batches, rows, depth, columns] = site.sizes([batches, rows, depth, columns])?;
        let operands = match call.precision {
            Precision::F32 | Precision::Tf32 => REAL_F32,
            Precision::F16 => REAL_F16,
            Precision::Bf16 => REAL_BF16,
        };
        let area = |height: i32, width: i32| i64::from(height) * i64::from(width);
        let left_stride = if *shares_left && batches > 1 { 0 } else { area(rows, depth) };
        let workspace = site.workspace(WORKSPACE_BYTES)?;
        let Site { handle, buffers: [result, left, right], .. } = site;
        Ok(Box::new(move || {
            let (handle, workspace) = (handle.handle, workspace.handle);
            // SAFETY: the plan owns the workspace, and one thread at a time uses a queue's handle.
            self.check(unsafe { (self.api.rocblas_set_workspace)(handle, workspace, WORKSPACE_BYTES) })?;
            // Its matrices are column-major, so it sees each transposed, and the sides change places.
            // SAFETY: the buffers have the call's sizes, and the two factors are read before it returns.
            #[rustfmt::skip]
            let status = unsafe {
                (self.api.rocblas_gemm_strided_batched_ex)(
                    handle, NOT_TRANSPOSED, NOT_TRANSPOSED, columns, rows, depth, &1.0,
                    right, operands, columns, area(depth, columns),
                    left, operands, depth, left_stride, &0.0,
                    result, REAL_F32, columns, area(rows, columns),
                    result, REAL_F32, columns, area(rows, columns),
                    batches, REAL_F32, STANDARD_ALGORITHM, 0, 0,
                )
            };
            self.check(status)
        }))
    }
}
