//! Convolutions on cuDNN, as the headers of version 9 declare it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use kernway_base::{Convolution, DType, Dim, LibraryCall, Operation, Precision};
use kernway_device::{Error, Result};

use super::site::{Site, cannot_start, create};
use super::{Plan, Vendor, cublas};
use crate::cuda::api::{SUCCESS, Status};
use crate::cuda::context::{Context, Owned};
use crate::gpu::library::{Handle, function_table};
use crate::package::{Package, Toolkit};

pub(crate) const PACKAGE: Package = Package {
    title: "cuDNN",
    files: &["libcudnn.so.9"],
    toolkit: Some(Toolkit::CUDA),
    wheel_folders: &["nvidia/cudnn/lib"],
    variable: "KERNWAY_CUDNN",
    install: "pip install nvidia-cudnn-cu13, or nvidia-cudnn-cu12 for CUDA 12",
};

const DATA_FLOAT: i32 = 0;
const DATA_HALF: i32 = 2;
const DATA_BFLOAT16: i32 = 9;
const TENSOR_NHWC: i32 = 1;
const CROSS_CORRELATION: i32 = 1;
const TENSOR_OP_MATH: i32 = 1;
/// The only kind that keeps `f32` off the tensor cores.
const FMA_MATH: i32 = 3;
const ALGORITHMS: usize = 8;
/// Those after it go through a Fourier or Winograd transform, which loses precision.
const LAST_EXACT_ALGORITHM: i32 = 3;

/// `cudnnConvolutionFwdAlgoPerf_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Estimate {
    algorithm: i32,
    status: Status,
    time: f32,
    memory: usize,
    determinism: i32,
    math: i32,
    reserved: [i32; 3],
}

function_table!(Functions {
    fn cudnnGetErrorString(status: Status) -> *const c_char;
    fn cudnnCreate(handle: *mut Handle) -> Status;
    fn cudnnDestroy(handle: Handle) -> Status;
    fn cudnnSetStream(handle: Handle, stream: Handle) -> Status;
    fn cudnnCreateTensorDescriptor(tensor: *mut Handle) -> Status;
    fn cudnnDestroyTensorDescriptor(tensor: Handle) -> Status;
    fn cudnnSetTensor4dDescriptor(tensor: Handle, format: i32, data: i32, n: i32, c: i32, h: i32, w: i32) -> Status;
    fn cudnnCreateFilterDescriptor(filter: *mut Handle) -> Status;
    fn cudnnDestroyFilterDescriptor(filter: Handle) -> Status;
    fn cudnnSetFilter4dDescriptor(filter: Handle, data: i32, format: i32, k: i32, c: i32, h: i32, w: i32) -> Status;
    fn cudnnCreateConvolutionDescriptor(window: *mut Handle) -> Status;
    fn cudnnDestroyConvolutionDescriptor(window: Handle) -> Status;
    fn cudnnSetConvolution2dDescriptor(
        window: Handle, pad_h: i32, pad_w: i32, stride_h: i32, stride_w: i32, dilation_h: i32, dilation_w: i32,
        mode: i32, compute: i32,
    ) -> Status;
    fn cudnnSetConvolutionGroupCount(window: Handle, groups: i32) -> Status;
    fn cudnnSetConvolutionMathType(window: Handle, math: i32) -> Status;
    fn cudnnGetConvolutionForwardAlgorithm_v7(
        handle: Handle, image: Handle, filter: Handle, window: Handle, result: Handle, wanted: i32, found: *mut i32,
        estimates: *mut Estimate,
    ) -> Status;
    fn cudnnGetConvolutionForwardWorkspaceSize(
        handle: Handle, image: Handle, filter: Handle, window: Handle, result: Handle, algorithm: i32,
        bytes: *mut usize,
    ) -> Status;
    fn cudnnConvolutionForward(
        handle: Handle, alpha: *const f32, image: Handle, x: u64, filter: Handle, w: u64, window: Handle,
        algorithm: i32, workspace: Handle, workspace_bytes: usize, beta: *const f32, result: Handle, y: u64,
    ) -> Status;
});

pub(super) struct Cudnn {
    api: Functions,
    path: PathBuf,
}

/// The descriptors of the image, the filter, the window and the result.
type Descriptors = [Owned; 4];

pub(super) fn get() -> Result<&'static Cudnn> {
    static OPENED: LazyLock<Result<Cudnn, String>> =
        LazyLock::new(|| PACKAGE.open(Functions::find).map(|(api, path)| Cudnn { api, path }));
    let cudnn = OPENED.as_ref().map_err(|message| Error::Unavailable(message.clone()))?;
    // cuDNN asks for part of cuBLAS by bare name, which finds one outside the search path only if it is open.
    cublas::get().map(|_| cudnn)
}

impl Cudnn {
    fn explain(&self, status: Status) -> String {
        // SAFETY: it returns a static C string for any status.
        unsafe { CStr::from_ptr((self.api.cudnnGetErrorString)(status)) }.to_string_lossy().into_owned()
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == SUCCESS { Ok(()) } else { Err(self.explain(status)) }
    }

    fn describe(&self, convolution: &Convolution, data: i32, math: i32, site: &Site<'_>) -> Result<Descriptors> {
        let api = &self.api;
        let check = |status| self.check(status).map_err(|cause| site.refusal(&cause));
        let new = |make: unsafe extern "C" fn(*mut Handle) -> Status, destroy| {
            // SAFETY: each of these functions writes one handle.
            let make = |descriptor: &mut Handle| unsafe { make(descriptor) };
            create(site.context, destroy, make, |status| site.refusal(&self.explain(status)))
        };
        let tensor = |shape: &[Dim; 4]| {
            let [n, h, w, c] = site.sizes(shape.each_ref())?;
            let tensor = new(api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor)?;
            // SAFETY: the descriptor is alive.
            check(unsafe { (api.cudnnSetTensor4dDescriptor)(tensor.handle, TENSOR_NHWC, data, n, c, h, w) })?;
            Ok::<_, Error>(tensor)
        };

        let [k, h, w, c] = site.sizes(convolution.weights.each_ref())?;
        let filter = new(api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor)?;
        // SAFETY: the descriptor is alive.
        check(unsafe { (api.cudnnSetFilter4dDescriptor)(filter.handle, data, TENSOR_NHWC, k, c, h, w) })?;

        let pair = |pair: [usize; 2]| site.sizes(pair.map(Dim::from).each_ref());
        let ([pad_h, pad_w], [u, v]) = (pair(convolution.padding)?, pair(convolution.strides)?);
        let ([gap_h, gap_w], [groups]) = (pair(convolution.dilations)?, site.sizes([&convolution.groups.into()])?);
        let window = new(api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor)?;
        let (set, mode) = (api.cudnnSetConvolution2dDescriptor, CROSS_CORRELATION);
        // SAFETY: the descriptor is alive.
        unsafe {
            check(set(window.handle, pad_h, pad_w, u, v, gap_h, gap_w, mode, DATA_FLOAT))?;
            check((api.cudnnSetConvolutionGroupCount)(window.handle, groups))?;
            check((api.cudnnSetConvolutionMathType)(window.handle, math))?;
        }
        Ok([tensor(&convolution.image)?, filter, window, tensor(&convolution.result)?])
    }

    /// The exact algorithm that cuDNN expects to be fastest, and the size of its workspace.
    fn choose(&self, handle: Handle, descriptors: &Descriptors) -> Result<(i32, usize), String> {
        let [image, filter, window, result] = descriptors.each_ref().map(|descriptor| descriptor.handle);
        let (mut estimates, mut found) = ([Estimate::default(); ALGORITHMS], 0);
        let rank = self.api.cudnnGetConvolutionForwardAlgorithm_v7;
        // SAFETY: the handles are alive, and it writes a count and no more estimates than are wanted.
        self.check(unsafe {
            rank(handle, image, filter, window, result, ALGORITHMS as i32, &mut found, estimates.as_mut_ptr())
        })?;
        let ranked = estimates.iter().take(found as usize).filter(|estimate| estimate.status == SUCCESS);
        let exact = ranked.map(|estimate| estimate.algorithm).filter(|&algorithm| algorithm <= LAST_EXACT_ALGORITHM);
        // An estimate may be for another kind of math than ours, so each is asked about again.
        let measure = self.api.cudnnGetConvolutionForwardWorkspaceSize;
        let with_workspace = |algorithm| {
            let mut bytes = 0;
            // SAFETY: the handles are alive, and it writes one size.
            let status = unsafe { measure(handle, image, filter, window, result, algorithm, &mut bytes) };
            (status == SUCCESS).then_some((algorithm, bytes))
        };
        exact.chain(0..=LAST_EXACT_ALGORITHM).find_map(with_workspace).ok_or("cuDNN has no algorithm for it".into())
    }
}

impl Vendor for Cudnn {
    fn path(&self) -> &Path {
        &self.path
    }

    fn connect(&self, context: &Arc<Context>, stream: Handle) -> Result<Owned> {
        let failure = |cause: String| cannot_start(PACKAGE.title, context, &cause);
        // SAFETY: it writes one handle.
        let make = |handle: &mut Handle| unsafe { (self.api.cudnnCreate)(handle) };
        let owned = create(context, self.api.cudnnDestroy, make, |status| failure(self.explain(status)))?;
        // SAFETY: the handle and the stream are alive.
        self.check(unsafe { (self.api.cudnnSetStream)(owned.handle, stream) }).map_err(failure)?;
        Ok(owned)
    }

    fn plan(&'static self, call: &LibraryCall, mut site: Site<'_>) -> Result<Plan> {
        let Operation::Convolution(convolution) = &call.operation else {
            return Err(site.refusal("cuDNN is used only for convolutions"));
        };
        let (data, math) = match (call.precision, call.result) {
            (Precision::F32, DType::F32) => (DATA_FLOAT, FMA_MATH),
            (Precision::Tf32, DType::F32) => (DATA_FLOAT, TENSOR_OP_MATH),
            (Precision::F16, DType::F16) => (DATA_HALF, TENSOR_OP_MATH),
            (Precision::Bf16, DType::BF16) => (DATA_BFLOAT16, TENSOR_OP_MATH),
            _ => return Err(site.refusal("cuDNN's result has the type of its operands")),
        };
        let descriptors = self.describe(convolution, data, math, &site)?;
        let (algorithm, bytes) = self.choose(site.handle.handle, &descriptors).map_err(|cause| site.refusal(&cause))?;
        let workspace = site.workspace(bytes)?;
        let Site { handle, buffers: [y, x, w], .. } = site;
        Ok(Box::new(move || {
            let [image, filter, window, result] = descriptors.each_ref().map(|descriptor| descriptor.handle);
            let (handle, workspace) = (handle.handle, workspace.handle);
            let forward = self.api.cudnnConvolutionForward;
            // SAFETY: the buffers have the descriptors' sizes, the plan owns the rest, and the two factors are read
            // before it returns.
            self.check(unsafe {
                forward(handle, &1.0, image, x, filter, w, window, algorithm, workspace, bytes, &0.0, result, y)
            })
        }))
    }
}
