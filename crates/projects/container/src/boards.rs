//! What a board's name says of it.

/// What runs the host program on the real board.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Aarch64,
    Arm32,
}

/// Parts of the names of boards with a processor of their own. The first that matches decides.
const EMBEDDED: [(Processor, &[&str]); 2] = [
    (Processor::Aarch64, &["zcu", "zynqmp", "zynqu", "zynq_u", "ultra96", "u96", "kv260", "kr260", "vck190", "vek"]),
    (Processor::Arm32, &["zc70", "zed", "zybo", "pynq", "zynq"]),
];

impl Processor {
    /// That of a Zynq or its kin, where the processor and the kernels have one memory. `None` for a card.
    pub fn on_board(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        EMBEDDED.iter().find(|(_, parts)| parts.iter().any(|part| name.contains(part))).map(|(found, _)| *found)
    }
}
