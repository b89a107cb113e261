//! How lanes are spelled, and how they are packed into 32-bit words.
//!
//! A pair of 16-bit lanes remembers the word that it came from, so that moving it on costs nothing.

use std::collections::HashMap;

use kernway_base::DType;
use kernway_kir::{Type, Value};

use super::Printer;
use super::dialect::fill;

pub(super) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 | DType::BF16 => "u16",
        other => other.name(),
    }
}

pub(super) fn is_paired(ty: Type) -> bool {
    ty.dtype().size() == 2 && ty.lanes().is_multiple_of(2)
}

impl Printer<'_> {
    /// A scalar speaks for every lane.
    pub(super) fn lane(&self, value: Value, lane: usize) -> &str {
        match self.lanes[value.0 as usize].as_slice() {
            [all] => all,
            lanes => &lanes[lane],
        }
    }

    /// What fills one register each: the lanes, or the words of a paired type.
    pub(super) fn parts(&self, value: Value) -> Vec<String> {
        let (ty, lanes) = (self.kernel.type_of(value), &self.lanes[value.0 as usize]);
        if is_paired(ty) { self.pack(lanes, ty.dtype()) } else { lanes.clone() }
    }

    /// Computes the [parts](Printer::parts) of `value`, and returns its lanes.
    pub(super) fn define_parts(&mut self, value: Value, parts: Vec<String>) -> Vec<String> {
        let ty = self.kernel.type_of(value);
        let names = self.define(self.register_type(ty, self.facts.value(value)), parts);
        if is_paired(ty) { self.unpack(&names, ty.dtype()) } else { names }
    }

    /// Names each expression. Equal ones share a name, by which a mask is later seen to be the same across lanes.
    pub(super) fn define(&mut self, ty: &str, expressions: Vec<String>) -> Vec<String> {
        let mut known = HashMap::new();
        let name = |expression| {
            let name = known.entry(expression).or_insert_with_key(|expression| {
                let name = self.fresh_name();
                self.line(format!("{ty} {name} = {expression};"));
                name
            });
            name.clone()
        };
        expressions.into_iter().map(name).collect()
    }

    /// The words of `lanes`, which fill them exactly.
    pub(super) fn pack(&self, lanes: &[String], dtype: DType) -> Vec<String> {
        let size = dtype.size();
        let bits = lanes.iter().map(|lane| self.bits_of(lane, dtype));
        match size {
            8 => bits.flat_map(|bits| [format!("(u32){bits}"), format!("(u32)({bits} >> 32)")]).collect(),
            4 => bits.collect(),
            _ => {
                let word = |lanes: &[String]| {
                    let field = |(place, lane): (usize, &String)| {
                        format!("(u32){} << {}", self.bits_of(lane, dtype), place * size * 8)
                    };
                    let known = <&[String; 2]>::try_from(lanes).ok().and_then(|pair| self.words.get(pair));
                    let joined = || format!("({})", Vec::from_iter(lanes.iter().enumerate().map(field)).join(" | "));
                    known.cloned().unwrap_or_else(joined)
                };
                lanes.chunks(4 / size).map(word).collect()
            }
        }
    }

    pub(super) fn unpack(&mut self, words: &[String], dtype: DType) -> Vec<String> {
        let size = dtype.size();
        if size == 8 {
            let lane = |pair: &[String]| self.with_bits(&format!("({} | (u64){} << 32)", pair[0], pair[1]), dtype);
            return words.chunks(2).map(lane).collect();
        }
        let mut lanes = Vec::new();
        for word in words {
            let field = |place| if place == 0 { word.clone() } else { format!("({word} >> {})", place * size * 8) };
            lanes.extend((0..4 / size).map(|place| self.with_bits(&field(place), dtype)));
            if let (2, Some(pair)) = (size, lanes.last_chunk()) {
                self.words.insert(pair.clone(), word.clone());
            }
        }
        lanes
    }

    /// A lane as the unsigned integer of its size.
    pub(super) fn bits_of(&self, lane: &str, dtype: DType) -> String {
        match dtype {
            DType::F32 | DType::F64 => fill(self.dialect.to_bits[dtype.size() / 8], lane),
            _ => format!("(u{}){lane}", dtype.size() * 8),
        }
    }

    /// The lane that the low bits of an unsigned integer make.
    pub(super) fn with_bits(&self, bits: &str, dtype: DType) -> String {
        match dtype {
            DType::F32 | DType::F64 => fill(self.dialect.from_bits[dtype.size() / 8], bits),
            DType::Bool => format!("((u8){bits} != 0)"),
            _ => format!("({}){bits}", type_name(dtype)),
        }
    }

    pub(super) fn constant(&self, bits: u64, dtype: DType) -> String {
        let (long, single) = (self.dialect.long_suffix, f32::from_bits(bits as u32));
        match dtype {
            DType::Bool => (bits != 0).to_string(),
            DType::F32 if single.is_normal() || single == 0.0 => format!("({single:?}f)"),
            DType::I64 if bits.cast_signed() >= 0 => format!("{bits}{long}"),
            _ if dtype.size() == 8 => self.with_bits(&format!("{bits:#x}U{long}"), dtype),
            _ => self.with_bits(&format!("{:#x}u", bits as u32), dtype),
        }
    }
}
