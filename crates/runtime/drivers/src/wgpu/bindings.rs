//! Deals a launch's buffers to bindings, of which an adapter allows only so many, each only so large.

use super::buffer::{ELEMENT_BYTES, Region};
use super::shader::Reach;

/// The storage bindings, and how each region is reached through them. There may still be more than `most`.
pub fn deal(regions: &[&Region], span: usize, most: usize) -> (Vec<Region>, Vec<Reach>) {
    let padded = |region: &Region| region.bytes.max(1).next_multiple_of(ELEMENT_BYTES);
    // Sharing costs each kernel a shader of its own, and maybe narrower accesses.
    let must_share = regions.iter().map(|region| padded(region).div_ceil(span)).sum::<usize>() > most;
    let mut order = Vec::from_iter(0..regions.len());
    if must_share {
        order.sort_by_key(|&position| regions[position].offset);
    }
    let (mut bindings, mut reaches) = (Vec::<Region>::new(), vec![Reach { bindings: 0..0, start: 0 }; regions.len()]);
    for position in order {
        let (region, bytes) = (regions[position], padded(regions[position]));
        let can_hold = |bound: &Region| {
            bound.memory == region.memory
                && bound.offset <= region.offset
                && region.offset + bytes <= bound.offset + span
        };
        reaches[position] = match bindings.iter().position(can_hold).filter(|_| must_share) {
            Some(shared) => {
                let start = region.offset - bindings[shared].offset;
                bindings[shared].bytes = bindings[shared].bytes.max(start + bytes);
                Reach { bindings: shared..shared + 1, start }
            }
            None => {
                let first = bindings.len();
                bindings.extend((0..bytes).step_by(span).map(|start| region.part(start, span.min(bytes - start))));
                Reach { bindings: first..bindings.len(), start: 0 }
            }
        };
    }
    (bindings, reaches)
}
