//! The registry of operators, each with the inputs and attributes that its lowering understands.

mod activation;
mod attention;
mod conv;
mod einsum;
mod elementwise;
mod gather;
mod generate;
mod layout;
mod matmul;
mod normalize;
mod pad;
mod pool;
mod reduce;
mod resize;
mod slice;
mod window;

use elementwise::{binary, formula, mirrored, unary, variadic};
use kernway_graph::{BinaryOp as B, Graph, NodeId, ReduceOp as R, Result, UnaryOp as U};

use crate::error::unsupported;
use crate::expr::Expr;
use crate::node::Node;
use crate::proto::{GraphProto, NodeProto, is_standard_domain};

pub struct Operator {
    pub name: &'static str,
    pub max_inputs: usize,
    /// Separated by spaces.
    pub attributes: &'static str,
    pub lowering: Lowering,
}

type LowerOne = fn(&mut Graph, &Node) -> Result<NodeId>;
type LowerMany = fn(&mut Graph, &Node) -> Result<Vec<NodeId>>;

#[derive(Clone, Copy)]
pub enum Lowering {
    /// Gives the first output. A use of any other is refused.
    One(LowerOne),
    Many(LowerMany),
    /// Picks the subgraph that stands for the node.
    Branch(for<'a> fn(&Graph, &Node<'a>) -> Result<&'a GraphProto>),
}

pub fn find(node: &NodeProto) -> Option<&'static Operator> {
    OPERATORS.iter().find(|operator| operator.name == node.op_type).filter(|_| is_standard_domain(&node.domain))
}

impl Operator {
    /// Refuses whatever the lowering would overlook.
    pub fn check(&self, node: &NodeProto) -> Result<()> {
        let understood = |name: &str| self.attributes.split_whitespace().any(|known| known == name);
        let unknown: Vec<_> =
            node.attribute.iter().map(|found| &*found.name).filter(|name| !understood(name)).collect();
        if !unknown.is_empty() {
            return Err(unsupported(format!("attribute {}", unknown.join(", "))));
        }
        match node.input.iter().rposition(|name| !name.is_empty()) {
            Some(last) if last >= self.max_inputs => Err(unsupported(format!("input {last} (counting from 0)"))),
            _ => Ok(()),
        }
    }
}

const fn one(name: &'static str, max_inputs: usize, attributes: &'static str, lower: LowerOne) -> Operator {
    Operator { name, max_inputs, attributes, lowering: Lowering::One(lower) }
}

const fn many(name: &'static str, max_inputs: usize, attributes: &'static str, lower: LowerMany) -> Operator {
    Operator { name, max_inputs, attributes, lowering: Lowering::Many(lower) }
}

const ANY: usize = usize::MAX;
const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const ARG: &str = "axis keepdims select_last_index";
const RESIZE: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
                      keep_aspect_ratio_policy mode nearest_mode";
const ATTENTION: &str = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision";
const CONV_TRANSPOSE: &str = "auto_pad dilations group kernel_shape output_padding output_shape pads strides";
const AVERAGE_POOL: &str = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides";

// Some attributes are listed but never read, as they bear only on what is refused anyway: `saturate` and `round_mode` on
// 8-bit floats, `momentum` and `seed` on training, `storage_order` and `qk_matmul_output_mode` on further outputs, and
// `extrapolation_value` on cropping.
pub static OPERATORS: &[Operator] = &[
    one("Abs", 1, "", |g, n| unary(g, n, U::Abs)),
    one("Acosh", 1, "", |g, n| formula(g, n, elementwise::acosh)),
    one("Add", 2, "", |g, n| binary(g, n, B::Add)),
    one("And", 2, "", |g, n| binary(g, n, B::And)),
    one("ArgMax", 1, ARG, |g, n| reduce::arg_extreme(g, n, R::Max)),
    one("ArgMin", 1, ARG, |g, n| reduce::arg_extreme(g, n, R::Min)),
    one("Asinh", 1, "", |g, n| formula(g, n, elementwise::asinh)),
    one("Atanh", 1, "", |g, n| formula(g, n, elementwise::atanh)),
    many("Attention", 6, ATTENTION, attention::attention),
    one("AveragePool", 1, AVERAGE_POOL, pool::average),
    one("BatchNormalization", 5, "epsilon momentum training_mode", normalize::batch),
    one("BitwiseAnd", 2, "", |g, n| binary(g, n, B::And)),
    one("BitwiseNot", 1, "", elementwise::bitwise_not),
    one("BitwiseOr", 2, "", |g, n| binary(g, n, B::Or)),
    one("BitwiseXor", 2, "", |g, n| binary(g, n, B::Xor)),
    one("Cast", 1, "round_mode saturate to", elementwise::cast),
    one("CastLike", 2, "round_mode saturate", |g, n| g.cast(n.input(0)?, g.dtype(n.input(1)?))),
    one("Ceil", 1, "", |g, n| unary(g, n, U::Ceil)),
    one("Celu", 1, "alpha", activation::celu),
    one("Clip", 3, "", activation::clip),
    one("Concat", ANY, "axis", layout::concat),
    one("Constant", 0, "value value_float value_floats value_int value_ints", generate::constant),
    one("ConstantOfShape", 1, "value", generate::constant_of_shape),
    one("Conv", 3, "auto_pad dilations group kernel_shape pads strides", conv::conv),
    one("ConvTranspose", 3, CONV_TRANSPOSE, conv::transposed),
    one("Cos", 1, "", |g, n| unary(g, n, U::Cos)),
    one("Cosh", 1, "", |g, n| formula(g, n, elementwise::cosh)),
    one("CumSum", 2, "exclusive reverse", reduce::cumulative_sum),
    one("DepthToSpace", 1, "blocksize mode", layout::depth_to_space),
    one("Div", 2, "", elementwise::divide),
    many("Dropout", 3, "ratio seed", activation::dropout),
    one("Einsum", ANY, "equation", einsum::einsum),
    one("Elu", 1, "alpha", activation::elu),
    one("Equal", 2, "", |g, n| binary(g, n, B::Equal)),
    one("Erf", 1, "", |g, n| unary(g, n, U::Erf)),
    one("Exp", 1, "", |g, n| unary(g, n, U::Exp)),
    one("Expand", 2, "", layout::expand),
    one("Expm1", 1, "", |g, n| formula(g, n, elementwise::expm1)),
    one("EyeLike", 1, "dtype k", generate::eye_like),
    one("Flatten", 1, "axis", layout::flatten),
    one("Floor", 1, "", |g, n| unary(g, n, U::Floor)),
    one("Gather", 2, "axis", gather::gather),
    one("GatherElements", 2, "axis", |g, n| gather::element_places(g, n)?.read(g)),
    one("GatherND", 2, "batch_dims", |g, n| gather::nd_places(g, n)?.read(g)),
    one("Gelu", 1, "approximate", activation::gelu),
    one("Gemm", 3, "alpha beta transA transB", matmul::gemm),
    one("GlobalAveragePool", 1, "", |g, n| pool::global(g, n, R::Mean)),
    one("GlobalMaxPool", 1, "", |g, n| pool::global(g, n, R::Max)),
    one("Greater", 2, "", |g, n| mirrored(g, n, B::Less)),
    one("GreaterOrEqual", 2, "", |g, n| mirrored(g, n, B::LessOrEqual)),
    one("GroupNormalization", 3, "epsilon num_groups stash_type", normalize::group),
    one("HardSigmoid", 1, "alpha beta", activation::hard_sigmoid),
    one("HardSwish", 1, "", |g, n| formula(g, n, activation::hard_swish)),
    one("Hardmax", 1, "axis", normalize::hardmax),
    one("Identity", 1, "", |_, n| n.input(0)),
    Operator {
        name: "If",
        max_inputs: 1,
        attributes: "else_branch then_branch",
        lowering: Lowering::Branch(generate::taken_branch),
    },
    one("InstanceNormalization", 3, "epsilon", normalize::instance),
    one("IsInf", 1, "detect_negative detect_positive", elementwise::is_inf),
    one("IsNaN", 1, "", |g, n| formula(g, n, Expr::is_nan)),
    one("LRN", 1, "alpha beta bias size", normalize::local_response),
    many("LayerNormalization", 3, "axis epsilon stash_type", normalize::layer),
    one("LeakyRelu", 1, "alpha", activation::leaky_relu),
    one("Less", 2, "", |g, n| binary(g, n, B::Less)),
    one("LessOrEqual", 2, "", |g, n| binary(g, n, B::LessOrEqual)),
    one("Log", 1, "", |g, n| unary(g, n, U::Log)),
    one("Log1p", 1, "", |g, n| formula(g, n, elementwise::log1p)),
    one("LogSoftmax", 1, "axis", normalize::log_softmax),
    one("LpNormalization", 1, "axis p", normalize::lp),
    one("MatMul", 2, "", |g, n| matmul::product(g, n.input(0)?, n.input(1)?)),
    one("Max", ANY, "", |g, n| variadic(g, n, B::Max)),
    one("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", pool::max),
    one("Mean", ANY, "", elementwise::mean),
    one("Min", ANY, "", |g, n| variadic(g, n, B::Min)),
    one("Mish", 1, "", |g, n| formula(g, n, |x| x * activation::softplus(x).tanh())),
    one("Mod", 2, "fmod", elementwise::modulo),
    one("Mul", 2, "", |g, n| binary(g, n, B::Mul)),
    one("Neg", 1, "", |g, n| unary(g, n, U::Neg)),
    one("Not", 1, "", |g, n| unary(g, n, U::Not)),
    one("OneHot", 3, "axis", generate::one_hot),
    one("Or", 2, "", |g, n| binary(g, n, B::Or)),
    one("PRelu", 2, "", activation::parametric_relu),
    one("Pad", 4, "mode", pad::pad),
    one("Pow", 2, "", elementwise::pow),
    one("RMSNormalization", 2, "axis epsilon stash_type", normalize::rms),
    one("Range", 3, "", generate::range),
    one("Reciprocal", 1, "", |g, n| formula(g, n, |x| Expr::from(1.0) / x)),
    one("ReduceL1", 2, REDUCE, |g, n| reduce::mapped_sum(g, n, Expr::abs, Expr::clone)),
    one("ReduceL2", 2, REDUCE, |g, n| reduce::mapped_sum(g, n, |x| x * x, Expr::sqrt)),
    one("ReduceLogSum", 2, REDUCE, |g, n| reduce::mapped_sum(g, n, Expr::clone, Expr::log)),
    one("ReduceLogSumExp", 2, REDUCE, reduce::log_sum_exp),
    one("ReduceMax", 2, REDUCE, |g, n| reduce::plain(g, n, R::Max)),
    one("ReduceMean", 2, REDUCE, |g, n| reduce::plain(g, n, R::Mean)),
    one("ReduceMin", 2, REDUCE, |g, n| reduce::plain(g, n, R::Min)),
    one("ReduceProd", 2, REDUCE, |g, n| reduce::plain(g, n, R::Product)),
    one("ReduceSum", 2, REDUCE, |g, n| reduce::plain(g, n, R::Sum)),
    one("ReduceSumSquare", 2, REDUCE, |g, n| reduce::mapped_sum(g, n, |x| x * x, Expr::clone)),
    one("Relu", 1, "", |g, n| formula(g, n, |x| x.max(0.0))),
    one("Reshape", 2, "allowzero", layout::reshape),
    one("Resize", 4, RESIZE, resize::resize),
    one("RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim", attention::rotary_embedding),
    one("Round", 1, "", |g, n| unary(g, n, U::Round)),
    one("ScatterElements", 3, "axis reduction", |g, n| gather::element_places(g, n)?.write(g, n)),
    one("ScatterND", 3, "reduction", |g, n| gather::nd_places(g, n)?.write(g, n)),
    one("Selu", 1, "alpha gamma", activation::selu),
    one("Shape", 1, "end start", generate::shape),
    one("Shrink", 1, "bias lambd", activation::shrink),
    one("Sigmoid", 1, "", |g, n| unary(g, n, U::Sigmoid)),
    one("Sign", 1, "", |g, n| formula(g, n, elementwise::sign)),
    one("Sin", 1, "", |g, n| unary(g, n, U::Sin)),
    one("Sinh", 1, "", |g, n| formula(g, n, |x| x.tanh() * elementwise::cosh(x))),
    one("Size", 1, "", generate::size),
    one("Slice", 5, "", slice::slice),
    one("Softmax", 1, "axis", normalize::softmax),
    one("Softplus", 1, "", |g, n| formula(g, n, activation::softplus)),
    one("Softsign", 1, "", |g, n| formula(g, n, |x| x / (x.abs() + 1.0))),
    one("SpaceToDepth", 1, "blocksize mode", layout::space_to_depth),
    many("Split", 2, "axis num_outputs split", slice::split),
    one("Sqrt", 1, "", |g, n| unary(g, n, U::Sqrt)),
    one("Squeeze", 2, "axes", layout::squeeze),
    one("Sub", 2, "", |g, n| binary(g, n, B::Sub)),
    one("Sum", ANY, "", |g, n| variadic(g, n, B::Add)),
    one("Swish", 1, "alpha", activation::swish),
    one("Tan", 1, "", |g, n| formula(g, n, |x| x.unary(U::Sin) / x.unary(U::Cos))),
    one("Tanh", 1, "", |g, n| unary(g, n, U::Tanh)),
    one("ThresholdedRelu", 1, "alpha", activation::thresholded_relu),
    one("Tile", 2, "", layout::tile),
    one("Transpose", 1, "perm", layout::transpose),
    one("Trilu", 2, "upper", generate::triangle),
    one("Unsqueeze", 2, "axes", layout::unsqueeze),
    one("Where", 3, "", |g, n| Expr::from(n.input(0)?).select(n.input(1)?, n.input(2)?).build(g)),
    one("Xor", 2, "", |g, n| binary(g, n, B::Xor)),
];
