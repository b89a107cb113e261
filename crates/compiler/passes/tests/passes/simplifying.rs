use kernway_base::DType;
use kernway_graph::BinaryOp::*;
use kernway_graph::{Op, UnaryOp};

use crate::model::{Model, dims};

#[test]
fn operators_that_change_nothing_vanish() {
    let mut m = Model::default();
    let x = m.input(&[2, 3]);
    let (ones, empty) = (m.constant(&[3], &[1f32; 3]), m.input(&[2, 0]));
    let y = m.binary(Mul, ones, x);
    let y = m.with_scalar(Add, y, 0.0);
    let y = m.pad(y, &[0, 0], &[0, 0], 1.0);
    let y = m.node(Op::Slice { starts: dims(&[0, 0]), steps: vec![1, 1], shape: dims(&[2, 3]) }, &[y]);
    let y = m.reshape(y, &[6]);
    let y = m.node(Op::Cast(DType::F32), &[y]);
    let y = m.reshape(y, &[2, 3]);
    let y = m.transpose(y, &[1, 0]);
    let y = m.node(Op::Expand(dims(&[3, 2])), &[y]);
    let y = m.transpose(y, &[1, 0]);
    let y = m.node(Op::Concat { axis: 1 }, &[empty, y]);
    m.becomes(&[y], "");
}

#[test]
fn look_alikes_of_identities_stay() {
    let mut m = Model::default();
    let (x, zero) = (m.input(&[3]), m.scalar(0.0));
    let y = m.node(Op::Slice { starts: dims(&[2]), steps: vec![-1], shape: dims(&[3]) }, &[x]);
    let y = m.binary(Sub, zero, y);
    let y = m.with_scalar(Mul, y, 1.0 + f32::EPSILON);
    let ones = m.constant(&[2, 3], &[1f32; 6]);
    let y = m.binary(Mul, y, ones);
    m.becomes(&[y], "Slice Sub Mul Reshape Expand");
}

#[test]
fn division_becomes_multiplication_unless_a_rounding_would_show_it() {
    for (divisor, last, wanted) in [
        (41.0, UnaryOp::Exp, "Mul Exp"),
        (41.0, UnaryOp::Floor, "Div Floor"),
        (4.0, UnaryOp::Floor, "Mul Floor"),
        (1e-40, UnaryOp::Tanh, "Div Tanh"),
    ] {
        let mut m = Model::default();
        let x = m.input(&[7]);
        let y = m.with_scalar(Div, x, divisor);
        let y = m.unary(last, y);
        m.becomes(&[y], wanted);
    }
}

#[test]
fn expansion_moves_after_elementwise_work_and_broadcasting_absorbs_it() {
    for (absorbed, wanted) in [(false, "Reshape Exp Expand"), (true, "Reshape Exp Add")] {
        let mut m = Model::default();
        let (row, full) = (m.input(&[1, 3]), m.input(&[1, 4, 3]));
        let y = m.node(Op::Expand(dims(&[4, 3])), &[row]);
        let y = m.reshape(y, &[1, 4, 3]);
        let y = m.unary(UnaryOp::Exp, y);
        let y = if absorbed { m.binary(Add, y, full) } else { y };
        m.becomes(&[y], wanted);
    }
}

#[test]
fn a_transpose_of_unit_axes_is_a_reshape() {
    let mut m = Model::default();
    let x = m.input(&[2, 1, 3]);
    let outputs = [m.transpose(x, &[1, 0, 2]), m.transpose(x, &[2, 1, 0])];
    m.becomes(&outputs, "Reshape Transpose");
}

#[test]
fn gathering_one_index_in_range_is_a_slice() {
    for (index, wanted) in [(3i64, "Slice Reshape"), (4, "Gather"), (-1, "Gather")] {
        let mut m = Model::default();
        let inputs = [m.input(&[2, 4, 3]), m.constant(&[], &[index])];
        let y = m.node(Op::Gather { axis: 1 }, &inputs);
        m.becomes(&[y], wanted);
    }
}

#[test]
fn only_zeros_around_the_image_join_a_convolution() {
    for (before, fill, wanted) in [
        ([0, 0, 2, 1], 0.0, "Transpose Conv Transpose"),
        ([0, 0, 2, 1], 1.0, "Pad Transpose Conv Transpose"),
        ([0, 1, 2, 1], 0.0, "Pad Transpose Conv Transpose"),
    ] {
        let mut m = Model::default();
        let x = m.input(&[1, 3, 5, 4]);
        let y = m.pad(x, &before, &[0, 0, 0, 3], fill);
        let y = m.conv(y, 2, 3);
        m.becomes(&[y], wanted);
    }
}

#[test]
fn an_integer_product_is_spelled_out() {
    let mut m = Model::default();
    let sides = [[2, 3, 5], [1, 5, 4]].map(|shape| m.typed_input(DType::I32, dims(&shape)));
    let y = m.node(Op::MatMul, &sides);
    m.becomes(&[y], "Reshape Reshape Mul ReduceSum Reshape");
}
