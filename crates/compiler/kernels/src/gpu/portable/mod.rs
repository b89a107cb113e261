use kernway_kir::Builder;

use super::{Gpu, Written};
use crate::fusion::Group;

pub(super) fn write(_: &Builder, _: &Group, _: &Gpu) -> Written {
    todo!()
}
