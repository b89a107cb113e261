use kernway_kir::Builder;

use super::{Gpu, Problem, Written};

pub(super) fn write(_: &Builder, _: &Gpu, _: &Problem) -> Written {
    todo!()
}
