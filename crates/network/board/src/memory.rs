//! A buffer's bytes, in up to three places: the host's side, the card's memory, and a copy on the driver's device.
//!
//! As on a real card, the host's side and the card's memory change apart, and agree only where the program migrates,
//! maps, reads or writes. The driver's copy is only a cache of the card's memory, kept by byte ranges.
//! A kernel in this process and one on the driver's device may use a range at once. The bytes that the second changed
//! are then merged into the card's memory when it ends.
#![allow(unsafe_code)]

use std::mem;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use kernway_calls::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use memmap2::{MmapOptions, MmapRaw};
use rangemap::RangeSet;

use crate::kernels::DriverBuffer;
use crate::{Result, lock, setting};

/// A card allocates whole pages, and kernels with wide ports count on reading a little past a buffer's end.
const SLACK: usize = 4096;

/// Memory that is ours, or that the program has lent for the buffer's life.
struct Region {
    address: usize,
    _mapping: Option<MmapRaw>,
}

impl Region {
    fn allocate(size: usize) -> Result<Self> {
        let mapping = MmapOptions::new().len(size + SLACK).no_reserve_swap().map_anon();
        let mapping = MmapRaw::from(mapping.map_err(|_| CL_MEM_OBJECT_ALLOCATION_FAILURE)?);
        Ok(Self { address: mapping.as_mut_ptr() as usize, _mapping: Some(mapping) })
    }

    fn borrow(address: usize) -> Self {
        Self { address, _mapping: None }
    }

    fn at(&self, offset: usize) -> *mut u8 {
        (self.address + offset) as *mut u8
    }
}

/// Every range given to its methods must lie within the buffer; [`crate::buffer::Buffer::span`] checks that.
pub struct Memory {
    size: usize,
    card: Region,
    /// Without a host pointer, it is made by the first map; on an embedded board it is then the card's memory itself.
    host: OnceLock<Region>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What has reached the card. The first kernel to use the rest takes it from the host's side.
    resident: RangeSet<usize>,
    copy: Option<DriverBuffer>,
    /// Where the driver's copy is up to date, and where only it is.
    current_in_copy: RangeSet<usize>,
    only_in_copy: RangeSet<usize>,
    /// What has been written here since the running OpenCL C kernel took its data.
    written_since_lent: RangeSet<usize>,
    /// What the running OpenCL C kernel has, and what each kernel in this process has.
    lent_to_driver: RangeSet<usize>,
    lent_here: Vec<Range<usize>>,
    /// Where both kinds have had a range at once: the bytes that the OpenCL C kernel started from.
    contested: Vec<(Range<usize>, Vec<u8>)>,
}

/// A range that a kernel in this process may use until this is dropped.
pub struct Loan<'a> {
    memory: &'a Memory,
    range: Range<usize>,
}

impl Loan<'_> {
    pub fn address(&self) -> *mut u8 {
        self.memory.card.at(self.range.start)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.memory.state);
        if let Some(at) = state.lent_here.iter().position(|range| *range == self.range) {
            state.lent_here.swap_remove(at);
        }
        state.written_here(&self.range);
    }
}

impl Memory {
    /// With `shared`, the card works on the host's side directly.
    ///
    /// # Safety
    /// `host`, if given, holds `size` bytes for as long as the result lives.
    pub unsafe fn new(size: usize, host: Option<usize>, shared: bool) -> Result<Self> {
        let card = host.filter(|_| shared).map_or_else(|| Region::allocate(size), |host| Ok(Region::borrow(host)))?;
        let host = if shared { Some(card.address) } else { host };
        let host = host.map_or_else(OnceLock::new, |host| Region::borrow(host).into());
        Ok(Self { size, card, host, state: Mutex::default() })
    }

    pub fn card_address(&self, offset: usize) -> *mut u8 {
        self.card.at(offset)
    }

    pub fn host_address(&self, offset: usize) -> Result<*mut u8> {
        let state = lock(&self.state);
        if let Some(host) = self.host.get() {
            return Ok(host.at(offset));
        }
        let host =
            if setting().is_embedded() { Region::borrow(self.card.address) } else { Region::allocate(self.size)? };
        state.resident.iter().for_each(|range| self.copy(&self.card, &host, range));
        Ok(self.host.get_or_init(|| host).at(offset))
    }

    /// Sends the host's side to the card.
    pub fn send(&self, range: &Range<usize>) {
        self.send_locked(&mut lock(&self.state), range);
    }

    /// Sends what has reached the card before. The rest waits for a migration or a kernel.
    pub fn send_again(&self, range: &Range<usize>) {
        let mut state = lock(&self.state);
        common(&state.resident, range).iter().for_each(|part| self.send_locked(&mut state, part));
    }

    /// Counts the range as being on the card, whatever is there.
    pub fn settle(&self, range: &Range<usize>) {
        lock(&self.state).resident.insert(range.clone());
    }

    /// Brings the card's memory to the host's side.
    pub fn fetch(&self, range: &Range<usize>) -> Result {
        let Some(host) = self.host.get() else { return Ok(()) };
        let mut state = lock(&self.state);
        self.download(&mut state, range)?;
        common(&state.resident, range).iter().for_each(|part| self.copy(&self.card, host, part));
        Ok(())
    }

    /// # Safety
    /// `target` has room for the range.
    pub unsafe fn read(&self, range: &Range<usize>, target: *mut u8) -> Result {
        let mut state = lock(&self.state);
        self.download(&mut state, range)?;
        let host = self.host.get().unwrap_or(&self.card);
        let on_card = common(&state.resident, range).into_iter().map(|part| (&self.card, part));
        for (region, part) in on_card.chain(state.resident.gaps(range).map(|part| (host, part))) {
            // SAFETY: the part lies within the range. The target may be the host's side itself.
            unsafe { region.at(part.start).copy_to(target.add(part.start - range.start), part.len()) };
        }
        Ok(())
    }

    /// Lets `fill` write the range at the address that it is given, and shows the result on both sides.
    pub fn write(&self, range: &Range<usize>, fill: impl FnOnce(*mut u8) -> Result) -> Result {
        // No download may land on the new bytes. The lock is let go, as `fill` may read another range of this buffer.
        lock(&self.state).written_here(range);
        fill(self.card.at(range.start))?;
        let mut state = lock(&self.state);
        if let Some(host) = self.host.get() {
            self.copy(&self.card, host, range);
        }
        state.written_here(range);
        Ok(())
    }

    /// # Safety
    /// `source` holds as many bytes as the range.
    pub unsafe fn write_from(&self, range: &Range<usize>, source: *const u8) -> Result {
        self.write(range, |target| {
            // SAFETY: the caller's promise. In shared memory the source may be the target.
            unsafe { source.copy_to(target, range.len()) };
            Ok(())
        })
    }

    pub fn lend(&self, range: &Range<usize>) -> Result<Loan<'_>> {
        let mut state = lock(&self.state);
        self.send_missing(&mut state, range);
        self.download(&mut state, range)?;
        state.lent_here.push(range.clone());
        self.note_contested(&mut state);
        Ok(Loan { memory: self, range: range.clone() })
    }

    /// Lets a kernel on the driver's device use the range. [`Memory::take_back_from_driver`] follows.
    pub fn lend_to_driver(&self, range: &Range<usize>) -> Result<DriverBuffer> {
        let mut state = lock(&self.state);
        if self.is_shared() {
            self.download(&mut state, range)?;
            state.written_here(range);
        }
        self.send_missing(&mut state, range);
        let copy = state.copy.clone().map_or_else(|| DriverBuffer::new(self.size + SLACK), Ok)?;
        state.copy = Some(copy.clone());
        for part in state.current_in_copy.gaps(range) {
            // SAFETY: the part lies within the card's memory.
            unsafe { copy.write(&part, self.card.at(part.start)) }?;
        }
        state.current_in_copy.insert(range.clone());
        state.written_since_lent.remove(range.clone());
        state.lent_to_driver.insert(range.clone());
        self.note_contested(&mut state);
        // A kernel here may have changed these since they were uploaded.
        for (part, before) in &state.contested {
            // SAFETY: the bytes are as many as the part.
            unsafe { copy.write(part, before.as_ptr()) }?;
        }
        copy.tail(range.start..self.size + SLACK)
    }

    /// Ends all loans to the driver, whether or not its kernel ran.
    pub fn take_back_from_driver(&self) -> Result {
        let state = &mut *lock(&self.state);
        let (lent, contested) = (mem::take(&mut state.lent_to_driver), mem::take(&mut state.contested));
        contested.iter().try_for_each(|(part, before)| self.merge(state, part, before))?;
        lent.iter().for_each(|range| state.only_in_copy.extend(state.written_since_lent.gaps(range)));
        if self.is_shared() { lent.iter().try_for_each(|range| self.download(state, range)) } else { Ok(()) }
    }

    fn note_contested(&self, state: &mut State) {
        let both = state.lent_here.iter().flat_map(|range| common(&state.lent_to_driver, range));
        let mut new: RangeSet<_> = both.collect();
        let known = state.contested.iter().map(|(part, _)| part);
        known.chain(state.written_since_lent.iter()).for_each(|part| new.remove(part.clone()));
        for part in new {
            let mut before = vec![0; part.len()];
            // SAFETY: the part lies within the card's memory.
            unsafe { self.card.at(part.start).copy_to(before.as_mut_ptr(), part.len()) };
            state.contested.push((part, before));
        }
    }

    /// Brings over only the bytes of the driver's copy that differ from `before`.
    fn merge(&self, state: &mut State, part: &Range<usize>, before: &[u8]) -> Result {
        let Some(copy) = &state.copy else { return Ok(()) };
        let mut after = vec![0; part.len()];
        // SAFETY: there is room for the part.
        unsafe { copy.read(part, after.as_mut_ptr()) }?;
        for (at, (new, _)) in part.clone().zip(after.iter().zip(before)).filter(|(_, (new, old))| new != old) {
            // SAFETY: the byte lies within the card's memory. Its neighbours may be in use, so it is written alone.
            unsafe { self.card.at(at).write_volatile(*new) };
        }
        state.written_here(part);
        Ok(())
    }

    fn is_shared(&self) -> bool {
        self.host.get().is_some_and(|host| host.address == self.card.address)
    }

    fn send_locked(&self, state: &mut State, range: &Range<usize>) {
        state.resident.insert(range.clone());
        if let Some(host) = self.host.get() {
            self.copy(host, &self.card, range);
            state.written_here(range);
        }
    }

    fn send_missing(&self, state: &mut State, range: &Range<usize>) {
        let missing: Vec<_> = state.resident.gaps(range).collect();
        missing.iter().for_each(|part| self.send_locked(state, part));
    }

    fn download(&self, state: &mut State, range: &Range<usize>) -> Result {
        let Some(copy) = &state.copy else { return Ok(()) };
        for part in common(&state.only_in_copy, range) {
            // SAFETY: the part lies within the card's memory.
            unsafe { copy.read(&part, self.card.at(part.start)) }?;
        }
        state.only_in_copy.remove(range.clone());
        Ok(())
    }

    fn copy(&self, from: &Region, to: &Region, range: &Range<usize>) {
        assert!(range.end <= self.size);
        if from.address != to.address {
            // SAFETY: both regions hold `size` bytes, and neither is ever behind a reference.
            unsafe { from.at(range.start).copy_to(to.at(range.start), range.len()) };
        }
    }
}

impl State {
    fn written_here(&mut self, range: &Range<usize>) {
        self.resident.insert(range.clone());
        if self.copy.is_some() {
            self.current_in_copy.remove(range.clone());
            self.only_in_copy.remove(range.clone());
            self.written_since_lent.insert(range.clone());
        }
    }
}

fn common(set: &RangeSet<usize>, range: &Range<usize>) -> Vec<Range<usize>> {
    set.overlapping(range).map(|part| part.start.max(range.start)..part.end.min(range.end)).collect()
}
