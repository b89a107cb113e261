//! Handles. One that a program passes in is looked up, never followed, so a stale or foreign one is only an error.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use kernway_calls::{c_void, cl_icd_dispatch, cl_int, cl_uint};

use crate::{Result, lock, setting};

pub type Handle<T> = Arc<Object<T>>;

/// What a handle can point to.
pub trait Kind: Send + Sync + Sized + 'static {
    /// The error for a handle that is not one of these.
    const INVALID: cl_int;

    /// The program holds no reference to it yet.
    fn register(self) -> Handle<Self> {
        let object = Arc::new(Object { dispatch: setting().dispatch, value: self });
        let entry = Entry { object: Arc::downgrade(&object) as Weak<Erased>, references: 0, held: None };
        lock(&LIVE).insert(object.address(), entry);
        object
    }

    fn find(handle: *mut c_void) -> Result<Handle<Self>> {
        let object = lock(&LIVE).get(&(handle as usize)).and_then(|entry| entry.object.upgrade());
        object.and_then(|object| object.downcast().ok()).ok_or(Self::INVALID)
    }

    fn retain(handle: *mut c_void) -> Result {
        Self::find(handle)?.hand_out();
        Ok(())
    }

    fn release(handle: *mut c_void) -> Result {
        // This keeps the object until the table is unlocked.
        let object = Self::find(handle)?;
        let mut live = lock(&LIVE);
        let entry = live.get_mut(&object.address()).ok_or(Self::INVALID)?;
        entry.references = entry.references.checked_sub(1).ok_or(Self::INVALID)?;
        if entry.references == 0 {
            entry.held = None;
        }
        Ok(())
    }
}

#[repr(C)]
pub struct Object<T> {
    dispatch: &'static cl_icd_dispatch,
    value: T,
}

type Erased = dyn Any + Send + Sync;

struct Entry {
    object: Weak<Erased>,
    /// The program's references, for which `held` keeps the object.
    references: cl_uint,
    held: Option<Arc<Erased>>,
}

static LIVE: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());

impl<T> Object<T> {
    pub fn address(&self) -> usize {
        self.raw() as usize
    }

    pub fn raw(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    pub fn references(&self) -> cl_uint {
        lock(&LIVE).get(&self.address()).map_or(0, |entry| entry.references)
    }

    /// Gives the program a reference.
    pub fn hand_out(&self) -> *mut c_void {
        if let Some(entry) = lock(&LIVE).get_mut(&self.address()) {
            entry.references += 1;
            entry.held = entry.object.upgrade();
        }
        self.raw()
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        lock(&LIVE).remove(&self.address());
    }
}
