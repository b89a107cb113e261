//! One array in numpy's `.npy` format: a magic string, a Python dictionary as text, then the elements.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use kernway_base::{DType, Tensor};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// Far more than the header of any plain array. numpy has a like limit.
const MAX_HEADER_BYTES: u32 = 1 << 16;

/// numpy has no bf16: `ml_dtypes` saves its own as two opaque bytes.
const TYPE_CODES: [(DType, &str); 13] = [
    (DType::Bool, "b1"),
    (DType::U8, "u1"),
    (DType::I8, "i1"),
    (DType::U16, "u2"),
    (DType::I16, "i2"),
    (DType::U32, "u4"),
    (DType::I32, "i4"),
    (DType::U64, "u8"),
    (DType::I64, "i8"),
    (DType::F16, "f2"),
    (DType::BF16, "V2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
];

/// What `ml_dtypes` saves its types of one byte as. They are read as `u8`, since only the model can say which is meant.
const NARROW_CODES: [&str; 2] = ["V1", "f1"];

struct Header {
    dtype: DType,
    swapped: bool,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// Reads an array from a source that can give at most `available` bytes.
pub fn read(source: &mut impl Read, available: u64) -> Result<Tensor> {
    let Header { dtype, swapped, fortran_order, shape } = read_header(source)?;
    let claimed = shape.iter().try_fold(dtype.size() as u64, |bytes, &extent| bytes.checked_mul(extent as u64));
    let too_short = || format!("its header describes {dtype} {shape:?}, which is more data than the file holds");
    ensure!(claimed.is_some_and(|claimed| claimed <= available), too_short());

    let mut tensor = Tensor::zeros(dtype, &shape)?;
    match source.read_exact(tensor.bytes_mut()) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!(too_short()),
        result => result?,
    }
    if swapped {
        tensor.bytes_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if fortran_order { from_fortran_order(&tensor) } else { Ok(tensor) }
}

pub fn write(sink: &mut impl Write, tensor: &Tensor) -> io::Result<()> {
    let code = TYPE_CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).map(|(_, code)| *code);
    let code = code.or(tensor.dtype().is_narrow().then_some(NARROW_CODES[0]));
    let code = code.ok_or_else(|| io::Error::other(format!("numpy has no type for {}", tensor.dtype())))?;
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let shape: String = tensor.shape().iter().map(|extent| format!("{extent}, ")).collect();
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");

    // The elements start at a multiple of 64 bytes.
    let preamble = MAGIC.len() + 4;
    let length = (preamble + text.len() + 1).next_multiple_of(64) - preamble;
    let length_field = u16::try_from(length).map_err(io::Error::other)?.to_le_bytes();
    sink.write_all(&[MAGIC, &[1, 0], &length_field, format!("{text:<0$}\n", length - 1).as_bytes()].concat())?;
    sink.write_all(tensor.bytes())
}

fn read_header(source: &mut impl Read) -> Result<Header> {
    let mut fill = |buffer: &mut [u8]| source.read_exact(buffer).context("its header is cut off");
    let (mut preamble, mut length) = ([0; 8], [0; 4]);
    fill(&mut preamble)?;
    ensure!(
        !preamble.starts_with(b"PK\x03\x04"),
        "it is an .npz file, which names its own arrays; pass it without NAME="
    );
    ensure!(preamble.starts_with(MAGIC), "it is not in the .npy format; write it with numpy.save or numpy.savez");
    match preamble[6] {
        1 => fill(&mut length[..2])?,
        2 | 3 => fill(&mut length)?,
        version => bail!("it is in version {version} of the .npy format; versions 1 to 3 are supported"),
    }
    let length = u32::from_le_bytes(length);
    ensure!(length <= MAX_HEADER_BYTES, "its header claims {length} bytes, too many for a plain array");
    let mut text = vec![0; length as usize];
    fill(&mut text)?;
    parse_header(&String::from_utf8_lossy(&text))
}

/// The dictionary has three known keys with flat values, so it needs no parser of Python.
fn parse_header(text: &str) -> Result<Header> {
    let text = text.replace(char::is_whitespace, "").replace('"', "'");
    let after = |prefix: &str| text.split_once(prefix).map(|(_, rest)| rest);
    let between = |prefix: &str, end: char| Some(after(prefix)?.split_once(end)?.0);
    ensure!(after("'descr':[").is_none(), "it is a structured array; save each field as an array of its own");

    let descriptor = between("'descr':'", '\'').context("its header gives no type")?;
    let code = descriptor.trim_start_matches(['<', '>', '|', '=']);
    let code = if NARROW_CODES.contains(&code) { "u1" } else { code };
    let Some(&(dtype, _)) = TYPE_CODES.iter().find(|(_, known)| *known == code) else {
        bail!("its numpy type {descriptor:?} is not supported; use bool, an integer type, or float16, 32 or 64");
    };
    let extents = between("'shape':(", ')').context("its header gives no shape")?;
    let shape = extents.split_terminator(',').map(str::parse).collect::<Result<_, _>>();
    Ok(Header {
        dtype,
        swapped: descriptor.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' }),
        fortran_order: after("'fortran_order':").context("its header gives no order")?.starts_with("True"),
        shape: shape.with_context(|| format!("its header gives the invalid shape ({extents})"))?,
    })
}

/// `stored` has the right shape, but in its elements the first axis changes fastest.
fn from_fortran_order(stored: &Tensor) -> Result<Tensor> {
    let (shape, size) = (stored.shape(), stored.dtype().size());
    let mut tensor = Tensor::zeros(stored.dtype(), shape)?;
    let target = tensor.bytes_mut();
    for (mut rest, element) in stored.bytes().chunks_exact(size).enumerate() {
        let mut position = 0;
        for extent in shape {
            position = position * extent + rest % extent;
            rest /= extent;
        }
        target[position * size..][..size].copy_from_slice(element);
    }
    Ok(tensor)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with_header(header: &str, data: &[u8]) -> Result<Tensor> {
        let file = [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), data].concat();
        read(&mut file.as_slice(), file.len() as u64)
    }

    #[test]
    fn big_endian_columns_become_native_rows() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }";
        let tensor = read_with_header(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]).unwrap();
        assert_eq!(tensor, Tensor::new::<i16>(&[2, 3], &[1, 2, 3, 4, 5, 6]).unwrap());
    }

    #[test]
    fn impossible_shapes_are_refused() {
        for shape in ["(-1,)", "(9,)", "(4294967296, 4294967296, 7)", "(0, 18446744073709551615)", "((((", "(,)"] {
            let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}");
            assert!(read_with_header(&header, &[0; 8]).is_err(), "{shape}");
        }
    }

    #[test]
    fn every_cut_of_a_written_array_is_refused() {
        let (tensor, mut file) = (Tensor::new(&[3], &[1.0f32, 2.0, 3.0]).unwrap(), Vec::new());
        write(&mut file, &tensor).unwrap();
        assert_eq!(read(&mut file.as_slice(), u64::MAX).unwrap(), tensor);
        assert!((0..file.len()).all(|length| read(&mut &file[..length], u64::MAX).is_err()));
    }
}
