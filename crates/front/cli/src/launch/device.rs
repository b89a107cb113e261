//! The name of one OpenCL device.

use std::str::FromStr;

use kernway_link::Address;

/// `opencl:N` or `cpu` on this machine, or either after `HOST:PORT/` on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenClDevice {
    pub node: Option<Address>,
    /// `None` for the driver's CPU device.
    pub index: Option<usize>,
}

impl FromStr for OpenClDevice {
    type Err = String;

    fn from_str(text: &str) -> Result<OpenClDevice, Self::Err> {
        const FORMS: &str = "write it as cpu, opencl:N or HOST:PORT/opencl:N; `kernway devices` lists them";
        let (node, device) = match text.trim().rsplit_once('/') {
            Some((node, device)) => (Some(node.parse::<Address>().map_err(|error| error.to_string())?), device),
            None => (None, text.trim()),
        };
        if device.eq_ignore_ascii_case("cpu") {
            return Ok(OpenClDevice { node, index: None });
        }
        let (kind, index) = device.split_once(':').unwrap_or((device, "0"));
        let index = index.parse().ok().filter(|_| kind.eq_ignore_ascii_case("opencl")).ok_or(FORMS)?;
        Ok(OpenClDevice { node, index: Some(index) })
    }
}
