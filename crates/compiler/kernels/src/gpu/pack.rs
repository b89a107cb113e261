use kernway_graph::{Graph, Result};

pub fn pack(graph: &Graph, _: &super::Gpu) -> Result<Graph> {
    Ok(graph.clone())
}
