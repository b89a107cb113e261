//! Computes at compile time what depends on no input.

use std::collections::{BTreeMap, HashMap};

use kernway_base::{Dim, Tensor};
use kernway_graph::memory::Operand;
use kernway_graph::{Graph, NodeId, Op, Quantized, Result, reference};
use rayon::prelude::*;

/// A result of this many elements is worth storing however it was made.
const SMALL: usize = 1 << 16;
/// Padding one column to a whole panel, after a Winograd transform, grows weights by up to this much.
const MOST_GROWTH: usize = 512;

/// Replaces nodes that depend only on constants by their values, and drops dead nodes.
///
/// Repetition and counting that would make a large constant from a small one are left to run time.
pub fn fold_constants(graph: Graph) -> Result<Graph> {
    fold_constants_except(graph, None)
}

/// The same, but leaves each node of the operator `kept`, and so all that depends on one.
pub(crate) fn fold_constants_except(mut graph: Graph, kept: Option<&Op>) -> Result<Graph> {
    let uses = graph.use_counts();
    let folds = choose(&graph, &uses, kept);
    let is_small = |id| static_shape(&graph, id).is_some_and(|shape| shape.iter().product::<usize>() <= SMALL);

    // Small values come first, because one shared fill or transform matrix would tie all the chains together.
    let mut values: HashMap<NodeId, Tensor> = HashMap::new();
    let mut large = Vec::new();
    for id in graph.ids().filter(|id| folds[id.index()]) {
        let inputs: Option<Vec<_>> = graph[id].inputs.iter().map(|input| values.get(input)).collect();
        match (inputs, graph.as_constant(id)) {
            (_, Some(tensor)) => drop(values.insert(id, tensor.clone())),
            (Some(inputs), _) if is_small(id) => drop(values.insert(id, evaluate(&graph, id, &inputs)?)),
            _ => large.push(id),
        }
    }
    // Each chain holds its own operands, so a weight that only chains read is freed as soon as they are done with it.
    let operands = |chain: &[NodeId]| -> HashMap<_, _> {
        let inputs = chain.iter().flat_map(|&id| &graph[id].inputs);
        inputs.filter_map(|input| Some((*input, values.get(input)?.clone()))).collect()
    };
    let chains: Vec<_> =
        independent_chains(&graph, &large).into_iter().map(|chain| (operands(&chain), chain)).collect();
    let mut other_uses = uses.clone();
    large.iter().flat_map(|&id| &graph[id].inputs).for_each(|input| other_uses[input.index()] -= 1);
    for (id, _) in values.extract_if(|id, _| other_uses[id.index()] == 0) {
        graph.overwrite(id, Tensor::scalar(false));
    }
    let results: Vec<_> =
        chains.into_par_iter().map(|(known, chain)| recall_chain(&graph, &chain, &known, &uses)).collect();
    for result in results {
        values.extend(result?);
    }
    values.into_iter().for_each(|(id, value)| graph.overwrite(id, value));
    graph.rewrite(|_, _, _| Ok(None))
}

/// Which nodes are, or will become, constants.
fn choose(graph: &Graph, uses: &[usize], kept: Option<&Op>) -> Vec<bool> {
    // For each such node: its element count, and that of the largest stored constant behind it.
    let mut sizes: Vec<Option<(usize, usize)>> = vec![None; graph.len()];
    for id in graph.ids().filter(|id| uses[id.index()] > 0) {
        let node = &graph[id];
        let inputs = node.inputs.iter().try_fold((0, 0), |(largest, stored), input| {
            sizes[input.index()].map(|size| (size.0.max(largest), size.1.max(stored)))
        });
        let (Some((largest_input, stored)), Some(shape)) = (inputs, static_shape(graph, id)) else { continue };
        let count = shape.iter().product();
        let (allowed, stored) = match node.op {
            Op::Constant(_) => (count, count),
            // It was narrowed to be stored so.
            Op::Cast(_) if matches!(graph[node.inputs[0]].op, Op::Narrow(_)) => continue,
            Op::Pad { .. } | Op::MatMul | Op::Concat { .. } | Op::Gather { .. } => {
                (stored.saturating_mul(MOST_GROWTH), stored)
            }
            _ => (0, stored),
        };
        if kept != Some(&node.op) && can_evaluate(&node.op) && count <= SMALL.max(largest_input).max(allowed) {
            sizes[id.index()] = Some((count, stored));
        }
    }
    sizes.iter().map(Option::is_some).collect()
}

/// Whether `op` needs only its inputs, given that its result has a static shape.
fn can_evaluate(op: &Op) -> bool {
    let dims: &[Dim] = match op {
        Op::Input(_) | Op::Seed | Op::Packed(_) => return false,
        Op::Dims { values: dims, .. } | Op::Slice { starts: dims, .. } | Op::Pad { before: dims, .. } => dims,
        Op::Nest(_) | Op::Foreign(_) => return false,
        Op::WrapIndex { extent } => std::slice::from_ref(extent),
        Op::Conv { window, .. } | Op::Pool { window, .. } => &window.pad_before,
        Op::Quantized(Quantized::Conv { window, .. }) => &window.pad_before,
        _ => &[],
    };
    dims.iter().all(|dim| dim.as_const().is_some())
}

/// Splits `nodes` into lists, each in the graph's order, that read nothing of each other.
fn independent_chains(graph: &Graph, nodes: &[NodeId]) -> Vec<Vec<NodeId>> {
    fn leader(links: &mut HashMap<NodeId, NodeId>, mut node: NodeId) -> NodeId {
        while links[&node] != node {
            let above = links[&links[&node]];
            links.insert(node, above);
            node = above;
        }
        node
    }
    let mut links: HashMap<_, _> = nodes.iter().map(|&node| (node, node)).collect();
    for &node in nodes {
        for &input in &graph[node].inputs {
            if links.contains_key(&input) {
                let joined = leader(&mut links, input);
                links.insert(joined, node);
            }
        }
    }
    let mut chains: BTreeMap<_, Vec<_>> = BTreeMap::new();
    nodes.iter().for_each(|&node| chains.entry(leader(&mut links, node)).or_default().push(node));
    chains.into_values().collect()
}

/// Like [`evaluate_chain`], but the tuner's compiles of one model share their results.
fn recall_chain(
    graph: &Graph,
    chain: &[NodeId],
    known: &HashMap<NodeId, Tensor>,
    uses: &[usize],
) -> Result<Vec<(NodeId, Tensor)>> {
    let Some(memory) = graph.tuning.memory() else { return evaluate_chain(graph, chain, known, uses) };
    let position = |node: &NodeId| chain.partition_point(|earlier| earlier < node);
    let operand = |input| known.get(input).cloned().map_or_else(|| Operand::Earlier(position(input)), Operand::Known);
    let link = |&id: &NodeId| (graph[id].op.clone(), graph[id].inputs.iter().map(operand).collect(), uses[id.index()]);
    let values = memory.folded.get_or_make(chain.iter().map(link).collect(), || {
        let values = evaluate_chain(graph, chain, known, uses);
        values.map(|values| values.into_iter().map(|(id, value)| (position(&id), value)).collect())
    })?;
    Ok(values.into_iter().map(|(position, value)| (chain[position], value)).collect())
}

/// The values of those nodes of `chain` that are read outside it. The others are dropped after their last use.
fn evaluate_chain(
    graph: &Graph,
    chain: &[NodeId],
    known: &HashMap<NodeId, Tensor>,
    uses: &[usize],
) -> Result<Vec<(NodeId, Tensor)>> {
    let mut live: HashMap<NodeId, (Tensor, usize)> = HashMap::new();
    for &id in chain {
        let inputs = graph[id].inputs.iter().map(|input| known.get(input).unwrap_or_else(|| &live[input].0));
        let value = evaluate(graph, id, &inputs.collect::<Vec<_>>())?;
        for input in &graph[id].inputs {
            if let Some((value, uses_left @ 2..)) = live.remove(input) {
                live.insert(*input, (value, uses_left - 1));
            }
        }
        live.insert(id, (value, uses[id.index()]));
    }
    Ok(live.into_iter().map(|(id, (value, _))| (id, value)).collect())
}

fn evaluate(graph: &Graph, id: NodeId, inputs: &[&Tensor]) -> Result<Tensor> {
    let shape = static_shape(graph, id).expect("only nodes of static shape are chosen");
    reference::eval(&graph[id].op, inputs, &shape, &[]).map_err(|error| error.in_node(&graph[id].origin))
}

fn static_shape(graph: &Graph, id: NodeId) -> Option<Vec<usize>> {
    graph.shape(id).iter().map(Dim::as_usize).collect()
}
