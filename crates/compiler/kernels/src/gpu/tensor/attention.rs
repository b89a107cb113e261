use kernway_kir::Builder;

use super::{Gpu, Written};
use crate::fusion::{Formula, Group};

pub(super) fn write(_: &Builder, _: &Group, _: &Gpu, _: &[Formula], _: f32, _: bool) -> Written {
    todo!()
}
