//! Buffers, sub-buffers and images. Each is created at a site only when a command there first uses it.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use kernway_calls::*;
use kernway_wire::opencl::commands::{ImageShape, MemoryShape, Part, Span};
use kernway_wire::opencl::{Id, Request};

use super::coherence::Coherence;
use super::context::{Context, Destructors};
use super::handle::{Handle, Object};
use super::host::{HostSpan, reach};
use super::mapping::Mapping;
use super::node::new_ids;
use super::unread::Unread;
use super::{Result, lock};

pub struct Memory {
    handle: Handle,
    pub context: Arc<Context>,
    /// With what a sub-buffer or an image inherits.
    pub flags: cl_mem_flags,
    pub size: usize,
    /// The buffer under a sub-buffer or an image, and where in it this object starts.
    pub parent: Option<Arc<Memory>>,
    pub offset: usize,
    pub image: Option<ImageShape>,
    /// As the program gave it.
    pub property_list: OnceLock<Vec<cl_mem_properties>>,
    /// The object's name at the context's first site; the others follow.
    first_id: Id,
    created_at: Mutex<Vec<usize>>,
    /// These four are used only in an object that has no parent.
    pub(super) coherence: Mutex<Coherence>,
    host: OnceLock<HostSpan>,
    is_weighed: AtomicBool,
    pub(super) unread: Unread,
    pub(super) mappings: Mutex<Vec<Mapping>>,
    pub destructors: Destructors,
}

/// A part of a memory object, within its bounds.
#[derive(Clone)]
pub struct View {
    pub memory: Arc<Memory>,
    pub part: Part,
}

impl Object for Memory {
    const INVALID: cl_int = CL_INVALID_MEM_OBJECT;

    fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Memory {
    /// `host` is the program's memory for `CL_MEM_USE_HOST_PTR` or `CL_MEM_COPY_HOST_PTR`.
    pub fn buffer(
        context: Arc<Context>,
        flags: cl_mem_flags,
        size: usize,
        host: Option<HostSpan>,
    ) -> Result<Arc<Memory>> {
        Memory::new(context, flags, size, None).starting_with(host)
    }

    /// `host` has the shape's region and pitches.
    pub fn image(
        context: Arc<Context>,
        flags: cl_mem_flags,
        shape: ImageShape,
        host: Option<HostSpan>,
    ) -> Result<Arc<Memory>> {
        Memory::new(context, flags, image_size(&shape), Some(shape)).starting_with(host)
    }

    pub fn sub_buffer(parent: Arc<Memory>, flags: cl_mem_flags, offset: usize, size: usize) -> Arc<Memory> {
        Memory::new(parent.context.clone(), flags, size, None).inside(parent, offset)
    }

    pub fn image_over(buffer: Arc<Memory>, flags: cl_mem_flags, shape: ImageShape) -> Arc<Memory> {
        let size = image_size(&shape).min(buffer.size);
        Memory::new(buffer.context.clone(), flags, size, Some(shape)).inside(buffer, 0)
    }

    fn new(context: Arc<Context>, flags: cl_mem_flags, size: usize, image: Option<ImageShape>) -> Memory {
        Memory {
            handle: Handle::default(),
            first_id: new_ids(context.sites.len()),
            context,
            flags,
            size,
            parent: None,
            offset: 0,
            image,
            property_list: OnceLock::new(),
            created_at: Mutex::default(),
            coherence: Mutex::new(Coherence::undefined(size)),
            host: OnceLock::new(),
            is_weighed: AtomicBool::new(false),
            unread: Unread::default(),
            mappings: Mutex::default(),
            destructors: Destructors::default(),
        }
    }

    fn inside(mut self, parent: Arc<Memory>, offset: usize) -> Arc<Memory> {
        (self.parent, self.offset) = (Some(parent), offset);
        Arc::new(self)
    }

    fn starting_with(mut self, host: Option<HostSpan>) -> Result<Arc<Memory>> {
        const PIECE: usize = 64 << 10;
        let Some(host) = host else { return Ok(Arc::new(self)) };
        self.coherence = Mutex::new(Coherence::on_host(self.size));
        if self.flags & CL_MEM_USE_HOST_PTR != 0 {
            self.host = OnceLock::from(host);
        } else if let Some(bytes) = host.as_slice() {
            self.host()?.scatter(0, bytes);
        } else {
            for start in (0..host.packed_bytes()).step_by(PIECE) {
                self.host()?.scatter(start, &host.gather(start..start + PIECE));
            }
        }
        Ok(Arc::new(self))
    }

    /// The object's name at one of its context's sites.
    pub fn id_at(&self, site: usize) -> Id {
        self.first_id + site as Id
    }

    pub fn map_count(&self) -> usize {
        lock(&self.mappings).len()
    }

    pub fn whole(self: &Arc<Self>) -> View {
        View { memory: self.clone(), part: self.whole_part() }
    }

    fn whole_part(&self) -> Part {
        match self.image {
            Some(shape) => Part::Pixels { origin: [0; 3], region: shape.region(), pixel_bytes: shape.pixel_bytes },
            None => Part::Bytes { offset: 0, size: self.size },
        }
    }

    /// The object that owns the bytes, and where this one's lie in it.
    pub(super) fn root(self: &Arc<Self>) -> (&Arc<Memory>, Range<usize>) {
        let (mut root, mut start) = (self, 0);
        while let Some(parent) = &root.parent {
            (root, start) = (parent, start + root.offset);
        }
        (root, start..start + self.size)
    }

    /// A root's bytes on the host: the program's, or a block that holds the first contents and all mappings.
    fn host(&self) -> Result<&HostSpan> {
        if let Some(host) = self.host.get() {
            return Ok(host);
        }
        let pitches = self.image.map_or([self.size; 2], |shape| shape.pitches());
        let block = HostSpan::allocate(self.whole_part().extent(), pitches).ok_or(CL_OUT_OF_HOST_MEMORY)?;
        Ok(self.host.get_or_init(|| block))
    }

    /// The size of a root's own block on the host, for the first command that keeps it alive.
    pub(super) fn newly_kept_bytes(&self) -> usize {
        let has_block = self.flags & CL_MEM_USE_HOST_PTR == 0 && self.host.get().is_some();
        if has_block && !self.is_weighed.swap(true, Relaxed) { self.size } else { 0 }
    }

    /// Tells the site of the object, if it has not heard of it.
    pub(super) fn create_at(&self, site: usize) {
        let mut created_at = lock(&self.created_at);
        if created_at.contains(&site) {
            return;
        }
        created_at.push(site);
        let parent = self.parent.as_ref().inspect(|parent| parent.create_at(site)).map(|parent| parent.id_at(site));
        let shape = match (self.image, parent) {
            (Some(shape), buffer) => MemoryShape::Image { shape, buffer },
            (None, Some(parent)) => MemoryShape::SubBuffer { parent, offset: self.offset, size: self.size },
            (None, None) => MemoryShape::Buffer { size: self.size },
        };
        let flags = self.flags & (CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
        let home = &self.context.sites[site];
        home.node.post(&Request::CreateMemory { id: self.id_at(site), context: home.id, flags, shape });
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for &site in lock(&self.created_at).iter() {
            self.context.sites[site].node.post(&Request::ReleaseMemory(self.id_at(site)));
        }
    }
}

fn image_size(shape: &ImageShape) -> usize {
    let ([_, rows, slices], [row_pitch, slice_pitch]) = (shape.region(), shape.pitches());
    if slices > 1 { slices * slice_pitch } else { rows * row_pitch }
}

impl View {
    /// The smallest range of the root that can be moved and holds the view, and whether the view is all of it.
    pub(super) fn bounds(&self) -> (&Arc<Memory>, Range<usize>, bool) {
        let (root, object) = self.memory.root();
        let (start, size) = match self.part {
            Part::Bytes { offset, size } => (offset, size),
            Part::Rectangle { origin, region, pitches } => (linear(origin, pitches), reach(region, pitches)),
            Part::Pixels { .. } => {
                let is_whole = self.memory.parent.is_none() && self.part.extent() == root.whole_part().extent();
                return (root, object, is_whole);
            }
        };
        (root, object.start + start..object.start + start + size, size == self.part.packed_bytes())
    }

    /// Where the view lies in its root's bytes on the host.
    pub fn on_host(&self) -> Result<HostSpan> {
        let (root, object) = self.memory.root();
        let pixel_pitches = self.memory.image.map_or([0; 2], |shape| shape.pitches());
        let (start, pitches) = match self.part {
            Part::Bytes { offset, size } => (offset, [size; 2]),
            Part::Rectangle { origin, pitches, .. } => (linear(origin, pitches), pitches),
            Part::Pixels { origin: [x, y, z], pixel_bytes, .. } => {
                (linear([x * pixel_bytes, y, z], pixel_pitches), pixel_pitches)
            }
        };
        Ok(root.host()?.within(object.start + start, self.part.extent(), pitches))
    }

    /// The view as the site is told of it, which then has the object.
    pub(super) fn span_at(&self, site: usize) -> Span {
        // Plain ranges go by the root, since some drivers lose writes through sub-buffers that overlap. But
        // OpenCL does not define the use of a buffer while another device works on a sub-buffer of it.
        let has_one_device = self.memory.context.sites[site].devices.len() == 1;
        let (memory, part) = match (self.part, self.memory.root()) {
            (Part::Bytes { offset, size }, (root, object)) if has_one_device => {
                (root, Part::Bytes { offset: object.start + offset, size })
            }
            _ => (&self.memory, self.part),
        };
        memory.create_at(site);
        Span { memory: memory.id_at(site), part }
    }
}

fn linear([x, y, z]: [usize; 3], [row_pitch, slice_pitch]: [usize; 2]) -> usize {
    x + y * row_pitch + z * slice_pitch
}
