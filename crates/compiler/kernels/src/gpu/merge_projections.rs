//! Computes attention's queries, keys and values in one product where they are projections of one input.

use kernway_base::Dim;
use kernway_graph::{BinaryOp, Graph, NodeId, Op, Result};

/// `reshape(input · weights + bias)`, with constant weights and bias.
struct Projection {
    input: NodeId,
    weights: NodeId,
    bias: Option<NodeId>,
}

pub(super) fn merge_projections(graph: &Graph) -> Result<Graph> {
    let uses = graph.use_counts();
    graph.rewrite(|new, id, inputs| {
        let is_private = |&operand: &NodeId| projection(graph, operand, |node| uses[node.index()] == 1).is_some();
        if !matches!(graph[id].op, Op::Attention { .. }) || !graph[id].inputs[..3].iter().all(is_private) {
            return Ok(None);
        }
        let parts: Vec<_> = inputs[..3].iter().filter_map(|&operand| projection(new, operand, |_| true)).collect();
        if parts.len() < 3 || parts.iter().any(|part| part.input != parts[0].input) {
            return Ok(None);
        }
        let merged = merge(new, &parts)?;
        let axis = new.shape(merged).len() - 1;
        let (mut operands, mut starts) = (inputs.to_vec(), vec![Dim::from(0); axis + 1]);
        for (operand, part) in operands.iter_mut().zip(&parts) {
            let columns = new.shape(part.weights)[axis].clone();
            let shape = [&new.shape(merged)[..axis], std::slice::from_ref(&columns)].concat();
            let slice = new.add(Op::Slice { starts: starts.clone(), steps: vec![1; axis + 1], shape }, &[merged])?;
            *operand = new.reshape(slice, new.shape(*operand).to_vec())?;
            starts[axis] = &starts[axis] + columns;
        }
        new.add(graph[id].op.clone(), &operands).map(Some)
    })
}

fn merge(graph: &mut Graph, parts: &[Projection]) -> Result<NodeId> {
    let axis = graph.shape(parts[0].weights).len() - 1;
    let weights = graph.add(Op::Concat { axis }, &parts.iter().map(|part| part.weights).collect::<Vec<_>>())?;
    let product = graph.add(Op::MatMul, &[parts[0].input, weights])?;
    let mut biases = Vec::new();
    for part in parts {
        let shape = [vec![1; axis], Vec::from_iter(graph.shape(part.weights)[axis].as_usize())].concat();
        let zeros = kernway_base::Tensor::zeros(graph.dtype(product), &shape)?;
        biases.push(part.bias.map_or_else(|| graph.constant(zeros), Ok)?);
    }
    let bias = graph.add(Op::Concat { axis }, &biases)?;
    graph.binary(BinaryOp::Add, product, bias)
}

fn projection(graph: &Graph, operand: NodeId, is_private: impl Fn(NodeId) -> bool) -> Option<Projection> {
    let inputs_of = |node: NodeId, is_op: fn(&Op) -> bool| {
        (is_op(&graph[node].op) && is_private(node)).then(|| &graph[node].inputs)
    };
    let sum = inputs_of(operand, |op| matches!(op, Op::Reshape(_)))?[0];
    let (product, bias) =
        inputs_of(sum, |op| *op == Op::Binary(BinaryOp::Add)).map_or((sum, None), |both| (both[0], Some(both[1])));
    let &[input, weights] = inputs_of(product, |op| *op == Op::MatMul)?.as_slice() else { return None };
    let matrix = graph.as_constant(weights)?;
    let [.., depth, columns] = *matrix.shape() else { return None };
    let is_row =
        |bias| graph.as_constant(bias).is_some_and(|row| row.len() == columns && row.shape().last() == Some(&columns));
    (matrix.len() == depth * columns && bias.is_none_or(is_row)).then_some(Projection { input, weights, bias })
}
