//! The memory that a task can reach. A pointer remembers its buffer, so it can never stray into another.

use kernway_base::DType;

use super::scalar::normalize;

#[derive(Clone, Copy)]
pub(super) struct Pointer {
    /// A buffer's position, or [`Pointer::SCRATCH`].
    pub region: u64,
    pub offset: u64,
}

impl Pointer {
    pub const SCRATCH: u64 = u64::MAX;

    pub fn moved(self, elements: u64, element_bytes: usize) -> Pointer {
        Pointer { offset: self.offset.wrapping_add(elements.wrapping_mul(element_bytes as u64)), ..self }
    }
}

pub(super) struct Memory<'a, 'b> {
    pub buffers: &'a mut [&'b mut [u8]],
    pub scratch: &'a mut [u8],
}

impl Memory<'_, '_> {
    /// Reads element `index` from `pointer` on.
    pub fn load(&mut self, pointer: Pointer, index: u64, dtype: DType) -> Result<u64, String> {
        let mut word = [0; 8];
        word[..dtype.size()].copy_from_slice(self.element("reads", pointer, index, dtype)?);
        Ok(normalize(dtype, u64::from_le_bytes(word)))
    }

    pub fn store(&mut self, pointer: Pointer, index: u64, dtype: DType, lane: u64) -> Result<(), String> {
        self.element("writes", pointer, index, dtype)?.copy_from_slice(&lane.to_le_bytes()[..dtype.size()]);
        Ok(())
    }

    fn element(&mut self, verb: &str, pointer: Pointer, index: u64, dtype: DType) -> Result<&mut [u8], String> {
        let Pointer { region, offset } = pointer.moved(index, dtype.size());
        let bytes = if region == Pointer::SCRATCH { &mut *self.scratch } else { &mut *self.buffers[region as usize] };
        let size = bytes.len();
        let access = || {
            let name = if region == Pointer::SCRATCH { "the scratch".into() } else { format!("buffer {region}") };
            format!("it {verb} {dtype} at byte {} of {name}", offset.cast_signed())
        };
        if !offset.is_multiple_of(dtype.size() as u64) {
            return Err(format!("{}, which is misaligned", access()));
        }
        let element = usize::try_from(offset).ok().and_then(|start| bytes.get_mut(start..)?.get_mut(..dtype.size()));
        element.ok_or_else(|| format!("{}, which has {size} bytes", access()))
    }
}
