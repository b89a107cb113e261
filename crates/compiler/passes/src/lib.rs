//! Graph rewrites that hold for every target, as one list of passes.
//!
//! It knows no file format, no device and no kernel. Elementwise chains stay separate nodes: fusion comes later.

mod decompose;
mod fold_batch_norms;
mod fold_constants;
mod keep_caches;
mod normalize_in_place;
mod quantization;
mod recognize_attention;
mod recognize_gelu;
mod recognize_layer_norm;
mod recognize_rotation;
mod refine_log_softmax;
mod rewriting;
mod share_heads;
mod simplify_arithmetic;
mod simplify_layout;
mod sink_reshapes;
mod sink_transposes;

use kernway_graph::{Graph, Result};

use decompose::decompose;
use fold_batch_norms::fold_batch_norms;
pub use fold_constants::fold_constants;
pub use keep_caches::keep_caches;
use quantization::recognize_quantized;
pub use quantization::{is_quantized, spell_out_quantized};
use recognize_attention::recognize_attention;
use recognize_gelu::recognize_gelu;
use recognize_layer_norm::recognize_layer_norm;
use recognize_rotation::recognize_rotation;
use refine_log_softmax::refine_log_softmax;
use simplify_arithmetic::simplify_arithmetic;
use simplify_layout::{simplify_layout, transposes_to_reshapes};
use sink_reshapes::sink_reshapes;
use sink_transposes::sink_transposes;

/// An equivalent graph with its big operators whole, its constants folded and no dead nodes.
pub fn optimize(mut graph: Graph) -> Result<Graph> {
    graph = graph.widen_halves()?;
    graph = recognize_quantized(graph)?;
    // Simplifying exposes constants and folding them exposes identities, so the patterns are sought after two rounds.
    for _ in 0..2 {
        graph = fold_constants(graph)?;
        graph = simplify_layout(graph)?;
        graph = simplify_arithmetic(graph)?;
    }
    graph = refine_log_softmax(graph)?;
    graph = recognize_gelu(graph)?;
    graph = recognize_layer_norm(graph)?;
    graph = recognize_rotation(graph)?;
    graph = recognize_attention(graph)?;
    graph = sink_transposes(graph)?;
    graph = fold_constants(graph)?;
    // A normalisation over an image's channels has only now come to be over the last axis.
    graph = recognize_layer_norm(graph)?;
    graph = transposes_to_reshapes(graph)?;
    graph = simplify_layout(graph)?;
    graph = sink_reshapes(graph)?;
    graph = fold_constants(graph)?;
    graph = fold_batch_norms(graph)?;
    graph = decompose(graph)?;
    fold_constants(graph)
}
