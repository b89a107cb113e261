//! When two results count as the same.

use kernway_base::{DType, Tensor};
use kernway_graph::{Op, reference};

/// Masks are at least this large, and say nothing about the scale of the values beside them.
const MASK: f32 = 1e30;

/// The largest magnitude, masks and NaN aside; 0 for anything but `f32`.
pub fn scale(tensor: &Tensor) -> f32 {
    let magnitudes = tensor.values::<f32>().unwrap_or_default().iter().map(|x| x.abs());
    magnitudes.filter(|&x| x < MASK).fold(0.0, f32::max)
}

/// Floats may differ by `tolerance` times the scale of `wanted`. All else, NaN and infinities included, is exact.
pub fn difference(wanted: &Tensor, found: &Tensor, tolerance: f32) -> Option<String> {
    if (wanted.dtype(), wanted.shape()) != (found.dtype(), found.shape()) {
        return Some(format!("wanted {wanted:?}, found {found:?}"));
    }
    let wrong: Vec<_> = if let (Ok(a), Ok(b)) = (wanted.values::<f32>(), found.values::<f32>()) {
        let allowed = tolerance * scale(wanted);
        let agree = |a: f32, b: f32| a == b || (a - b).abs() <= allowed || (a.is_nan() && b.is_nan());
        (0..a.len()).filter(|&i| !agree(a[i], b[i])).collect()
    } else {
        let size = wanted.dtype().size();
        (0..wanted.len()).filter(|i| wanted.bytes()[i * size..][..size] != found.bytes()[i * size..][..size]).collect()
    };
    let first = *wrong.first()?;
    let (a, b) = (element(wanted, first), element(found, first));
    Some(format!(
        "{} of {} elements of {wanted:?} differ; at {first}, wanted {a}, found {b}",
        wrong.len(),
        wanted.len()
    ))
}

fn element(tensor: &Tensor, index: usize) -> String {
    match tensor.dtype() {
        DType::F32 => tensor.values::<f32>().unwrap()[index].to_string(),
        DType::Bool => tensor.bytes()[index].to_string(),
        _ => {
            let wide = reference::eval(&Op::Cast(DType::I64), &[tensor], tensor.shape(), &[]).unwrap();
            wide.values::<i64>().unwrap()[index].to_string()
        }
    }
}
