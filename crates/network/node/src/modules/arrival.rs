//! A call, from its request until the last byte that follows it.

use kernway_base::Tensor;
use kernway_device::ErrorClass;
use kernway_wire::modules::{Failure, Inflow, Mode, Request, TensorType};

use super::cache::Upload;
use super::holdings::{Cargo, Holdings};
use crate::Reservation;

pub(super) struct Call {
    pub number: u64,
    pub overlapped: bool,
    request: Request,
    destination: Option<Destination>,
    missing_bytes: u64,
}

enum Destination {
    Tensors(Inflow, Reservation),
    Module(Upload),
}

impl Call {
    /// Makes room for what follows the request.
    pub fn begin(number: u64, overlapped: bool, request: Request, holdings: &Holdings) -> Result<Call, Failure> {
        let tensors = |types: &[&TensorType], spare: Vec<Tensor>| {
            let bytes = types.iter().map(|tensor| tensor.bytes()).fold(0, u64::saturating_add);
            let held = holdings.reserve(bytes)?;
            Ok::<_, Failure>((Some(Destination::Tensors(Inflow::new(types.iter().copied(), spare)?, held)), bytes))
        };
        let (destination, missing_bytes) = match &request {
            Request::Run { session, mode, inputs } => {
                let types: Vec<_> = inputs.iter().map(|(_, tensor)| tensor).collect();
                let (destination, bytes) = tensors(&types, holdings.session(*session)?.spare_inputs.take())?;
                (destination, if *mode == Mode::Check { 0 } else { bytes })
            }
            Request::Upload { tensor, .. } => tensors(&[tensor], Vec::new())?,
            &Request::Load { digest, upload_bytes: Some(bytes), .. } => {
                (Some(Destination::Module(holdings.cache.begin(digest, bytes)?)), bytes)
            }
            _ => (None, 0),
        };
        Ok(Call { number, overlapped, request, destination, missing_bytes })
    }

    /// The place of the next `len` bytes, which then count as come.
    pub fn next_bytes(&mut self, len: usize) -> Result<&mut [u8], Failure> {
        let excess = || Failure::new(ErrorClass::Internal, "more bytes came than the request announced");
        self.missing_bytes = self.missing_bytes.checked_sub(len as u64).ok_or_else(excess)?;
        match self.destination.as_mut().ok_or_else(excess)? {
            Destination::Tensors(inflow, _) => inflow.next_bytes(len).ok_or_else(excess),
            Destination::Module(upload) => upload.next_bytes(len),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.missing_bytes == 0
    }

    pub fn into_parts(self) -> (Request, Option<Cargo>) {
        let cargo = self.destination.map(|destination| match destination {
            Destination::Tensors(inflow, held) => Cargo::Tensors(inflow.into_tensors(), held),
            Destination::Module(upload) => Cargo::Module(upload),
        });
        (self.request, cargo)
    }
}
