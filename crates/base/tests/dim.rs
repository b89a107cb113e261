//! Symbolic arithmetic against the same arithmetic on plain integers.

use kernway_base::{Dim, Symbol};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Copy, Debug)]
enum Operator {
    Add,
    Sub,
    Mul,
    DivFloor,
    DivCeil,
    Modulo,
    Min,
    Max,
}

#[derive(Clone, Debug)]
enum Expression {
    Constant(i64),
    Symbol(u32),
    Apply(Operator, Box<[Expression; 2]>),
}

impl Expression {
    fn dim(&self) -> Dim {
        match self {
            Expression::Constant(value) => (*value).into(),
            Expression::Symbol(position) => Symbol(*position).into(),
            Expression::Apply(operator, sides) => {
                let (a, b) = (sides[0].dim(), sides[1].dim());
                match operator {
                    Operator::Add => a + b,
                    Operator::Sub => a - b,
                    Operator::Mul => a * b,
                    Operator::DivFloor => a.div_floor(b),
                    Operator::DivCeil => a.div_ceil(b),
                    Operator::Modulo => a.modulo(b),
                    Operator::Min => a.smaller(b),
                    Operator::Max => a.larger(b),
                }
            }
        }
    }

    /// `None` where `Dim` promises no one answer: factors cancel across a zero divisor, and rounding up needs a
    /// positive one.
    fn value(&self, symbols: &[i64]) -> Option<i64> {
        match self {
            Expression::Constant(value) => Some(*value),
            Expression::Symbol(position) => Some(symbols[*position as usize]),
            Expression::Apply(operator, sides) => {
                let (a, b) = (sides[0].value(symbols)?, sides[1].value(symbols)?);
                let floor = |a: i64| (a * b.signum()).checked_div_euclid(b.abs());
                match operator {
                    Operator::Add => Some(a + b),
                    Operator::Sub => Some(a - b),
                    Operator::Mul => Some(a * b),
                    Operator::DivFloor => floor(a),
                    Operator::DivCeil => floor(-a).filter(|_| b > 0).map(|quotient| -quotient),
                    Operator::Modulo => floor(a).map(|quotient| a - quotient * b),
                    Operator::Min => Some(a.min(b)),
                    Operator::Max => Some(a.max(b)),
                }
            }
        }
    }
}

fn expressions(operators: &'static [Operator]) -> impl Strategy<Value = Expression> {
    let leaves = prop_oneof![(-6..13i64).prop_map(Expression::Constant), (0..3u32).prop_map(Expression::Symbol)];
    leaves.prop_recursive(3, 12, 2, move |inner| {
        (proptest::sample::select(operators), [inner.clone(), inner])
            .prop_map(|(operator, sides)| Expression::Apply(operator, Box::new(sides)))
    })
}

fn any_expression() -> impl Strategy<Value = Expression> {
    use Operator::*;
    expressions(&[Add, Sub, Mul, DivFloor, DivCeil, Modulo, Min, Max])
}

fn polynomial() -> impl Strategy<Value = Dim> {
    expressions(&[Operator::Add, Operator::Sub, Operator::Mul]).prop_map(|expression| expression.dim())
}

fn symbols() -> impl Strategy<Value = [i64; 3]> {
    proptest::array::uniform3(prop_oneof![0..3i64, 0..40i64])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        max_global_rejects: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn simplified_forms_keep_their_value(expression in any_expression(), symbols in symbols()) {
        let wanted = expression.value(&symbols);
        prop_assume!(wanted.is_some());
        prop_assert_eq!(expression.dim().eval(&symbols), wanted, "{}", expression.dim());
    }

    #[test]
    fn values_lie_within_their_bounds(expression in any_expression(), symbols in symbols()) {
        let dim = expression.dim();
        let ((low, high), value) = (dim.bounds(), i128::from(dim.eval(&symbols).unwrap()));
        prop_assert!(low <= value && value <= high, "{dim} is {value}, outside {low}..={high}");
    }

    #[test]
    fn a_proven_order_holds(a in any_expression(), b in any_expression(), symbols in symbols()) {
        let (a, b) = (a.dim(), b.dim());
        prop_assert!(!a.is_at_most(&b) || a.eval(&symbols) <= b.eval(&symbols), "{a} is not at most {b}");
    }

    #[test]
    fn equal_polynomials_have_one_form(a in polynomial(), b in polynomial(), c in polynomial()) {
        prop_assert_eq!((&a + &b) * &c, &c * &b + &a * &c);
        prop_assert_eq!(&a - &b + &b, a);
    }

    #[test]
    fn exact_division_undoes_multiplication(a in polynomial(), b in polynomial()) {
        prop_assert_eq!((&a * &b).div_exact(&b), (!b.is(0)).then_some(a));
    }

    #[test]
    fn a_chain_of_strided_layers_stays_one_division(
        layers in proptest::collection::vec((-3..4i64, 1..4i64), 1..8),
        size in 0..5000i64,
    ) {
        let dim = layers.iter().fold(Dim::from(Symbol(0)), |dim, &(offset, stride)| (dim + offset).div_floor(stride));
        let wanted = layers.iter().fold(size, |size, &(offset, stride)| (size + offset).div_euclid(stride));
        prop_assert_eq!(dim.eval(&[size]), Some(wanted));
        prop_assert!(dim.complexity() <= 2, "{dim}");
    }
}

#[test]
fn a_chain_of_clamped_slices_keeps_a_small_form() {
    let trimmed = |length: Dim| (length - 4).larger(0);
    let length = (0..20).fold(Dim::from(Symbol(0)), |length, _| trimmed(length));
    assert_eq!(length, (Dim::from(Symbol(0)) - 80).larger(0));
}
