//! Chooses the steps of a graph, their operands and its outputs.

use kernway_base::{DType, Dim, Shape};
use kernway_graph::{NodeId, Op};

use crate::builder::{Builder, Case};
use crate::{anchors, elementwise, layout};

/// Adds a few nodes and returns the last, or gives up.
pub type Step = fn(&mut Builder) -> Option<NodeId>;

pub const EXTENTS: &[usize] = &[1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31, 32, 67];

pub const DTYPES: &[DType] = {
    use DType::*;
    &[F32, F32, F32, Bool, Bool, U8, I8, U16, I16, U32, I32, U64, I64, I64]
};

const LIGHT_STEPS: &[Step] = &[
    elementwise::unary,
    elementwise::unary,
    elementwise::binary,
    elementwise::binary,
    elementwise::binary,
    elementwise::bias,
    elementwise::bias,
    elementwise::compare,
    elementwise::select,
    elementwise::cast,
    layout::reshape,
    layout::reshape,
    layout::transpose,
    layout::transpose,
    layout::expand,
    layout::slice,
    layout::pad,
    layout::concat,
    layout::gather,
    layout::positions,
];

/// A graph of light steps around some of `heavy`.
pub fn generate(seed: u64, heavy: &[Step]) -> Case {
    let mut b = Builder::new(seed);
    let (wanted, mut made) = (2 + b.random.below(10), Vec::new());
    for _ in 0..200 {
        if made.len() == wanted {
            break;
        }
        let steps = match b.random.below(12) {
            _ if heavy.is_empty() => LIGHT_STEPS,
            _ if made.is_empty() => heavy,
            0..2 => heavy,
            2 => anchors::ALL,
            _ => LIGHT_STEPS,
        };
        if let Some(node) = b.random.pick(steps)(&mut b) {
            made.push(node);
            if b.is_tame(node) {
                b.results.push(node);
            }
        }
    }
    // Whatever nothing reads is an output, and now and then so is something that is read.
    for node in made.into_iter().rev() {
        if b.graph.use_counts()[node.index()] == 0 || b.random.one_in(8) {
            output(&mut b, node);
        }
    }
    let odd_output = match b.random.below(16) {
        0 => b.graph.inputs().last().map(|port| port.node),
        1 => b.weights(DType::I32, &[3.into()], 1.0),
        2 => b.graph.outputs.first().map(|port| port.node),
        _ => None,
    };
    odd_output.into_iter().for_each(|node| output(&mut b, node));
    b.into_case()
}

fn output(b: &mut Builder, node: NodeId) {
    b.graph.output(&format!("y{}", b.graph.outputs.len()), node);
}

impl Builder {
    /// An earlier result that `suits`; mostly the latest, so that chains form.
    pub fn earlier(&mut self, suits: impl Fn(DType, &[Dim]) -> bool) -> Option<NodeId> {
        let mut fitting = self.results.clone();
        fitting.retain(|&node| suits(self.graph.dtype(node), self.graph.shape(node)));
        let latest = *fitting.last()?;
        Some(if self.random.one_in(4) { self.random.pick(&fitting) } else { latest })
    }

    /// Something to work on, of any type and shape.
    pub fn subject(&mut self) -> Option<NodeId> {
        self.earlier(|_, _| true).or_else(|| {
            let (dtype, rank) = (self.random.pick(DTYPES), self.random.pick(&[0, 1, 2, 2, 3, 3, 4]));
            let shape = self.any_shape(rank);
            self.input(dtype, shape)
        })
    }

    pub fn any_shape(&mut self, rank: usize) -> Shape {
        (0..rank).map(|_| self.extent(EXTENTS)).collect()
    }

    pub fn any_axis(&mut self, node: NodeId) -> Option<usize> {
        let rank = self.graph.shape(node).len();
        (rank > 0).then(|| self.random.below(rank))
    }

    /// `shape`, often with some extents 1.
    pub fn broadcasting_to(&mut self, shape: &[Dim]) -> Shape {
        let whole = self.random.one_in(2);
        shape.iter().map(|extent| if whole || self.random.one_in(2) { extent.clone() } else { 1.into() }).collect()
    }

    /// Something of exactly this type: an earlier result, which closes a diamond, or a constant, or a computed value.
    pub fn operand(&mut self, dtype: DType, shape: Shape) -> Option<NodeId> {
        let mut same = self.results.clone();
        same.retain(|&node| self.graph.dtype(node) == dtype && self.graph.shape(node) == shape);
        match self.random.below(4) {
            0..3 if same.len() > 1 => Some(self.random.pick(&same)),
            0 => self.weights(dtype, &shape, 1.0).or_else(|| self.input(dtype, shape)),
            _ => self.computed(dtype, shape),
        }
    }

    /// A new input, perhaps behind work that a kernel may take in.
    pub fn computed(&mut self, dtype: DType, mut shape: Shape) -> Option<NodeId> {
        match self.random.below(8) {
            0 | 1 => {
                let permutation = self.random.permutation(shape.len());
                let mut source = shape.clone();
                permutation.iter().zip(shape).for_each(|(&axis, extent)| source[axis] = extent);
                let x = self.input(dtype, source)?;
                self.add(Op::Transpose(permutation), &[x])
            }
            2 if !shape.is_empty() => {
                let (axis, wanted) = (self.random.below(shape.len()), shape.clone());
                let mut starts = vec![Dim::from(0); shape.len()];
                (starts[axis], shape[axis]) = (1.into(), &shape[axis] + 3);
                let x = self.input(dtype, shape)?;
                self.add(Op::Slice { starts, steps: vec![1; wanted.len()], shape: wanted }, &[x])
            }
            3 => {
                let x = self.input(dtype, shape)?;
                elementwise::unary_of(self, x).filter(|&y| self.is_tame(y)).or(Some(x))
            }
            _ => self.input(dtype, shape),
        }
    }
}
