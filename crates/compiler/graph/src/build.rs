//! Shorthands that add the simplest nodes with the asked-for meaning.

use kernway_base::{DType, Dim, Requirement, Shape, Tensor, display_shape, element_count};

use crate::{BinaryOp, Error, Graph, NodeId, Op, Result, UnaryOp};

impl Graph {
    pub fn constant(&mut self, tensor: Tensor) -> Result<NodeId> {
        self.add(Op::Constant(tensor), &[])
    }

    /// Notes that `a` must equal `b`, or fails now if it never can. `what` names the two in the plural.
    pub fn require_equal(&mut self, a: &Dim, b: &Dim, what: &str) -> Result<()> {
        let zero = a - b;
        let (low, high) = zero.bounds();
        let (a, b) = (a.named(&self.symbols), b.named(&self.symbols));
        if low > 0 || high < 0 {
            return Err(Error::Invalid(format!("{what} must be equal, but are {a} and {b}")));
        }
        if !zero.is(0) && self.requirements.iter().all(|known| known.zero != zero) {
            let reason = format!("node {:?} needs {what} to be equal: {a} = {b}", self.origin());
            self.requirements.push(Requirement { zero, reason });
        }
        Ok(())
    }

    /// Where the element counts are not provably equal, their equality becomes a requirement.
    pub fn reshape(&mut self, mut node: NodeId, shape: Shape) -> Result<NodeId> {
        let (before, after) = (element_count(self.shape(node)), element_count(&shape));
        self.require_equal(&before, &after, "the element counts before and after reshaping")?;
        if matches!(self[node].op, Op::Reshape(_)) {
            node = self[node].inputs[0];
        }
        if self.shape(node) == shape { Ok(node) } else { self.add(Op::Reshape(shape), &[node]) }
    }

    pub fn transpose(&mut self, node: NodeId, permutation: &[usize]) -> Result<NodeId> {
        let whole = permutation.len() == self.shape(node).len() && permutation.iter().all(|&a| a < permutation.len());
        match &self[node].op {
            _ if whole && permutation.iter().copied().eq(0..permutation.len()) => Ok(node),
            Op::Transpose(first) if whole => {
                let both: Vec<_> = permutation.iter().map(|&axis| first[axis]).collect();
                self.transpose(self[node].inputs[0], &both)
            }
            _ => self.add(Op::Transpose(permutation.to_vec()), &[node]),
        }
    }

    pub fn pad_with_zeros(&mut self, node: NodeId, before: Vec<Dim>, after: Vec<Dim>) -> Result<NodeId> {
        if before.iter().chain(&after).all(|amount| amount.is(0)) {
            return Ok(node);
        }
        let zero = self.constant(Tensor::zeros(self.dtype(node), &vec![1; before.len()])?)?;
        self.add(Op::Pad { before, after }, &[node, zero])
    }

    pub fn cast(&mut self, node: NodeId, to: DType) -> Result<NodeId> {
        if self.dtype(node) == to { Ok(node) } else { self.add(Op::Cast(to), &[node]) }
    }

    pub fn unary(&mut self, op: UnaryOp, node: NodeId) -> Result<NodeId> {
        self.add(Op::Unary(op), &[node])
    }

    pub fn binary(&mut self, op: BinaryOp, left: NodeId, right: NodeId) -> Result<NodeId> {
        self.elementwise(Op::Binary(op), &[left, right])
    }

    /// Adds an elementwise node whose inputs broadcast as in numpy.
    pub fn elementwise(&mut self, op: Op, inputs: &[NodeId]) -> Result<NodeId> {
        let shapes: Vec<_> = inputs.iter().map(|&input| self.shape(input).to_vec()).collect();
        let aligned = self.align_shapes(&shapes)?;
        let inputs = inputs.iter().zip(aligned).map(|(&input, shape)| self.reshape(input, shape));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.add(op, &inputs)
    }

    /// Respells shapes that broadcast as in numpy, so that they have one rank and each extent is 1 or the common one.
    ///
    /// Only an extent known to be 1 is repeated: a free one is required to equal its counterpart.
    pub fn align_shapes(&mut self, shapes: &[Shape]) -> Result<Vec<Shape>> {
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        let mut aligned: Vec<_> =
            shapes.iter().map(|shape| [&vec![Dim::from(1); rank - shape.len()], &shape[..]].concat()).collect();
        for axis in 0..rank {
            let extents = aligned.iter().map(|shape| &shape[axis]).filter(|extent| !extent.is(1));
            let Some(simplest) = extents.min_by_key(|extent| (extent.complexity(), *extent)).cloned() else { continue };
            for shape in aligned.iter_mut().filter(|shape| !shape[axis].is(1) && shape[axis] != simplest) {
                let all: Vec<_> = shapes.iter().map(|shape| display_shape(shape, &self.symbols)).collect();
                self.require_equal(
                    &shape[axis],
                    &simplest,
                    &format!("the extents that meet in {}", all.join(" and ")),
                )?;
                shape[axis] = simplest.clone();
            }
        }
        Ok(aligned)
    }
}
