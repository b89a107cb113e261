//! A client's objects of one kind, by the names that it gave them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kernway_calls::cl_int;
use kernway_wire::opencl::Id;

use super::native::{Result, lock};

pub struct Table<T> {
    entries: Mutex<HashMap<Id, Result<Arc<T>>>>,
    missing: cl_int,
}

impl<T> Table<T> {
    /// `missing` is the error for an unknown name.
    pub fn new(missing: cl_int) -> Table<T> {
        Table { entries: Mutex::default(), missing }
    }

    pub fn add(&self, id: Id, entry: T) {
        self.add_outcome(id, Ok(entry));
    }

    /// An object that could not be made leaves its error, for the commands that use it.
    pub fn add_outcome(&self, id: Id, made: Result<T>) {
        let _replaced = lock(&self.entries).insert(id, made.map(Arc::new));
    }

    pub fn get(&self, id: Id) -> Result<Arc<T>> {
        lock(&self.entries).get(&id).cloned().unwrap_or(Err(self.missing))
    }

    pub fn remove(&self, id: Id) {
        // The driver releases the object after the table is unlocked.
        let _removed = lock(&self.entries).remove(&id);
    }
}
