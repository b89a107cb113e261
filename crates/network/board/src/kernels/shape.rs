//! The work-items of a launch.

use kernway_calls::*;
use kernway_container::Kernel;

use crate::{Result, complain, require};

/// The vendor's limit on a work-group whose size the kernel does not state.
pub const MAX_GROUP: usize = 4096;

/// Past `dimensions`, sizes are 1 and offsets 0.
#[derive(Clone, Copy)]
pub struct Shape {
    pub dimensions: usize,
    pub offset: [usize; 3],
    pub global: [usize; 3],
    pub local: Option<[usize; 3]>,
}

impl Shape {
    pub const TASK: Self = Self { dimensions: 1, offset: [0; 3], global: [1; 3], local: Some([1; 3]) };

    /// Unlike the specification, the vendor takes a required work-group size when the program gives none, and runs one
    /// group's worth of each dimension that the launch leaves out.
    pub fn fitted_to(mut self, kernel: &Kernel) -> Result<Self> {
        let items = self.global.iter().try_fold(1_usize, |items, &size| items.checked_mul(size));
        require(items.is_some_and(|items| items > 0), CL_INVALID_GLOBAL_WORK_SIZE)?;
        self.local = self.local.or(kernel.work_group_size);
        if let (Some(required), Some(local)) = (kernel.work_group_size, &mut self.local) {
            for axis in (self.dimensions..3).filter(|&axis| required[axis] > 1) {
                (self.global[axis], local[axis], self.dimensions) = (required[axis], required[axis], axis + 1);
            }
        }
        let Some(local) = self.local else { return Ok(self) };
        let problem = match kernel.work_group_size {
            Some(required) if required != local => format!("it requires {required:?}"),
            _ if (0..3).any(|axis| !self.global[axis].is_multiple_of(local[axis])) => {
                format!("that does not divide the global size {:?}", self.global)
            }
            None if local.iter().product::<usize>() > MAX_GROUP => format!("the limit is {MAX_GROUP} work-items"),
            _ => return Ok(self),
        };
        let message = format!("kernel {} cannot run in work-groups of {local:?}: {problem}", kernel.name);
        Err(complain(CL_INVALID_WORK_GROUP_SIZE, message))
    }

    /// The work-group size, chosen as large as may be if the program left it open.
    pub fn group(&self) -> [usize; 3] {
        let mut room = MAX_GROUP;
        self.local.unwrap_or_else(|| {
            self.global.map(|global| {
                let size = (1..=room.min(global)).rfind(|&size| global.is_multiple_of(size)).unwrap_or(1);
                room /= size;
                size
            })
        })
    }

    pub fn groups(&self) -> usize {
        self.global.iter().zip(self.group()).map(|(global, local)| global / local).product()
    }
}
