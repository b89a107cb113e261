//! Memory on the host that commands read and write: the program's, or a memory object's own.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

/// Rows of bytes in the host's memory.
#[derive(Clone)]
pub struct HostSpan {
    address: usize,
    /// The bytes in a row, the rows in a slice, and the slices.
    extent: [usize; 3],
    pitches: [usize; 2],
    _owner: Option<Arc<Block>>,
}

/// Zeroed, aligned memory of our own.
struct Block {
    address: usize,
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `calloc` gave the address, and no span is left that points into the block.
        unsafe { libc::free(self.address as *mut libc::c_void) }
    }
}

impl HostSpan {
    /// `extent` is the bytes in a row, the rows in a slice, and the slices; `pitches` are those of rows and slices.
    ///
    /// # Safety
    /// The rows stay valid, and the program leaves them alone, until the span's command or object has ended.
    pub unsafe fn rows(first: *const libc::c_void, extent: [usize; 3], pitches: [usize; 2]) -> HostSpan {
        HostSpan { address: first as usize, extent, pitches, _owner: None }
    }

    /// # Safety
    /// As for [`HostSpan::rows`].
    pub unsafe fn bytes(first: *const libc::c_void, size: usize) -> HostSpan {
        // SAFETY: the same contract.
        unsafe { HostSpan::rows(first, [size, 1, 1], [size, size]) }
    }

    /// Zeroed memory that lives as long as any span of it. Large blocks cost nothing until they are touched.
    pub(super) fn allocate(extent: [usize; 3], pitches: [usize; 2]) -> Option<HostSpan> {
        let size = reach(extent, pitches);
        // Programs expect of a mapping the alignment of the largest type, and of a large one a page's.
        let alignment = if size >= 4096 { 4096 } else { 128 };
        // SAFETY: any size may be asked for.
        let block = unsafe { libc::calloc(size.checked_add(alignment)?, 1) };
        (!block.is_null()).then(|| HostSpan {
            address: (block as usize).next_multiple_of(alignment),
            extent,
            pitches,
            _owner: Some(Arc::new(Block { address: block as usize })),
        })
    }

    pub fn pointer(&self) -> *mut libc::c_void {
        self.address as *mut libc::c_void
    }

    pub(super) fn packed_bytes(&self) -> usize {
        self.extent.iter().product()
    }

    /// From the first byte to past the last.
    pub(super) fn addresses(&self) -> Range<usize> {
        self.address..self.address + reach(self.extent, self.pitches)
    }

    /// The rows that start `offset` bytes further on.
    pub(super) fn within(&self, offset: usize, extent: [usize; 3], pitches: [usize; 2]) -> HostSpan {
        assert!(offset + reach(extent, pitches) <= reach(self.extent, self.pitches));
        HostSpan { address: self.address + offset, extent, pitches, _owner: self._owner.clone() }
    }

    /// The bytes themselves, if no gap lies between the rows.
    pub(super) fn as_slice(&self) -> Option<&[u8]> {
        let size = self.packed_bytes();
        // SAFETY: without gaps these are the span's rows, which its maker vouched for.
        self.is_gapless().then(|| unsafe { std::slice::from_raw_parts(self.address as *const u8, size) })
    }

    /// Copies out the packed bytes in `range`.
    pub(super) fn gather(&self, range: Range<usize>) -> Vec<u8> {
        let mut packed = Vec::with_capacity(range.len());
        for (address, size) in self.runs(range) {
            // SAFETY: a run lies within the span's rows.
            packed.extend_from_slice(unsafe { std::slice::from_raw_parts(address as *const u8, size) });
        }
        packed
    }

    /// Copies in the packed bytes from `offset` on.
    pub(super) fn scatter(&self, offset: usize, mut packed: &[u8]) {
        for (address, size) in self.runs(offset..offset + packed.len()) {
            let (run, rest) = packed.split_at(size);
            // SAFETY: a run lies within the span's rows, and `packed` is memory of our own.
            unsafe { std::ptr::copy_nonoverlapping(run.as_ptr(), address as *mut u8, size) };
            packed = rest;
        }
    }

    /// Has `read` give the packed bytes in `range`, straight into the span if it has no gaps.
    pub(super) fn fill<E>(&self, range: Range<usize>, read: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<(), E> {
        assert!(range.end <= self.packed_bytes());
        if self.is_gapless() {
            // SAFETY: the range lies within the span, which only this command uses.
            return read(unsafe {
                std::slice::from_raw_parts_mut((self.address + range.start) as *mut u8, range.len())
            });
        }
        let mut packed = vec![0; range.len()];
        read(&mut packed)?;
        self.scatter(range.start, &packed);
        Ok(())
    }

    fn is_gapless(&self) -> bool {
        let [row, rows, slices] = self.extent;
        (rows <= 1 || self.pitches[0] == row) && (slices <= 1 || self.pitches[1] == row * rows)
    }

    /// The address and size of each unbroken run of the packed bytes in `range`.
    fn runs(&self, range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let end = range.end.min(self.packed_bytes());
        let [row, rows, _] = if self.is_gapless() { [self.packed_bytes(), 1, 1] } else { self.extent };
        let mut at = range.start;
        std::iter::from_fn(move || {
            (at < end).then(|| {
                let (line, column) = (at / row, at % row);
                let size = (row - column).min(end - at);
                at += size;
                (self.address + line / rows * self.pitches[1] + line % rows * self.pitches[0] + column, size)
            })
        })
    }
}

/// The distance from the first byte of some rows to past the last.
pub(super) fn reach([row, rows, slices]: [usize; 3], [row_pitch, slice_pitch]: [usize; 2]) -> usize {
    row + rows.saturating_sub(1) * row_pitch + slices.saturating_sub(1) * slice_pitch
}
