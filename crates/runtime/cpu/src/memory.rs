//! Blocks of memory straight from the system, on huge pages where that pays.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use kernway_device::{Error, Result};
use memmap2::MmapMut;

use super::memory_limit;

const LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// From here on, small pages overflow the first-level TLB and scatter unevenly over the second-level cache's sets.
const LARGE_BYTES: usize = 256 << 10;

/// The bytes in all of this process's blocks.
static HELD: AtomicU64 = AtomicU64::new(0);

/// Zeroed memory that starts at a page boundary.
pub(super) struct Block {
    map: MmapMut,
    start: usize,
    len: usize,
}

/// Linux grants nearly any mapping and kills the process when it is touched, so sizes are judged beforehand.
///
/// `freed` bytes of existing blocks will be given up before the new memory is touched.
pub(super) fn check_room(what: &'static str, needed: u64, freed: usize) -> Result<()> {
    let held = HELD.load(Ordering::Relaxed).saturating_sub(freed as u64);
    let available = memory_limit().saturating_sub(held);
    if needed > available { Err(Error::OutOfMemory { what, needed, available }) } else { Ok(()) }
}

impl Block {
    /// The size must have passed [`check_room`].
    pub fn new(len: usize) -> Result<Block> {
        let large = len >= LARGE_BYTES;
        let (rounded, slack) = if large { (len.next_multiple_of(HUGE_PAGE_BYTES), HUGE_PAGE_BYTES) } else { (len, 0) };
        let map =
            MmapMut::map_anon(rounded + slack).map_err(|cause| Error::System { action: "allocate memory", cause })?;
        let address = map.as_ptr().addr();
        let start = if large { address.next_multiple_of(HUGE_PAGE_BYTES) - address } else { 0 };
        #[cfg(target_os = "linux")]
        if large {
            // Only advice: a system without huge pages is merely slower.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, rounded);
        }
        HELD.fetch_add(len as u64, Ordering::Relaxed);
        Ok(Block { map, start, len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.len]
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        HELD.fetch_sub(self.len as u64, Ordering::Relaxed);
    }
}

/// Buffers that outlast runs, in one block.
pub(super) struct Kept {
    block: Block,
    ranges: Vec<Range<usize>>,
}

impl Kept {
    pub fn new(sizes: &[usize]) -> Result<Kept> {
        let mut end = 0usize;
        let place = |&bytes: &usize| {
            let start = end.checked_next_multiple_of(LINE_BYTES).unwrap_or(usize::MAX);
            end = start.saturating_add(bytes);
            start..end
        };
        let ranges = sizes.iter().map(place).collect();
        check_room("a cache of this capacity", end as u64, 0)?;
        Ok(Kept { block: Block::new(end)?, ranges })
    }

    pub fn copy_from(&mut self, old: &mut Kept) {
        for (to, from) in self.ranges.iter().zip(&old.ranges) {
            let bytes = to.len().min(from.len());
            self.block.bytes_mut()[to.start..][..bytes].copy_from_slice(&old.block.bytes_mut()[from.start..][..bytes]);
        }
    }

    pub fn addresses(&mut self) -> Vec<u64> {
        let start = self.block.bytes_mut().as_mut_ptr().expose_provenance();
        self.ranges.iter().map(|range| (start + range.start) as u64).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_block_starts_on_a_huge_page() {
        let mut block = Block::new(LARGE_BYTES + 1).unwrap();
        assert_eq!(block.bytes_mut().as_ptr().addr() % HUGE_PAGE_BYTES, 0);
        assert_eq!(block.bytes_mut(), vec![0; LARGE_BYTES + 1]);
    }
}
