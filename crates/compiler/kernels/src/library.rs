//! Hands products and convolutions to outside libraries. What none of them can take stays as it is, for our templates.

use kernway_base::{
    Convolution, DType, Dim, Libraries, Library, LibraryCall, Operation, Precision, Product, element_count,
};
use kernway_graph::{Graph, NodeId, Op, Packed, Result, Window};

use crate::Launch;
use crate::fusion::{Group, Slot, Term};

/// Gives an operand the type that the precision asks for.
pub(crate) type Narrow<'a> = &'a dyn Fn(&mut Graph, NodeId) -> Result<NodeId>;

/// An operation, and its operands laid out as it reads them.
type Laid = Option<(Operation, [NodeId; 2])>;

fn takes(library: Library, graph: &Graph, node: NodeId) -> bool {
    let weights = || graph.as_constant(graph[node].inputs[1]);
    match (library, &graph[node].op) {
        (Library::Cublas | Library::Blas | Library::Mps, Op::MatMul) | (Library::Cudnn, Op::Conv { .. }) => true,
        (Library::Rocblas, Op::MatMul) | (Library::Miopen, Op::Conv { .. }) => true,
        (Library::Blas, Op::Conv { groups, .. }) => *groups == 1,
        // It packs the weights, once.
        (Library::Xnnpack, Op::MatMul) => {
            weights().is_some_and(|weights| weights.shape().iter().rev().skip(2).all(|extent| *extent == 1))
        }
        (Library::Xnnpack, Op::Conv { .. }) => weights().is_some(),
        _ => false,
    }
}

/// `f32` wherever the library can write it.
pub(crate) fn result_type(library: Library, operands: DType) -> DType {
    match library {
        Library::Cublas | Library::Blas | Library::Xnnpack | Library::Mps | Library::Rocblas => DType::F32,
        Library::Cudnn | Library::Miopen => operands,
    }
}

pub(crate) fn hand_over(graph: Graph, libraries: Libraries, precision: Precision, narrow: Narrow<'_>) -> Result<Graph> {
    if libraries == Libraries::NONE {
        return Ok(graph);
    }
    graph.rewrite(|new, id, inputs| {
        let (op, shape) = (&graph[id].op, graph.shape(id));
        let able: Vec<_> = libraries.iter().filter(|&library| takes(library, &graph, id)).collect();
        let Some(first) = able.first() else { return Ok(None) };
        let chosen = new.knobs().pick("library", first.name(), able.iter().map(|able| able.name()).chain(["none"]));
        let Some(&library) = able.iter().find(|able| able.name() == chosen) else { return Ok(None) };
        let laid = match op {
            _ if graph.dtype(id) != DType::F32 || inputs.iter().any(|&input| is_empty(new, input)) => None,
            Op::MatMul if precision != Precision::F32 && crate::template::is_shallow(&graph, id) => None,
            Op::MatMul if library == Library::Xnnpack => linear(new, [inputs[0], inputs[1]])?,
            Op::MatMul => product(new, [inputs[0], inputs[1]], shape)?,
            Op::Conv { window, groups } => convolution(new, [inputs[0], inputs[1]], shape, window, *groups)?,
            _ => None,
        };
        let Some((operation, [left, right])) = laid else { return Ok(None) };
        let operands = [narrow(new, left)?, narrow(new, right)?];
        let result = result_type(library, new.dtype(operands[0]));
        let call = Box::new(LibraryCall { library, precision, result, operation });
        let called = new.add(Op::Packed(Packed::Library { call, shape: shape.to_vec() }), &operands)?;
        new.cast(called, DType::F32).map(Some)
    })
}

fn is_empty(graph: &Graph, node: NodeId) -> bool {
    element_count(graph.shape(node)).is(0)
}

fn product(graph: &mut Graph, mut operands: [NodeId; 2], result: &[Dim]) -> Result<Laid> {
    let [leading @ .., rows, columns] = result else { return Ok(None) };
    let depth = graph.shape(operands[0])[leading.len() + 1].clone();
    let [shares_left, shares_right] =
        operands.map(|side| graph.shape(side)[..leading.len()].iter().all(|extent| extent.is(1)));
    // One stride cannot describe a side that repeats along only some axes.
    for (side, is_shared) in operands.iter_mut().zip([shares_left, shares_right]) {
        let whole = [leading, &graph.shape(*side)[leading.len()..]].concat();
        if !is_shared && graph.shape(*side) != whole {
            *side = graph.add(Op::Expand(whole), &[*side])?;
        }
    }
    let batches = element_count(leading);
    // One tall product is faster than a batch of short ones.
    let (batches, rows) = if shares_right { (1.into(), batches * rows) } else { (batches, rows.clone()) };
    let product = Product { batches, rows, depth, columns: columns.clone(), shares_left };
    Ok(Some((Operation::Product(product), operands)))
}

fn linear(graph: &mut Graph, [left, weights]: [NodeId; 2]) -> Result<Laid> {
    let ([rows @ .., depth], [.., columns]) = (graph.shape(left), graph.shape(weights)) else { return Ok(None) };
    let (rows, depth, columns) = (element_count(rows), depth.clone(), columns.clone());
    let matrix = graph.reshape(weights, vec![depth.clone(), columns.clone()])?;
    Ok(Some((Operation::Linear { rows, depth, columns }, [left, graph.transpose(matrix, &[1, 0])?])))
}

fn convolution(
    graph: &mut Graph,
    [image, weights]: [NodeId; 2],
    result: &[Dim],
    window: &Window,
    groups: usize,
) -> Result<Laid> {
    let [Some(above), Some(left)] = [0, 1].map(|side| even_padding(window, side, &graph.shape(image)[1 + side])) else {
        return Ok(None);
    };
    let weights = graph.transpose(weights, &[3, 0, 1, 2])?;
    let four = |shape: &[Dim]| std::array::from_fn(|axis| shape[axis].clone());
    let convolution = Convolution {
        image: four(graph.shape(image)),
        weights: four(graph.shape(weights)),
        result: four(result),
        padding: [above, left],
        strides: window.strides,
        dilations: window.dilations,
        groups,
    };
    Ok(Some((Operation::Convolution(convolution.into()), [image, weights])))
}

/// The padding before the image, if as much after it gives the window's outputs.
fn even_padding(window: &Window, side: usize, extent: &Dim) -> Option<usize> {
    let padding = window.pad_before[side].as_usize()?;
    let span = (window.kernel[side] - 1) * window.dilations[side] + 1;
    let outputs = (extent + 2 * padding - span).div_floor(window.strides[side]) + 1;
    (window.output[side] == outputs || window.output[side] == outputs.larger(0)).then_some(padding)
}

/// If the group is a library's work: the call, how it is run, and its result and operands.
pub fn call_of(group: &Group) -> Option<(&LibraryCall, Launch, Vec<Slot>)> {
    let anchor = group.anchor.as_ref()?;
    let Op::Packed(Packed::Library { call, shape }) = &anchor.op else { return None };
    // A group names each buffer once, but both operands may be the same one.
    let operands = anchor.operands.iter().map(|operand| match operand.terms[operand.result].0 {
        Term::Load { slot, .. } => group.slots[slot],
        _ => unreachable!("a library's operands are whole buffers"),
    });
    let results = element_count(shape);
    let launch = Launch { tasks: results.smaller(1), flops: results * call.operation.depth() * 2, ..Launch::default() };
    Some((call, launch, [group.slots[0]].into_iter().chain(operands).collect()))
}
