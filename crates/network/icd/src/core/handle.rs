//! What a program holds in place of an object.
//!
//! A handle is the address of a slot in tables that are never freed. So any value can be checked without being read,
//! and an ICD loader finds the dispatch table even behind a handle that was released.

use std::any::Any;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use kernway_calls::{cl_icd_dispatch, cl_int};

use super::Result;

/// Each table is twice the size of the one before.
const FIRST_TABLE: usize = 8192;
/// So many slots rest before one is used again, so that a stale handle does not soon name a new object.
const RESTING: usize = 4096;

static TABLES: [OnceLock<Box<[Slot]>>; 20] = [const { OnceLock::new() }; 20];
static FREE: Mutex<VecDeque<&'static Slot>> = Mutex::new(VecDeque::new());

pub trait Object: Any + Send + Sync {
    /// The error for a handle that names no such object.
    const INVALID: cl_int;

    fn handle(&self) -> &Handle;
}

/// A field of each object. It takes a slot when the program first sees the object, and keeps it while the object lives.
#[derive(Default)]
pub struct Handle(OnceLock<&'static Slot>);

#[repr(C)]
struct Slot {
    dispatch: &'static cl_icd_dispatch,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    object: Option<Weak<dyn Any + Send + Sync>>,
    /// The program's references, which together hold one `Arc`.
    references: u32,
    held: Option<Arc<dyn Any + Send + Sync>>,
}

impl Slot {
    fn at(handle: *mut c_void) -> Option<&'static Slot> {
        TABLES.iter().map_while(OnceLock::get).find_map(|table| {
            let offset = handle.addr().wrapping_sub(table.as_ptr().addr());
            table.get(offset / size_of::<Slot>()).filter(|_| offset.is_multiple_of(size_of::<Slot>()))
        })
    }

    fn take() -> &'static Slot {
        let mut free = FREE.lock().unwrap_or_else(PoisonError::into_inner);
        if free.len() <= RESTING {
            let made = TABLES.iter().take_while(|table| table.get().is_some()).count();
            let empty = |_| Slot { dispatch: crate::entry::dispatch_table(), state: Mutex::default() };
            let table = TABLES[made].get_or_init(|| (0..FIRST_TABLE << made).map(empty).collect());
            table.iter().rev().for_each(|slot| free.push_front(slot));
        }
        free.pop_front().expect("a table was just added")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn address(&'static self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

impl Handle {
    pub fn references(&self) -> u32 {
        self.0.get().map_or(0, |slot| slot.state().references)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(slot) = self.0.get() {
            slot.state().object = None;
            FREE.lock().unwrap_or_else(PoisonError::into_inner).push_back(slot);
        }
    }
}

fn slot_of<T: Object>(object: &Arc<T>) -> &'static Slot {
    object.handle().0.get_or_init(|| {
        let slot = Slot::take();
        slot.state().object = Some(Arc::<T>::downgrade(object));
        slot
    })
}

/// The object's handle, with no new reference: what an info query or a callback gives.
pub fn peek<T: Object>(object: &Arc<T>) -> *mut c_void {
    slot_of(object).address()
}

/// Gives the program a reference.
pub fn give<T: Object>(object: Arc<T>) -> *mut c_void {
    let slot = slot_of(&object);
    let mut state = slot.state();
    state.references = state.references.saturating_add(1);
    state.held = Some(object);
    slot.address()
}

pub fn get<T: Object>(handle: *mut c_void) -> Result<Arc<T>> {
    let object = Slot::at(handle).and_then(|slot| slot.state().object.as_ref()?.upgrade());
    object.and_then(|object| object.downcast().ok()).ok_or(T::INVALID)
}

pub fn retain<T: Object>(handle: *mut c_void) -> Result<()> {
    give(get::<T>(handle)?);
    Ok(())
}

/// Takes a reference back, and gives the object if it was the program's last.
pub fn release<T: Object>(handle: *mut c_void) -> Result<Option<Arc<T>>> {
    // This keeps the object alive until the slot is unlocked, since its end locks the slot too.
    let object = get::<T>(handle)?;
    let mut state = slot_of(&object).state();
    state.references = state.references.checked_sub(1).ok_or(T::INVALID)?;
    let was_last = state.references == 0 && state.held.take().is_some();
    drop(state);
    Ok(was_last.then_some(object))
}
