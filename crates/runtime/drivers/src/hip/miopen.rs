//! Convolutions on MIOpen, as `miopen.h` declares it from version 3 on. Its immediate mode needs no search.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use kernway_base::{Convolution, DType, Dim, LibraryCall, Operation, Precision};
use kernway_device::{Error, Result};

use crate::cuda::api::{SUCCESS, Status};
use crate::cuda::context::{Context, Owned};
use crate::cuda::libraries::site::{Site, cannot_start, create};
use crate::cuda::libraries::{Plan, Vendor};
use crate::gpu::library::{Handle, function_table};
use crate::package::{Package, Toolkit};

const PACKAGE: Package = Package {
    title: "MIOpen",
    files: &["libMIOpen.so.1"],
    toolkit: Some(Toolkit::ROCM),
    wheel_folders: &[],
    variable: "KERNWAY_MIOPEN",
    install: "AMD's package miopen-hip, of the same ROCm release as HIP",
};

const DATA_HALF: i32 = 0;
const DATA_FLOAT: i32 = 1;
const DATA_BFLOAT16: i32 = 5;
const CROSS_CORRELATION: i32 = 0;
/// The Fourier and Winograd transforms, which lose precision.
const INEXACT_ALGORITHMS: [i32; 2] = [2, 3];
const MOST_SOLUTIONS: usize = 16;

/// `miopenConvSolution_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Solution {
    time: f32,
    workspace_bytes: usize,
    id: u64,
    algorithm: i32,
}

const _: () = assert!(size_of::<Solution>() == 32);

function_table!(Functions {
    fn miopenGetErrorString(status: Status) -> *const c_char;
    fn miopenCreateWithStream(handle: *mut Handle, stream: Handle) -> Status;
    fn miopenDestroy(handle: Handle) -> Status;
    fn miopenCreateTensorDescriptor(tensor: *mut Handle) -> Status;
    fn miopenDestroyTensorDescriptor(tensor: Handle) -> Status;
    fn miopenSetTensorDescriptor(
        tensor: Handle, data: i32, rank: i32, extents: *const i32, strides: *const i32,
    ) -> Status;
    fn miopenCreateConvolutionDescriptor(window: *mut Handle) -> Status;
    fn miopenDestroyConvolutionDescriptor(window: Handle) -> Status;
    fn miopenInitConvolutionDescriptor(
        window: Handle, mode: i32, pad_h: i32, pad_w: i32, stride_h: i32, stride_w: i32,
        dilation_h: i32, dilation_w: i32,
    ) -> Status;
    fn miopenSetConvolutionGroupCount(window: Handle, groups: i32) -> Status;
    fn miopenConvolutionForwardGetSolution(
        handle: Handle, filter: Handle, image: Handle, window: Handle, result: Handle, wanted: usize,
        found: *mut usize, solutions: *mut Solution,
    ) -> Status;
    fn miopenConvolutionForwardImmediate(
        handle: Handle, filter: Handle, w: u64, image: Handle, x: u64, window: Handle, result: Handle, y: u64,
        workspace: Handle, workspace_bytes: usize, solution: u64,
    ) -> Status;
});

pub(crate) struct Miopen {
    api: Functions,
    path: PathBuf,
}

/// The descriptors of the filter, the image, the window and the result.
type Descriptors = [Owned; 4];

pub(crate) fn get() -> Result<&'static Miopen> {
    static OPENED: LazyLock<Result<Miopen, String>> =
        LazyLock::new(|| PACKAGE.open(Functions::find).map(|(api, path)| Miopen { api, path }));
    OPENED.as_ref().map_err(|message| Error::Unavailable(message.clone()))
}

impl Miopen {
    fn explain(&self, status: Status) -> String {
        // SAFETY: it returns a static C string for any status.
        unsafe { CStr::from_ptr((self.api.miopenGetErrorString)(status)) }.to_string_lossy().into_owned()
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == SUCCESS { Ok(()) } else { Err(self.explain(status)) }
    }

    fn describe(&self, convolution: &Convolution, data: i32, site: &Site<'_>) -> Result<Descriptors> {
        let api = &self.api;
        let check = |status| self.check(status).map_err(|cause| site.refusal(&cause));
        let new = |make: unsafe extern "C" fn(*mut Handle) -> Status, destroy| {
            // SAFETY: each of these functions writes one handle.
            let make = |descriptor: &mut Handle| unsafe { make(descriptor) };
            create(site.context, destroy, make, |status| site.refusal(&self.explain(status)))
        };
        // It lists channels second, and learns from the strides that they lie last.
        let tensor = |[n, h, w, c]: &[Dim; 4]| {
            let (extents, strides) = (site.sizes([n, c, h, w])?, site.sizes([&(h * w * c), &1.into(), &(w * c), c])?);
            let tensor = new(api.miopenCreateTensorDescriptor, api.miopenDestroyTensorDescriptor)?;
            // SAFETY: the descriptor is alive, and both lists have four entries.
            check(unsafe {
                (api.miopenSetTensorDescriptor)(tensor.handle, data, 4, extents.as_ptr(), strides.as_ptr())
            })?;
            Ok::<_, Error>(tensor)
        };

        let pair = |pair: [usize; 2]| site.sizes(pair.map(Dim::from).each_ref());
        let ([pad_h, pad_w], [u, v]) = (pair(convolution.padding)?, pair(convolution.strides)?);
        let ([gap_h, gap_w], [groups]) = (pair(convolution.dilations)?, site.sizes([&convolution.groups.into()])?);
        let window = new(api.miopenCreateConvolutionDescriptor, api.miopenDestroyConvolutionDescriptor)?;
        let set = api.miopenInitConvolutionDescriptor;
        // SAFETY: the descriptor is alive.
        unsafe {
            check(set(window.handle, CROSS_CORRELATION, pad_h, pad_w, u, v, gap_h, gap_w))?;
            check((api.miopenSetConvolutionGroupCount)(window.handle, groups))?;
        }
        Ok([tensor(&convolution.weights)?, tensor(&convolution.image)?, window, tensor(&convolution.result)?])
    }

    /// The exact solution that MIOpen expects to be fastest.
    fn choose(&self, handle: Handle, descriptors: &Descriptors) -> Result<Solution, String> {
        let [filter, image, window, result] = descriptors.each_ref().map(|descriptor| descriptor.handle);
        let (mut solutions, mut found) = ([Solution::default(); MOST_SOLUTIONS], 0);
        let rank = self.api.miopenConvolutionForwardGetSolution;
        // SAFETY: the handles are alive, and it writes a count and no more solutions than are wanted.
        self.check(unsafe {
            rank(handle, filter, image, window, result, MOST_SOLUTIONS, &mut found, solutions.as_mut_ptr())
        })?;
        let exact =
            solutions.into_iter().take(found).find(|solution| !INEXACT_ALGORITHMS.contains(&solution.algorithm));
        exact.ok_or("MIOpen has no exact solution for it".into())
    }
}

impl Vendor for Miopen {
    fn path(&self) -> &Path {
        &self.path
    }

    fn connect(&self, context: &Arc<Context>, stream: Handle) -> Result<Owned> {
        // SAFETY: it writes one handle, and the stream is alive.
        let make = |handle: &mut Handle| unsafe { (self.api.miopenCreateWithStream)(handle, stream) };
        create(context, self.api.miopenDestroy, make, |status| {
            cannot_start(PACKAGE.title, context, &self.explain(status))
        })
    }

    fn plan(&'static self, call: &LibraryCall, mut site: Site<'_>) -> Result<Plan> {
        let Operation::Convolution(convolution) = &call.operation else {
            return Err(site.refusal("MIOpen is used only for convolutions"));
        };
        let data = match (call.precision, call.result) {
            (Precision::F32, DType::F32) => DATA_FLOAT,
            (Precision::F16, DType::F16) => DATA_HALF,
            (Precision::Bf16, DType::BF16) => DATA_BFLOAT16,
            _ => return Err(site.refusal("MIOpen's result has the type of its operands")),
        };
        let descriptors = self.describe(convolution, data, &site)?;
        let Solution { workspace_bytes, id, .. } =
            self.choose(site.handle.handle, &descriptors).map_err(|cause| site.refusal(&cause))?;
        let workspace = site.workspace(workspace_bytes)?;
        let Site { handle, buffers: [y, x, w], .. } = site;
        Ok(Box::new(move || {
            let [filter, image, window, result] = descriptors.each_ref().map(|descriptor| descriptor.handle);
            // It wants null for a workspace of no bytes.
            let workspace = if workspace_bytes == 0 { Handle::default() } else { workspace.handle };
            let forward = self.api.miopenConvolutionForwardImmediate;
            // SAFETY: the buffers have the descriptors' sizes, and the plan owns the rest.
            self.check(unsafe {
                forward(handle.handle, filter, w, image, x, window, result, y, workspace, workspace_bytes, id)
            })
        }))
    }
}
