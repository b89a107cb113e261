//! Inputs made up from a fixed seed, for when the user gives none.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use kernway::{DType, Element, Extent, Port, PortKind, Session, Tensor, bf16, f16};

use super::Arrays;

const SEED: u64 = 0;
const IMAGE_CHANNELS: usize = 3;
const IMAGE_SIDE: usize = 224;
/// Short enough for the position table of any common text model.
const OTHER_EXTENT: usize = 64;

/// One array for each port. `shapes` overrides the choice for some, and so for the free dimensions that they name.
pub fn inputs(session: &Session, shapes: &[(String, Vec<usize>)]) -> Result<Arrays> {
    // Sequences and optionals stay empty.
    let ports: Vec<_> = session.inputs().iter().filter(|port| port.kind == PortKind::Tensor).cloned().collect();
    let ports = &ports;
    let given = |port: &Port| shapes.iter().rfind(|(name, _)| *name == port.name).map(|(_, shape)| shape);
    for (name, _) in shapes {
        let names: Vec<_> = ports.iter().map(|port| &port.name).collect();
        ensure!(names.contains(&name), "--shape names {name:?}, but the model's inputs are {names:?}");
    }
    let mut chosen: HashMap<&Extent, usize> = HashMap::new();
    for port in ports {
        chosen.extend(port.shape.iter().zip(given(port).into_iter().flatten().copied()));
    }

    let mut arrays = Arrays::new();
    for port in ports {
        let extents = port.shape.iter().enumerate().map(|(axis, extent)| match extent {
            Extent::Fixed(extent) => *extent,
            free => *chosen.entry(free).or_insert_with(|| usual_extent(&free.to_string(), axis, port.shape.len())),
        });
        let shape = given(port).cloned().unwrap_or_else(|| extents.collect());
        let tensor = Tensor::zeros(port.dtype, &shape).with_context(|| format!("cannot make input {:?}", port.name))?;
        arrays.push((port.name.clone(), tensor));
    }
    // Zeros take no memory until they are written, so a run that cannot fit is refused first.
    session.check(&arrays)?;
    let mut random = fastrand::Rng::with_seed(SEED);
    ports.iter().zip(&mut arrays).try_for_each(|(port, (_, tensor))| seed(port, tensor, &mut random))?;
    Ok(arrays)
}

pub fn usual_extent(name: &str, axis: usize, rank: usize) -> usize {
    match (axis, rank) {
        _ if name.to_lowercase().contains("batch") => 1,
        (0, 2..) => 1,
        (1, 4) => IMAGE_CHANNELS,
        (_, 4) => IMAGE_SIDE,
        _ => OTHER_EXTENT,
    }
}

/// Floats are uniform in `0..1`. Integers are 0, the one index that every table has, but masks are all 1.
fn seed(port: &Port, tensor: &mut Tensor, random: &mut fastrand::Rng) -> Result<()> {
    fn fill<T: Element>(tensor: &mut Tensor, next: impl FnMut() -> T) -> Result<()> {
        tensor.values_mut()?.fill_with(next);
        Ok(())
    }
    match port.dtype {
        DType::F16 => fill(tensor, || f16::from_f32(random.f32()))?,
        DType::BF16 => fill(tensor, || bf16::from_f32(random.f32()))?,
        DType::F32 => fill(tensor, || random.f32())?,
        DType::F64 => fill(tensor, || random.f64())?,
        dtype if dtype == DType::Bool || port.name.to_lowercase().contains("mask") => {
            let lowest_byte = if cfg!(target_endian = "little") { 0 } else { dtype.size() - 1 };
            tensor.bytes_mut().chunks_exact_mut(dtype.size()).for_each(|element| element[lowest_byte] = 1);
        }
        _ => {}
    }
    Ok(())
}
