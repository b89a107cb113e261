//! Removes and merges the operators that only move elements.

use kernway_base::{Dim, Shape};
use kernway_graph::{Graph, NodeId, Op, Result, Window};

use crate::rewriting::{expand, keeps_order, permuted, reshape, scalar, transpose};

pub fn simplify_layout(graph: Graph) -> Result<Graph> {
    graph.rewrite(|new, id, inputs| match &graph[id].op {
        Op::Reshape(shape) => reshape_before_expand(new, inputs[0], shape).map(Some),
        Op::Transpose(permutation) => transpose(new, inputs[0], permutation).map(Some),
        Op::Expand(shape) => expand(new, inputs[0], shape.clone()).map(Some),
        Op::Slice { starts, steps, shape } => {
            let in_order = (0..shape.len()).all(|axis| starts[axis].is(0) && (steps[axis] == 1 || shape[axis].is(1)));
            Ok((in_order && new.shape(inputs[0]) == shape).then_some(inputs[0]))
        }
        Op::Pad { before, after } => Ok(before.iter().chain(after).all(|amount| amount.is(0)).then_some(inputs[0])),
        Op::Concat { axis } => {
            let parts: Vec<_> = inputs.iter().copied().filter(|&part| !new.shape(part)[*axis].is(0)).collect();
            match parts[..] {
                [] => Ok(Some(inputs[0])),
                [only] => Ok(Some(only)),
                _ => new.add(Op::Concat { axis: *axis }, &parts).map(Some),
            }
        }
        Op::Reduce { axes, .. } => Ok(axes.iter().all(|&axis| new.shape(inputs[0])[axis].is(1)).then_some(inputs[0])),
        Op::Gather { axis } => gather_to_slice(new, inputs[0], inputs[1], *axis, graph.shape(id)),
        Op::Conv { window, groups } => match absorb_padding(new, inputs[0], window)? {
            Some((image, window)) => new.add(Op::Conv { window, groups: *groups }, &[image, inputs[1]]).map(Some),
            None => Ok(None),
        },
        _ => Ok(None),
    })
}

/// Runs after transposes have cancelled, because a reshape no longer says which axis is which.
pub fn transposes_to_reshapes(graph: Graph) -> Result<Graph> {
    graph.rewrite(|new, id, inputs| match &graph[id].op {
        Op::Transpose(permutation) if keeps_order(new.shape(inputs[0]), permutation) => {
            reshape(new, inputs[0], graph.shape(id).to_vec()).map(Some)
        }
        _ => Ok(None),
    })
}

/// Where only axes of extent 1 come and go, keeps an `Expand` outermost so that a broadcasting user can drop it.
fn reshape_before_expand(graph: &mut Graph, input: NodeId, shape: &Shape) -> Result<NodeId> {
    let is_long = |extent: &&Dim| !extent.is(1);
    if let Op::Expand(expanded) = &graph[input].op
        && expanded.iter().filter(is_long).eq(shape.iter().filter(is_long))
    {
        let source = graph[input].inputs[0];
        let mut kept = expanded.iter().zip(graph.shape(source)).filter(|(full, _)| !full.is(1)).map(|(_, own)| own);
        let own = shape.iter().filter_map(|extent| if extent.is(1) { Some(extent) } else { kept.next() });
        let own = own.cloned().collect();
        let source = reshape(graph, source, own)?;
        return expand(graph, source, shape.clone());
    }
    reshape(graph, input, shape.clone())
}

fn gather_to_slice(graph: &mut Graph, data: NodeId, index: NodeId, axis: usize, to: &[Dim]) -> Result<Option<NodeId>> {
    let Some(Ok(&[index @ 0..=i64::MAX])) = graph.as_constant(index).map(|tensor| tensor.values::<i64>()) else {
        return Ok(None);
    };
    let mut shape = graph.shape(data).to_vec();
    if !Dim::from(index).is_at_most(&(&shape[axis] - 1)) {
        return Ok(None);
    }
    let mut starts = vec![Dim::from(0); shape.len()];
    (starts[axis], shape[axis]) = (index.into(), 1.into());
    let steps = vec![1; shape.len()];
    let row = if graph.shape(data) == shape { data } else { graph.add(Op::Slice { starts, steps, shape }, &[data])? };
    reshape(graph, row, to.to_vec()).map(Some)
}

/// The image without the zeros around it, and the window that adds them again.
fn absorb_padding(graph: &mut Graph, image: NodeId, window: &Window) -> Result<Option<(NodeId, Window)>> {
    let (padded, permutation) = match &graph[image].op {
        Op::Transpose(permutation) => (graph[image].inputs[0], permutation.clone()),
        _ => (image, vec![0, 1, 2, 3]),
    };
    let Op::Pad { before, after } = &graph[padded].op else { return Ok(None) };
    let (before, after) = (permuted(before, &permutation), permuted(after, &permutation));
    let is_spatial = [0, 3].iter().all(|&axis| before[axis].is(0) && after[axis].is(0));
    if !is_spatial || scalar(graph, graph[padded].inputs[1]) != Some(0.0) {
        return Ok(None);
    }
    let pad_before = [0, 1].map(|axis| &window.pad_before[axis] + &before[axis + 1]);
    Ok(Some((transpose(graph, graph[padded].inputs[0], &permutation)?, Window { pad_before, ..window.clone() })))
}
