//! Writes graphs as an importer would, and compares them before and after optimising.

use kernway_base::{DType, Dim, Element, Shape, Tensor};
use kernway_graph::{BinaryOp, Graph, NodeId, Op, ReduceOp, UnaryOp, Window, reference};

/// What free dimensions are in the comparison, in the order they were made.
const SYMBOLS: [i64; 2] = [2, 5];

#[derive(Default)]
pub struct Model {
    pub graph: Graph,
    state: u32,
}

pub fn dims(extents: &[usize]) -> Shape {
    extents.iter().map(|&extent| extent.into()).collect()
}

/// The operators in order, without inputs and constants.
pub fn outline(graph: &Graph) -> String {
    let text = graph.to_string();
    let lines = text.lines().filter(|line| line.starts_with('%'));
    let names = lines.filter_map(|line| line.split(" = ").nth(1)?.split(['(', ' ']).next());
    names.filter(|name| !["Input", "Constant"].contains(name)).collect::<Vec<_>>().join(" ")
}

impl Model {
    pub fn input(&mut self, shape: &[usize]) -> NodeId {
        self.typed_input(DType::F32, dims(shape))
    }

    pub fn typed_input(&mut self, dtype: DType, shape: Shape) -> NodeId {
        self.graph.input(&format!("x{}", self.graph.len()), dtype, shape).unwrap()
    }

    pub fn weights(&mut self, shape: &[usize]) -> NodeId {
        let tensor = self.noise(DType::F32, shape);
        self.graph.constant(tensor).unwrap()
    }

    pub fn constant<T: Element>(&mut self, shape: &[usize], values: &[T]) -> NodeId {
        self.graph.constant(Tensor::new(shape, values).unwrap()).unwrap()
    }

    pub fn scalar(&mut self, value: f32) -> NodeId {
        self.constant(&[], &[value])
    }

    pub fn node(&mut self, op: Op, inputs: &[NodeId]) -> NodeId {
        if op.is_elementwise() { self.graph.elementwise(op, inputs) } else { self.graph.add(op, inputs) }.unwrap()
    }

    pub fn unary(&mut self, op: UnaryOp, x: NodeId) -> NodeId {
        self.node(Op::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, left: NodeId, right: NodeId) -> NodeId {
        self.node(Op::Binary(op), &[left, right])
    }

    pub fn with_scalar(&mut self, op: BinaryOp, x: NodeId, value: f32) -> NodeId {
        let value = self.scalar(value);
        self.binary(op, x, value)
    }

    pub fn with_weights(&mut self, op: BinaryOp, x: NodeId, shape: &[usize]) -> NodeId {
        let weights = self.weights(shape);
        self.binary(op, x, weights)
    }

    pub fn mean(&mut self, x: NodeId, axes: &[usize]) -> NodeId {
        self.node(Op::Reduce { op: ReduceOp::Mean, axes: axes.to_vec() }, &[x])
    }

    pub fn reshape(&mut self, x: NodeId, shape: &[usize]) -> NodeId {
        self.node(Op::Reshape(dims(shape)), &[x])
    }

    pub fn transpose(&mut self, x: NodeId, permutation: &[usize]) -> NodeId {
        self.node(Op::Transpose(permutation.to_vec()), &[x])
    }

    pub fn pad(&mut self, x: NodeId, before: &[usize], after: &[usize], fill: f32) -> NodeId {
        let fill = self.constant(&vec![1; before.len()], &[fill]);
        self.node(Op::Pad { before: dims(before), after: dims(after) }, &[x, fill])
    }

    pub fn dense(&mut self, x: NodeId, columns: usize) -> NodeId {
        let (depth, leading) = self.graph.shape(x).split_last().unwrap();
        let weights = self.weights(&[vec![1; leading.len() - 1], vec![depth.as_usize().unwrap(), columns]].concat());
        self.node(Op::MatMul, &[x, weights])
    }

    /// A convolution of a channels-first image that keeps its size.
    pub fn conv(&mut self, x: NodeId, outputs: usize, kernel: usize) -> NodeId {
        let [_, channels, height, width] = <[Dim; 4]>::try_from(self.graph.shape(x).to_vec()).unwrap();
        let weights = self.weights(&[outputs, channels.as_usize().unwrap(), kernel, kernel]);
        let inputs = [self.transpose(x, &[0, 2, 3, 1]), self.transpose(weights, &[2, 3, 1, 0])];
        let (pad_before, output) = ([kernel / 2; 2].map(Dim::from), [height, width]);
        let window = Window { kernel: [kernel; 2], strides: [1; 2], dilations: [1; 2], pad_before, output };
        let result = self.node(Op::Conv { window, groups: 1 }, &inputs);
        self.transpose(result, &[0, 3, 1, 2])
    }

    /// The optimised graph, once it is seen to give the same outputs.
    #[track_caller]
    pub fn optimized(mut self, outputs: &[NodeId]) -> Graph {
        outputs.iter().for_each(|&output| self.graph.output("y", output));
        let after = kernway_passes::optimize(self.graph.clone()).unwrap();
        let mut inputs = Vec::new();
        for port in after.inputs() {
            let shape = after.shape(port.node).iter().map(|extent| extent.eval(&SYMBOLS).unwrap() as usize);
            inputs.push(self.noise(after.dtype(port.node), &shape.collect::<Vec<_>>()));
        }
        let (wanted, found) = (reference::run(&self.graph, &inputs).unwrap(), reference::run(&after, &inputs).unwrap());
        for (wanted, found) in wanted.iter().zip(&found).filter(|(wanted, found)| wanted != found) {
            assert_eq!(wanted.shape(), found.shape());
            let (wanted, found) = (wanted.values::<f32>().unwrap(), found.values::<f32>().unwrap());
            let scale = wanted.iter().filter(|x| x.is_finite()).fold(0.0, |scale, x| x.abs().max(scale));
            for (a, b) in wanted.iter().zip(found) {
                assert!(a == b || (a - b).abs() <= 1e-5 * scale || (a.is_nan() && b.is_nan()), "{a} ≠ {b} in\n{after}");
            }
        }
        after
    }

    #[track_caller]
    pub fn becomes(self, outputs: &[NodeId], wanted: &str) {
        let graph = self.optimized(outputs);
        assert_eq!(outline(&graph), wanted, "\n{graph}");
    }

    /// Floats in -2..2, and what those truncate to for other types.
    fn noise(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let next = |_| {
            self.state = self.state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let value = (self.state >> 8) as f32 / (1 << 22) as f32 - 2.0;
            if dtype.is_float() { value } else { value.trunc() }
        };
        let floats = Tensor::new(shape, &(0..shape.iter().product()).map(next).collect::<Vec<_>>()).unwrap();
        reference::eval(&Op::Cast(dtype), &[&floats], shape, &[]).unwrap()
    }
}
