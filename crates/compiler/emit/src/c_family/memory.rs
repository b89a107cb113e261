//! Loads and stores, as wide as their proven alignment and their masks allow.

use std::ops::Range;

use kernway_base::DType;
use kernway_kir::{Type, Value};

use super::Printer;
use super::dialect::fill;
use super::facts::Origins;
use super::lanes::type_name;

/// Each held store keeps up to four registers and an address alive.
const MOST_HELD_STORES: usize = 8;
/// The loads that stores wait for are all in flight at once. More than this spills beside a full tile of sums.
const MOST_LOADED_BYTES: usize = 128;

/// Lanes that one instruction moves: a single one, or whole words.
struct Access {
    lanes: Range<usize>,
    /// Zero for a single lane.
    words: usize,
    /// The C type of `place`.
    ty: &'static str,
    place: String,
    /// Empty, or an `if`.
    guard: String,
}

impl Printer<'_> {
    pub(super) fn load(&mut self, pointer: Value, mask: Option<Value>, ty: Type) -> Vec<String> {
        self.before_touching(pointer);
        self.loaded_bytes += ty.lanes() * ty.dtype().size();
        let mut lanes = Vec::new();
        for Access { words, ty: loaded, place, guard, .. } in self.accesses(pointer, mask, ty) {
            let name = self.fresh_name();
            if guard.is_empty() {
                self.line(format!("{loaded} {name} = {place};"));
            } else {
                let zero = self.join_words(&vec!["0".into(); words.max(1)]);
                self.line(format!("{loaded} {name} = {zero}; {guard}{name} = {place};"));
            }
            lanes.extend(match words {
                0 if ty.dtype() == DType::Bool => vec![self.with_bits(&name, DType::Bool)],
                0 => vec![name],
                1 => self.unpack(&[name], ty.dtype()),
                _ => self.unpack(&["x", "y", "z", "w"].map(|field| format!("{name}.{field}"))[..words], ty.dtype()),
            });
        }
        lanes
    }

    /// An expression for each lane.
    pub(super) fn gather(&mut self, pointer: Value, indices: Value, mask: Value, ty: Type) -> Vec<String> {
        self.before_touching(pointer);
        let elements = format!("(({}{}*){})", self.space(pointer), element_name(ty.dtype()), self.lane(pointer, 0));
        let element = |lane| format!("{} ? {elements}[{}] : 0", self.lane(mask, lane), self.lane(indices, lane));
        (0..ty.lanes()).map(element).collect()
    }

    pub(super) fn store(&mut self, pointer: Value, value: Value, mask: Option<Value>) {
        let (ty, origins) = (self.kernel.type_of(value), self.facts.value(pointer).origins);
        for Access { lanes, words, place, guard, .. } in self.accesses(pointer, mask, ty) {
            let lanes = &self.lanes[value.0 as usize][lanes];
            let stored = if words == 0 { lanes[0].clone() } else { self.join_words(&self.pack(lanes, ty.dtype())) };
            let line = format!("{guard}{place} = {stored};");
            if origins == Origins::RESULT {
                self.held_stores.push(line);
            } else {
                self.before_touching(pointer);
                self.line(line);
            }
        }
        if self.held_stores.len() >= MOST_HELD_STORES || self.loaded_bytes >= MOST_LOADED_BYTES {
            self.release_stores();
        }
    }

    /// Without `restrict`, which a kernel that starts early cannot have, no load is moved above a store. An epilogue
    /// would then wait for memory once for each vector, so stores to buffer 0 are printed after the loads near them.
    pub(super) fn release_stores(&mut self) {
        self.loaded_bytes = 0;
        std::mem::take(&mut self.held_stores).into_iter().for_each(|line| self.line(line));
    }

    fn before_touching(&mut self, pointer: Value) {
        if self.facts.value(pointer).origins.includes(Origins::RESULT) {
            self.release_stores();
        }
    }

    fn accesses(&self, pointer: Value, mask: Option<Value>, ty: Type) -> Vec<Access> {
        let (size, condition) = (ty.dtype().size(), |lane| mask.map_or("true", |mask| self.lane(mask, lane)));
        let access = |lanes: Range<usize>| {
            let (first, words) = (lanes.start, if lanes.len() == 1 { 0 } else { lanes.len() * size / 4 });
            let name = [element_name(ty.dtype()), "u32", "uint2", "uint4"][words.min(3)];
            let place = format!("*({}{name}*)({} + {})", self.space(pointer), self.lane(pointer, 0), first * size);
            let guard = if condition(first) == "true" { String::new() } else { format!("if ({}) ", condition(first)) };
            Access { lanes, words, ty: name, place, guard }
        };
        self.facts.accesses(pointer, ty, condition).into_iter().map(access).collect()
    }

    fn join_words(&self, words: &[String]) -> String {
        match words {
            [word] => word.clone(),
            _ => format!("{}({})", fill(self.dialect.make_words, words.len()), words.join(", ")),
        }
    }

    fn space(&self, pointer: Value) -> &'static str {
        if self.facts.value(pointer).origins == Origins::SCRATCH { self.dialect.shared } else { self.dialect.global }
    }
}

fn element_name(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "u8" } else { type_name(dtype) }
}
