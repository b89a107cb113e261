//! Two wide types that hold every element exactly: `f64` for floats, and `i128` for integers and `bool`.

use kernway_base::{DType, Element, Tensor, bf16, f16};

use crate::{Error, Result};

pub(crate) trait Number: Copy + PartialOrd {
    const ZERO: Self;
    const ONE: Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    /// The lowest and highest values of `dtype`.
    fn range(dtype: DType) -> [Self; 2];
    /// Exact if `tensor` is of this kind, float or integer.
    fn widen(tensor: &Tensor) -> Result<Vec<Self>>;
    /// Converts as [`crate::Op::Cast`] does.
    fn narrow(values: &[Self], dtype: DType, shape: &[usize]) -> Result<Tensor>;
}

macro_rules! conversions {
    ($wide:ty: $($dtype:ident $plain:ty),*) => {
        fn widen(tensor: &Tensor) -> Result<Vec<$wide>> {
            match tensor.dtype() {
                $(DType::$dtype => read(tensor, |value: $plain| value as $wide),)*
                DType::Bool => read(tensor, |value: bool| u8::from(value).into()),
                DType::F16 => read(tensor, |value: f16| value.to_f32() as $wide),
                DType::BF16 => read(tensor, |value: bf16| value.to_f32() as $wide),
                other => Err(unknown(other)),
            }
        }

        fn narrow(values: &[$wide], dtype: DType, shape: &[usize]) -> Result<Tensor> {
            match dtype {
                $(DType::$dtype => write(values, shape, |value| value as $plain),)*
                DType::Bool => write(values, shape, |value| value != Self::ZERO),
                DType::F16 => write(values, shape, |value| f16::from_f64(value as f64)),
                DType::BF16 => write(values, shape, |value| bf16::from_f64(value as f64)),
                other => Err(unknown(other)),
            }
        }
    };
}

impl Number for f64 {
    const ZERO: f64 = 0.0;
    const ONE: f64 = 1.0;

    fn plus(self, other: f64) -> f64 {
        self + other
    }

    fn times(self, other: f64) -> f64 {
        self * other
    }

    fn smaller(self, other: f64) -> f64 {
        if self < other || self.is_nan() { self } else { other }
    }

    fn larger(self, other: f64) -> f64 {
        if self > other || self.is_nan() { self } else { other }
    }

    fn range(_: DType) -> [f64; 2] {
        [f64::NEG_INFINITY, f64::INFINITY]
    }

    conversions!(f64: U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64);
}

// Wrapping here and truncating at the end equals wrapping at each step in the narrow type.
impl Number for i128 {
    const ZERO: i128 = 0;
    const ONE: i128 = 1;

    fn plus(self, other: i128) -> i128 {
        self.wrapping_add(other)
    }

    fn times(self, other: i128) -> i128 {
        self.wrapping_mul(other)
    }

    fn smaller(self, other: i128) -> i128 {
        self.min(other)
    }

    fn larger(self, other: i128) -> i128 {
        self.max(other)
    }

    fn range(dtype: DType) -> [i128; 2] {
        let count = 1 << (8 * dtype.size());
        if dtype.is_signed_int() { [-count / 2, count / 2 - 1] } else { [0, count - 1] }
    }

    conversions!(i128: U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64);
}

/// `vec![value; count]`, but an error where memory runs out.
pub(crate) fn filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    let mut values = with_room_for(count)?;
    values.resize(count, value);
    Ok(values)
}

fn with_room_for<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let too_large = |_| Error::Limit(format!("a tensor of {count} elements is too large for memory"));
    values.try_reserve_exact(count).map_err(too_large)?;
    Ok(values)
}

fn read<T: Element, N>(tensor: &Tensor, convert: impl Fn(T) -> N) -> Result<Vec<N>> {
    let mut values = with_room_for(tensor.len())?;
    values.extend(tensor.values::<T>()?.iter().map(|&value| convert(value)));
    Ok(values)
}

/// A tensor of the converted `values`.
pub(crate) fn write<N: Copy, T: Element>(values: &[N], shape: &[usize], convert: impl Fn(N) -> T) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(T::DTYPE, shape)?;
    tensor.values_mut::<T>()?.iter_mut().zip(values).for_each(|(slot, &value)| *slot = convert(value));
    Ok(tensor)
}

fn unknown(dtype: DType) -> Error {
    Error::Unsupported(format!("the reference interpreter has no arithmetic on {dtype}"))
}
