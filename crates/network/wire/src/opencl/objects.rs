//! Devices, contexts, samplers, programs and kernels.
//!
//! Numbers such as flags, parameter names and error codes are OpenCL's own.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Id;

/// A device's place in its node's list, to which sub-devices are added.
pub type DeviceIndex = u32;

/// What a `clGet*Info` call gave, for each parameter that the driver knows.
pub type Info = BTreeMap<u32, ByteBuf>;

/// Sources and binaries travel in pieces of at most this size, so that no message nears the link's limit.
pub const PIECE_BYTES: usize = 4 << 20;

/// Needs no answer, and is carried out in order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    CreateSampler {
        id: Id,
        context: Id,
        settings: SamplerSettings,
    },
    /// Adds to the bytes that a later question names as `blob`, and uses up.
    Append {
        blob: Id,
        bytes: ByteBuf,
    },
    /// Of a context, a sampler, a program or a kernel.
    Release(Id),
    ReleaseDevice(DeviceIndex),
}

/// Gets an [`Answer`] or an error code. It may take long, so a node answers it on a thread of its own.
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Platforms,
    /// With `room` for no device, they are only counted.
    Partition {
        device: DeviceIndex,
        properties: Vec<i64>,
        room: u32,
    },
    CreateContext {
        id: Id,
        devices: Vec<DeviceIndex>,
    },
    ImageFormats {
        context: Id,
        flags: u64,
        image_type: u32,
    },
    CreateProgram {
        id: Id,
        context: Id,
        origin: Origin,
    },
    Specialize {
        program: Id,
        constant: u32,
        value: ByteBuf,
    },
    Build(Build),
    Link {
        id: Id,
        context: Id,
        devices: Vec<DeviceIndex>,
        options: Option<ByteBuf>,
        inputs: Vec<Id>,
    },
    /// One piece of a binary, and its whole size.
    Binary {
        program: Id,
        device: DeviceIndex,
        offset: u64,
    },
    CreateKernel {
        id: Id,
        program: Id,
        name: ByteBuf,
        devices: Vec<DeviceIndex>,
    },
    /// `CL_KERNEL_LOCAL_MEM_SIZE`, with these arguments set to these sizes.
    LocalMemory {
        kernel: Id,
        device: DeviceIndex,
        sizes: Vec<(u32, u64)>,
    },
    SubGroupInfo {
        kernel: Id,
        device: DeviceIndex,
        name: u32,
        input: Option<ByteBuf>,
        room: Option<u64>,
    },
    /// Whether the driver describes arguments unasked, in a program built with some options or with none.
    DescribesArguments {
        context: Id,
        device: DeviceIndex,
        with_options: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Platforms(Vec<PlatformDescription>),
    Devices {
        count: u32,
        devices: Vec<DeviceDescription>,
    },
    /// Channel orders with channel types.
    ImageFormats(Vec<(u32, u32)>),
    /// The call's code, each binary's, and what is known of the program.
    Loaded {
        code: i32,
        statuses: Vec<i32>,
        outcome: Outcome,
    },
    Built {
        code: i32,
        outcome: Outcome,
    },
    Bytes(ByteBuf),
    Piece {
        size: u64,
        bytes: ByteBuf,
    },
    Kernel(KernelDescription),
    Flag(bool),
}

/// One vendor's platform on a node.
#[derive(Debug, Serialize, Deserialize)]
pub struct PlatformDescription {
    pub info: Info,
    pub devices: Vec<DeviceDescription>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceDescription {
    pub index: DeviceIndex,
    pub info: Info,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SamplerSettings {
    pub normalized: bool,
    pub addressing: u32,
    pub filter: u32,
}

/// Each `Id` is a blob's.
#[derive(Debug, Serialize, Deserialize)]
pub enum Origin {
    Source(Id),
    Il(Id),
    Binaries(Vec<(DeviceIndex, Id)>),
    BuiltIn { devices: Vec<DeviceIndex>, names: ByteBuf },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Build {
    pub program: Id,
    pub devices: Vec<DeviceIndex>,
    pub options: Option<Vec<OptionPart>>,
    pub files: ClientFiles,
    /// Set to compile without linking: the embedded headers' names and texts.
    pub compile_with: Option<Vec<(ByteBuf, ByteBuf)>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OptionPart {
    Text(ByteBuf),
    /// Stands for the node's copy of the folder at this place in [`ClientFiles::folders`].
    Folder(u32),
}

/// What a source includes from the client's disk. Paths are absolute, and may hold `..`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientFiles {
    /// Each folder as the user spelled it, and its path.
    pub folders: Vec<(ByteBuf, ByteBuf)>,
    /// Each file's path and text.
    pub files: BTreeMap<ByteBuf, ByteBuf>,
    /// The files that are included by their absolute paths.
    pub named_in_full: Vec<ByteBuf>,
}

/// A program's state after it was loaded, built, compiled or linked.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `clGetProgramBuildInfo`, for each device that was named.
    pub devices: Vec<Info>,
    /// Set if the program is an executable.
    pub kernels: Option<Vec<ByteBuf>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KernelDescription {
    pub attributes: ByteBuf,
    pub parameters: Vec<Parameter>,
    /// `clGetKernelWorkGroupInfo` with no argument set, for each device that was named.
    pub devices: Vec<Info>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub kind: ParameterKind,
    /// `clGetKernelArgInfo`; empty if the driver has none.
    pub info: Info,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ParameterKind {
    Buffer,
    Image,
    Sampler,
    Local,
    /// The sizes that the driver takes; any, if there are none.
    Value(Vec<u32>),
    /// As `Value`, but the driver does not tell it from an image or a sampler.
    Unknown(Vec<u32>),
}

/// A kernel's argument, as a launch carries it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    Value(ByteBuf),
    Local(u64),
    NullBuffer,
    Memory(Id),
    Sampler(Id),
}

/// Reads the values in an [`Info`]. A parameter that the driver does not know is zero, or empty.
pub trait Fields {
    fn bytes(&self, name: u32) -> &[u8];

    fn number(&self, name: u32) -> u64 {
        self.bytes(name).iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    fn sizes(&self, name: u32) -> Vec<usize> {
        sizes_in(self.bytes(name))
    }

    fn text(&self, name: u32) -> Cow<'_, str> {
        String::from_utf8_lossy(until_nul(self.bytes(name)))
    }

    fn lists(&self, name: u32, word: &str) -> bool {
        self.text(name).split_whitespace().any(|listed| listed == word)
    }

    /// The numbers in "OpenCL 1.2 and so on". Any other text counts as 1.0.
    fn version(&self, name: u32) -> (u32, u32) {
        let text = self.text(name);
        let numbers = text.split_whitespace().nth(1).and_then(|word| word.split_once('.'));
        numbers.and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?))).unwrap_or((1, 0))
    }
}

impl Fields for Info {
    fn bytes(&self, name: u32) -> &[u8] {
        self.get(&name).map_or(&[], |bytes| bytes)
    }
}

pub fn sizes_in(bytes: &[u8]) -> Vec<usize> {
    bytes.as_chunks().0.iter().map(|size| usize::from_le_bytes(*size)).collect()
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
