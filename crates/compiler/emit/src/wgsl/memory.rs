//! Loads and stores, as calls such as `load16_b1(offset)` and `store4_scratch(offset, word)`.
//!
//! WGSL has no pointers, and gives a buffer one element type. From these calls the driver chooses that type.

use std::ops::Range;

use kernway_base::DType;
use kernway_kir::{Type, Value};

use super::Printer;
use super::casts::{bits_of, cast, with_bits};

impl Printer<'_> {
    /// Notes what `pointer` is into, and returns its one lane.
    pub(super) fn point(&mut self, pointer: Value, home: String, offset: String) -> Vec<String> {
        self.homes.insert(pointer, home);
        vec![offset]
    }

    /// Offsets wrap, so one that leaves its buffer can come back. The driver refuses buffers that they cannot span.
    pub(super) fn moved(&self, pointer: Value, index: &str, scale: usize) -> String {
        format!("{} + {} * {scale}u", self.lane(pointer, 0), cast(index, DType::I64, DType::U32))
    }

    /// An expression for each lane.
    pub(super) fn load(&mut self, pointer: Value, mask: Option<Value>, ty: Type) -> Vec<String> {
        let mut lanes = Vec::new();
        for (run, offset, condition) in self.accesses(pointer, mask, ty) {
            lanes.extend(self.read(pointer, &offset, &condition, run.len(), ty.dtype()));
        }
        lanes
    }

    pub(super) fn gather(&mut self, pointer: Value, indices: Value, mask: Value, ty: Type) -> Vec<String> {
        let element = |lane| {
            let offset = self.moved(pointer, self.lane(indices, lane), ty.dtype().size());
            let condition = self.lane(mask, lane).to_owned();
            self.read(pointer, &offset, &condition, 1, ty.dtype())
        };
        (0..ty.lanes()).flat_map(element).collect()
    }

    pub(super) fn store(&mut self, pointer: Value, value: Value, mask: Option<Value>) {
        let ty = self.kernel.type_of(value);
        for (run, offset, condition) in self.accesses(pointer, mask, ty) {
            let bytes = run.len() * ty.dtype().size();
            let bits: Vec<_> = run.map(|lane| bits_of(self.lane(value, lane), ty.dtype())).collect();
            let words = pack(&bits, ty.dtype().size()).join(", ");
            let stored = if bytes > 4 { format!("vec{}({words})", bytes / 4) } else { words };
            let call = format!("store{bytes}_{}({offset}, {stored});", self.homes[&pointer]);
            self.line(if condition == "true" { call } else { format!("if {condition} {{ {call} }}") });
        }
    }

    /// The lanes, the offset and the condition of each.
    fn accesses(&self, pointer: Value, mask: Option<Value>, ty: Type) -> Vec<(Range<usize>, String, String)> {
        let condition = |lane| mask.map_or("true", |mask| self.lane(mask, lane));
        let access = |run: Range<usize>| {
            let offset = format!("{} + {}u", self.lane(pointer, 0), run.start * ty.dtype().size());
            (run.clone(), offset, condition(run.start).to_owned())
        };
        self.facts.accesses(pointer, ty, condition).into_iter().map(access).collect()
    }

    fn read(&mut self, pointer: Value, offset: &str, condition: &str, count: usize, dtype: DType) -> Vec<String> {
        let (name, size, bytes) = (self.fresh_name(), dtype.size(), count * dtype.size());
        let call = format!("load{bytes}_{}({offset})", self.homes[&pointer]);
        let zero = if bytes > 4 { format!("vec{}(0u)", bytes / 4) } else { "0u".into() };
        self.line(match condition {
            "true" => format!("let {name} = {call};"),
            _ => format!("var {name} = {zero}; if {condition} {{ {name} = {call}; }}"),
        });
        let word = |word: usize| if bytes > 4 { format!("{name}[{word}]") } else { name.clone() };
        let bits = |lane: usize| match size {
            8 => format!("(u64({}) | (u64({}) << 32u))", word(2 * lane), word(2 * lane + 1)),
            4 => word(lane),
            _ => format!("({} >> {}u)", word(lane * size / 4), lane * size % 4 * 8),
        };
        (0..count).map(|lane| with_bits(&bits(lane), dtype)).collect()
    }
}

/// The words that hold elements of `size` bytes.
fn pack(bits: &[String], size: usize) -> Vec<String> {
    match size {
        8 => bits.iter().flat_map(|bits| [format!("u32({bits})"), format!("u32({bits} >> 32u)")]).collect(),
        4 => bits.to_vec(),
        _ => {
            let field = |(place, bits): (usize, &String)| format!("({bits} << {}u)", place * size * 8);
            bits.chunks(4 / size).map(|word| Vec::from_iter(word.iter().enumerate().map(field)).join(" | ")).collect()
        }
    }
}
