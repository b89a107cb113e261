use std::collections::BTreeMap;

use kernway_base::DType;
use kernway_graph::{BinaryOp, Error, Graph, NodeId, Op, Result, UnaryOp};

/// Refuses, all in one message, the element types that no template computes in.
pub fn check_support(graph: &Graph) -> Result<()> {
    let uses = graph.use_counts();
    let mut refused = BTreeMap::<String, Vec<NodeId>>::new();
    for id in graph.ids().filter(|id| uses[id.index()] > 0) {
        if let Some(what) = unsupported(graph, id) {
            refused.entry(what).or_default().push(id);
        }
    }
    if refused.is_empty() {
        return Ok(());
    }
    let describe = |(what, nodes): (&String, &Vec<NodeId>)| {
        format!("{what} is not supported ({} in all, first at {:?})", nodes.len(), graph[nodes[0]].origin)
    };
    let lines: Vec<_> = refused.iter().map(describe).collect();
    Err(Error::Unsupported(format!("{}\nexport the model in f32", lines.join("\n"))))
}

fn unsupported(graph: &Graph, id: NodeId) -> Option<String> {
    use UnaryOp::{Abs, Ceil, Floor, Neg, Round, Sqrt};
    let what = match (graph.dtype(id), &graph[id].op) {
        (dtype @ (DType::F16 | DType::BF16), _) => return Some(format!("a tensor of {dtype}")),
        (DType::F64, Op::Unary(op)) if !matches!(op, Neg | Abs | Floor | Ceil | Round | Sqrt) => format!("{op:?}"),
        (DType::F64, Op::Binary(BinaryOp::Pow)) => "Pow".into(),
        (DType::F64, Op::Softmax | Op::Attention { .. }) => "Softmax".into(),
        (DType::F64, Op::Conv { .. }) => "Conv".into(),
        (DType::F64, Op::Pool { .. }) => "pooling".into(),
        _ => return None,
    };
    Some(format!("{what} in f64"))
}
