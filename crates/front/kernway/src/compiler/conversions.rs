//! Between this crate's public names and errors, and the compiler's own.

use crate::{Error, ErrorKind, Library, Precision, Stage};

impl Precision {
    pub(super) fn resolve(self) -> kernway_base::Precision {
        match self {
            Precision::F32 => kernway_base::Precision::F32,
            Precision::Tf32 => kernway_base::Precision::Tf32,
            Precision::F16 => kernway_base::Precision::F16,
            Precision::Bf16 => kernway_base::Precision::Bf16,
        }
    }
}

impl Library {
    pub(super) fn resolve(self) -> kernway_base::Library {
        match self {
            Library::Cublas => kernway_base::Library::Cublas,
            Library::Cudnn => kernway_base::Library::Cudnn,
            Library::Blas => kernway_base::Library::Blas,
            Library::Xnnpack => kernway_base::Library::Xnnpack,
            Library::Mps => kernway_base::Library::Mps,
            Library::Rocblas => kernway_base::Library::Rocblas,
            Library::Miopen => kernway_base::Library::Miopen,
        }
    }
}

impl Stage {
    pub(super) fn resolve(self) -> kernway_pipeline::Stage {
        match self {
            Stage::Graph => kernway_pipeline::Stage::Graph,
            Stage::Optimized => kernway_pipeline::Stage::Optimized,
            Stage::Packed => kernway_pipeline::Stage::Packed,
            Stage::Plan => kernway_pipeline::Stage::Plan,
            Stage::Kir => kernway_pipeline::Stage::Kir,
            Stage::Llvm => kernway_pipeline::Stage::Llvm,
            Stage::Asm => kernway_pipeline::Stage::Asm,
            Stage::Source => kernway_pipeline::Stage::Source,
            Stage::Ptx => kernway_pipeline::Stage::Ptx,
        }
    }
}

impl Error {
    pub(super) fn from_import(error: kernway_onnx::Error) -> Error {
        use kernway_onnx::Error::*;
        let kind = match &error {
            Read { .. } => ErrorKind::Io,
            Unsupported { inputs, uses, .. } => {
                let shapes = uses.iter().any(|one| one.unfixed == Some(kernway_graph::Unfixed::Shapes))
                    && uses.iter().all(|one| one.unfixed.is_some());
                let refusal = Error::new(ErrorKind::Unsupported, &error).needing_fixed_shapes(shapes);
                return refusal.with_inputs_to_fix(inputs.clone());
            }
            Opset { .. } | NotOneGraph => ErrorKind::Unsupported,
            Limit(_) => ErrorKind::Limit,
            InputShape(_) => ErrorKind::InvalidInput,
            Node { cause, .. } => graph_kind(cause),
            _ => ErrorKind::InvalidModel,
        };
        Error::new(kind, error)
    }

    pub(super) fn from_graph(error: kernway_graph::Error) -> Error {
        Error::new(graph_kind(&error), error)
    }

    pub(super) fn from_pipeline(error: kernway_pipeline::Error) -> Error {
        use kernway_emit::Error::*;
        let kind = match &error {
            kernway_pipeline::Error::Graph(error) => graph_kind(error),
            kernway_pipeline::Error::Emit(NoLlvm { .. } | NoAmdgpu { .. } | NoNvrtc { .. }) => ErrorKind::Unavailable,
            kernway_pipeline::Error::Emit(NoArchitecture { .. }) => ErrorKind::Unsupported,
            kernway_pipeline::Error::Emit(Foreign { .. }) => ErrorKind::InvalidModel,
            kernway_pipeline::Error::NoSuchStage { .. } => ErrorKind::Unsupported,
            _ => ErrorKind::Internal,
        };
        Error::new(kind, error)
    }
}

fn graph_kind(error: &kernway_graph::Error) -> ErrorKind {
    match error {
        kernway_graph::Error::Invalid(_) => ErrorKind::InvalidModel,
        kernway_graph::Error::Unsupported(_) | kernway_graph::Error::Unfixed(..) => ErrorKind::Unsupported,
        kernway_graph::Error::Limit(_) => ErrorKind::Limit,
    }
}
