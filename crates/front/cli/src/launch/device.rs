//! The name of one OpenCL device.

use std::str::FromStr;

/// `opencl:N` on this machine, or `HOST:PORT/opencl:N` on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenClDevice {
    pub node: Option<String>,
    pub index: usize,
}

impl FromStr for OpenClDevice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<OpenClDevice, Self::Err> {
        const FORMS: &str = "write it as opencl:N or HOST:PORT/opencl:N; `kernway devices` lists them";
        let (node, device) = match text.trim().rsplit_once('/') {
            Some(("", _)) => return Err(FORMS),
            Some((node, device)) => (Some(node.to_owned()), device),
            None => (None, text.trim()),
        };
        let (kind, index) = device.split_once(':').unwrap_or((device, "0"));
        let index = index.parse().ok().filter(|_| kind.eq_ignore_ascii_case("opencl")).ok_or(FORMS)?;
        Ok(OpenClDevice { node, index })
    }
}
