use kernway_base::DType;
use kernway_graph::BinaryOp::*;
use kernway_graph::{Op, UnaryOp};
use kernway_passes::fold_constants;

use crate::model::{Model, dims, outline};

#[test]
fn packing_large_weights_folds_and_leaves_nothing_dead() {
    let mut m = Model::default();
    let (transform, mut outputs) = (m.weights(&[36, 9]), Vec::new());
    for _ in 0..3 {
        let weights = m.weights(&[9, 8000]);
        let product = m.node(Op::MatMul, &[transform, weights]);
        let padded = m.pad(product, &[0, 0], &[0, 64], 0.0);
        let panels = m.reshape(padded, &[36, 126, 64]);
        outputs.extend([m.transpose(panels, &[1, 0, 2]), product]);
    }
    let graph = m.optimized(&outputs);
    assert_eq!((outline(&graph).as_str(), graph.len()), ("", 6));
}

#[test]
fn small_constants_are_not_blown_up() {
    let mut m = Model::default();
    let (column, row) = (m.weights(&[2000, 1]), m.weights(&[1, 2000]));
    let outputs = [
        m.node(Op::Expand(dims(&[1 << 20, 2000])), &[row]),
        m.node(Op::Iota((1i64 << 30).into()), &[]),
        m.pad(row, &[1 << 20, 0], &[0, 0], 0.0),
        m.binary(Add, column, row),
        m.node(Op::MatMul, &[column, row]),
        m.node(Op::Expand(dims(&[4, 2000])), &[row]),
    ];
    outputs.iter().for_each(|&output| m.graph.output("y", output));
    assert_eq!(outline(&fold_constants(m.graph).unwrap()), "Expand Iota Pad Add MatMul");
}

#[test]
fn a_static_shape_at_a_free_position_waits_for_run_time() {
    let mut m = Model::default();
    let length = m.graph.symbol("length");
    m.typed_input(DType::F32, vec![length.clone()]);
    let table = m.weights(&[8]);
    let y = m.node(Op::Slice { starts: vec![length], steps: vec![1], shape: dims(&[1]) }, &[table]);
    m.becomes(&[y], "Slice");
}

#[test]
fn a_failing_fold_names_its_node() {
    let mut m = Model::default();
    let (one, zero) = (m.constant(&[], &[1i64]), m.constant(&[], &[0i64]));
    m.graph.set_origin("/head/Div".into());
    let y = m.binary(Div, one, zero);
    m.graph.output("y", y);
    assert_eq!(fold_constants(m.graph).unwrap_err().to_string(), "node \"/head/Div\": an integer is divided by zero");
}

#[test]
fn a_batch_norm_joins_the_convolution_and_its_bias() {
    let mut m = Model::default();
    let x = m.input(&[2, 3, 5, 5]);
    let y = m.conv(x, 5, 3);
    let y = [Add, Sub, Div, Mul, Add].into_iter().fold(y, |y, op| m.with_weights(op, y, &[5, 1, 1]));
    let y = m.with_scalar(Max, y, 0.0);
    m.becomes(&[y], "Transpose Conv Add Max Transpose");
}

#[test]
fn only_a_finite_scale_of_columns_joins_a_product() {
    for (shape, values, wanted) in [
        ([1, 2], [2.0, 3.0], "MatMul Add"),
        ([2, 1], [2.0, 3.0], "MatMul Add Mul"),
        ([1, 2], [2.0, f32::INFINITY], "MatMul Add Mul"),
        ([1, 2], [2.0, f32::MAX], "MatMul Add Mul"),
    ] {
        let mut m = Model::default();
        let (x, scale) = (m.input(&[2, 9]), m.constant(&shape, &values));
        let y = m.dense(x, 2);
        let y = m.with_weights(Add, y, &[2]);
        let y = m.binary(Mul, scale, y);
        m.becomes(&[y], wanted);
    }
}

#[test]
fn a_product_with_another_user_keeps_its_weights() {
    let mut m = Model::default();
    let x = m.input(&[2, 4]);
    let product = m.dense(x, 3);
    let outputs = [m.with_scalar(Mul, product, 3.0), m.unary(UnaryOp::Tanh, product)];
    m.becomes(&outputs, "MatMul Mul Tanh");
}
