//! Elementwise and layout work with no anchor.

use kernway_base::Dim;
use kernway_kir::Builder;

use super::loops::{Batches, TASK_ELEMENTS, div_rem, for_vectors, total, unflatten, width_for};
use super::site::Site;
use super::{Cpu, Launch};
use crate::fusion::{Group, Run, merge_axes};

/// A transposing task takes this many columns, so that the lines it reads across stay in L1 for the next rows.
const STRIDED_COLUMNS: usize = 128;

pub(super) fn map(b: &Builder, group: &Group, cpu: &Cpu) -> Launch {
    let shape = &group.result.shape;
    let mut outer = merge_axes(shape, 0..shape.len(), group.result.linears().chain([&group.destination]));
    let inner = vector_run(&mut outer, group);
    let is_strided =
        group.result.linears().any(|at| at.strides.get(inner.axis).is_some_and(|step| !step.is_at_most(&2.into())));
    let columns = inner.extent.smaller(if is_strided { STRIDED_COLUMNS } else { TASK_ELEMENTS }).larger(1);
    let column_blocks = (&inner.extent + &columns - 1).div_floor(&columns);
    let rows = Batches::new(total(&outer), &columns);

    let (batch, block) = div_rem(b.task(), &column_blocks);
    let first = block * &columns;
    let count = if inner.extent.modulo(&columns).is(0) {
        b.index(&columns)
    } else {
        (b.index(&inner.extent) - first).min(&columns)
    };
    rows.for_each(batch, |row| {
        let point = unflatten(&vec![b.int(0); shape.len()], &outer, row);
        for_vectors(b, count, width_for(&inner.extent, cpu.level.lanes()), |at, lanes| {
            Site::along(&point, inner.axis, first + at, lanes).finish(group, None);
        });
    });
    Launch { tasks: rows.count() * column_blocks, ..Launch::default() }
}

/// Takes the last of `runs` if vectors can be stored along it, or else makes up a run of one element.
pub(super) fn vector_run(runs: &mut Vec<Run>, group: &Group) -> Run {
    runs.pop_if(|run| group.destination.strides[run.axis].is(1))
        .unwrap_or(Run { axis: usize::MAX, extent: Dim::from(1) })
}
