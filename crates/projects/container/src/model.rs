//! What a container holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Container {
    /// The platform that it was linked for; the vendor's files may leave it empty.
    pub platform: String,
    pub uuid: [u8; 16],
    pub target: Target,
    pub banks: Vec<Bank>,
    pub kernels: Vec<Kernel>,
    pub streams: Vec<StreamConnection>,
    /// The code that Kernway can run. The vendor's files have none.
    pub emulation: Option<Emulation>,
}

impl Container {
    /// Whether it can configure a real card.
    pub fn is_bitstream(&self) -> bool {
        self.target == Target::Hardware && self.emulation.is_none()
    }

    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }

    /// In the order that numbers them in the file.
    pub fn compute_units(&self) -> impl Iterator<Item = (&Kernel, &ComputeUnit)> {
        self.kernels.iter().flat_map(|kernel| kernel.compute_units.iter().map(move |unit| (kernel, unit)))
    }

    pub fn bank_index(&self, name: &str) -> Option<usize> {
        self.banks.iter().position(|bank| bank.name == name)
    }
}

/// The vendor's `--target`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    #[default]
    #[serde(rename = "sw_emu")]
    SoftwareEmulation,
    #[serde(rename = "hw_emu")]
    HardwareEmulation,
    #[serde(rename = "hw")]
    Hardware,
}

impl Target {
    pub fn name(self) -> &'static str {
        match self {
            Self::SoftwareEmulation => "sw_emu",
            Self::HardwareEmulation => "hw_emu",
            Self::Hardware => "hw",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bank {
    /// As `--sp` spells it: `DDR[0]`, `bank1`, `HBM[3]`, `PLRAM[0]`, `HOST[0]`.
    pub name: String,
    pub bytes: u64,
}

impl Bank {
    /// A bank with the size that its kind has on the data-centre cards.
    pub fn named(name: &str) -> Self {
        let kind = name.to_ascii_uppercase();
        let bytes = match () {
            () if kind.starts_with("HBM") => 256 << 20,
            () if kind.starts_with("PLRAM") => 128 << 10,
            () => 16 << 30,
        };
        Self { name: name.to_owned(), bytes }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub language: Language,
    pub arguments: Vec<Argument>,
    pub compute_units: Vec<ComputeUnit>,
    /// `reqd_work_group_size`.
    pub work_group_size: Option<[usize; 3]>,
    /// It starts with the container and takes no launches (`ap_ctrl_none`).
    pub free_running: bool,
    pub code: Code,
}

impl Kernel {
    /// Where each argument would lie among a compute unit's control registers.
    pub fn register_offsets(&self) -> impl Iterator<Item = usize> {
        // The first four words are control and interrupts, and a reserved word follows each argument.
        self.arguments.iter().scan(0x10_usize, |next, argument| {
            let offset = *next;
            *next = next.saturating_add(argument.size.div_ceil(4).saturating_add(1).saturating_mul(4));
            Some(offset)
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    OpenCl,
    /// HLS C or C++.
    Hls,
    Rtl,
}

/// Where a kernel's code is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Code {
    /// In the vendor's sections, which Kernway cannot run.
    #[default]
    Vendor,
    /// In this one of [`Emulation::sources`], under the kernel's name and with the same arguments. An integer
    /// argument may be declared with any width: the board converts what the host gives to [`Argument::size`].
    Source(usize),
    /// In [`Emulation::library`].
    Library,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    pub name: String,
    /// As the source spells it: `const int*`, `ap_uint<512>*`, `hls::stream<pkt>&`.
    pub type_name: String,
    pub kind: ArgumentKind,
    /// The bytes of a scalar, or 0 if they are not known; 8 for the other kinds.
    pub size: usize,
    /// Whether the compiler found it to be an integer or an `ap_` type, which a host may give in another width.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_integer: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ArgumentKind {
    #[default]
    Scalar,
    Global,
    Constant,
    Local,
    Stream,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComputeUnit {
    /// Such as `vadd_1`; unique in the container.
    pub name: String,
    /// For an argument's name, the names of the [`Container::banks`] that it reaches. One left out reaches any bank.
    pub banks: BTreeMap<String, Vec<String>>,
}

impl ComputeUnit {
    /// The address of the control registers of the unit with this place in [`Container::compute_units`].
    pub fn base_address(index: usize) -> u64 {
        0x180_0000 + 0x1_0000 * index as u64
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamConnection {
    pub from: StreamEnd,
    pub to: StreamEnd,
    /// The depth of the FIFO, if one was asked for.
    pub depth: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamEnd {
    pub compute_unit: String,
    pub argument: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Emulation {
    pub sources: Vec<Source>,
    pub library: Option<Library>,
}

/// Standard OpenCL C that includes no file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The user's file, for messages.
    pub name: String,
    pub text: String,
    /// For `clBuildProgram`.
    pub options: String,
}

/// An ELF shared library with the interface of [`crate::native`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub bytes: Vec<u8>,
}
