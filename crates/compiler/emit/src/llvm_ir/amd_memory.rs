//! Loads and stores on an AMD GPU. Each states its proven alignment, and a mask becomes a branch for the whole vector
//! where its lanes agree, or else for each lane.

use kernway_kir::{BinaryOp, Expr, Type, Value};

use super::{Printer, element_name, memory_type, type_name};

/// No instruction moves more than 16 bytes.
const MOST_ZEROS: u32 = 4;

impl Printer<'_> {
    pub(super) fn amd_load(&mut self, pointer: Value, mask: Option<Value>, ty: Type) -> String {
        let stored = memory_type(ty);
        let loaded = match mask.filter(|mask| !self.is_uniform(*mask)) {
            Some(mask) => self.load_lanes(pointer, mask, stored, |_, lane| format!("i64 {lane}")),
            None => {
                let condition = mask.map(|mask| self.lane_of(mask, 0));
                self.load_if(condition, &type_name(stored), &self.typed(pointer), self.alignment(pointer, ty))
            }
        };
        self.narrow_bools(loaded, ty)
    }

    pub(super) fn amd_gather(&mut self, pointer: Value, indices: Value, mask: Value, ty: Type) -> String {
        let index = |printer: &mut Self, lane| format!("i64 {}", printer.lane_of(indices, lane));
        let loaded = self.load_lanes(pointer, mask, memory_type(ty), index);
        self.narrow_bools(loaded, ty)
    }

    pub(super) fn amd_store(&mut self, pointer: Value, value: Value, mask: Option<Value>) {
        let (ty, stored) = (memory_type(self.kernel.type_of(value)), self.as_stored(value));
        let Some(mask) = mask.filter(|mask| !self.is_uniform(*mask)) else {
            let condition = mask.map(|mask| self.lane_of(mask, 0));
            return self.store_if(condition, &stored, &self.typed(pointer), self.alignment(pointer, ty));
        };
        for lane in 0..ty.lanes() {
            let element = self.assign(format!("extractelement {stored}, i32 {lane}"));
            let (condition, place) = (self.lane_of(mask, lane), self.element(pointer, &format!("i64 {lane}"), ty));
            let element = format!("{} {element}", element_name(ty.dtype()));
            self.store_if(Some(condition), &element, &place, ty.dtype().size());
        }
    }

    fn load_lanes(
        &mut self,
        pointer: Value,
        mask: Value,
        ty: Type,
        index: impl Fn(&mut Self, usize) -> String,
    ) -> String {
        let (name, element) = (type_name(ty), element_name(ty.dtype()));
        (0..ty.lanes()).fold("poison".into(), |vector, lane| {
            let (condition, index) = (self.lane_of(mask, lane), index(self, lane));
            let place = self.element(pointer, &index, ty);
            let loaded = self.load_if(Some(condition), &element, &place, ty.dtype().size());
            match ty.lanes() {
                1 => loaded,
                _ => self.assign(format!("insertelement {name} {vector}, {element} {loaded}, i32 {lane}")),
            }
        })
    }

    fn load_if(&mut self, condition: Option<String>, ty: &str, place: &str, alignment: usize) -> String {
        let load = format!("load {ty}, {place}, align {alignment}");
        let Some(condition) = condition else { return self.assign(load) };
        let [before, yes, join] = ["before", "load", "join"].map(|role| self.label(role));
        self.jump_into(&before);
        self.line(format!("br i1 {condition}, label %{yes}, label %{join}"));
        self.start(&yes);
        let loaded = self.assign(load);
        self.jump_into(&join);
        self.assign(format!("phi {ty} [{loaded}, %{yes}], [zeroinitializer, %{before}]"))
    }

    fn store_if(&mut self, condition: Option<String>, value: &str, place: &str, alignment: usize) {
        let store = format!("store {value}, {place}, align {alignment}");
        let Some(condition) = condition else { return self.line(store) };
        let [yes, join] = ["store", "join"].map(|role| self.label(role));
        self.line(format!("br i1 {condition}, label %{yes}, label %{join}"));
        self.start(&yes);
        self.line(store);
        self.jump_into(&join);
    }

    /// The typed address of an element of `ty`.
    fn element(&mut self, pointer: Value, index: &str, ty: Type) -> String {
        let place =
            self.assign(format!("getelementptr {}, {}, {index}", element_name(ty.dtype()), self.typed(pointer)));
        format!("{} {place}", self.type_of(pointer))
    }

    fn lane_of(&mut self, value: Value, lane: usize) -> String {
        match self.kernel.type_of(value).lanes() {
            1 => self.spelled(value).to_owned(),
            _ => self.assign(format!("extractelement {}, i32 {lane}", self.typed(value))),
        }
    }

    fn alignment(&self, pointer: Value, ty: Type) -> usize {
        let zeros = self.facts.as_ref().map_or(0, |facts| facts.value(pointer).zeros.min(MOST_ZEROS));
        ty.dtype().size().max(1 << zeros)
    }

    /// Whether all lanes of `mask` are known to be equal.
    fn is_uniform(&self, mask: Value) -> bool {
        self.kernel.type_of(mask).lanes() == 1
            || match self.facts.as_ref().and_then(|facts| facts.definition(mask)) {
                Some(Expr::Constant(_) | Expr::Splat(_)) => true,
                Some(&Expr::Binary(BinaryOp::And, left, right)) => self.is_uniform(left) && self.is_uniform(right),
                _ => false,
            }
    }
}
