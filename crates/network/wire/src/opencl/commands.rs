//! Memory objects, and the commands that use them.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::objects::Argument;
use super::{Id, Pull};

/// Up to this many bytes travel inside a command or its completion; more travel as a stream.
pub const INLINE_BYTES: usize = 128 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum MemoryShape {
    Buffer { size: usize },
    SubBuffer { parent: Id, offset: usize, size: usize },
    Image { shape: ImageShape, buffer: Option<Id> },
}

/// An image's format and dimensions, in OpenCL's numbers. Dimensions that its type lacks are 0.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ImageShape {
    pub image_type: u32,
    pub channel_order: u32,
    pub channel_type: u32,
    pub pixel_bytes: usize,
    pub width: usize,
    pub height: usize,
    pub depth: usize,
    pub array_size: usize,
    /// How the pixels lie in the host's memory, or in the buffer under the image. They are never 0.
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

impl ImageShape {
    /// The region that covers the image, as transfers take it.
    pub fn region(&self) -> [usize; 3] {
        match (self.height, self.array_size) {
            (0, layers) => [self.width, layers.max(1), 1],
            (height, layers) => [self.width, height, self.depth.max(layers).max(1)],
        }
    }

    /// How far apart the region's rows and slices lie. The layers of a one-dimensional array count as rows.
    pub fn pitches(&self) -> [usize; 2] {
        match (self.height, self.array_size) {
            (0, 1..) => [self.slice_pitch, self.slice_pitch.saturating_mul(self.array_size)],
            _ => [self.row_pitch, self.slice_pitch],
        }
    }
}

/// A part of a memory object. Its bytes travel packed, row after row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub memory: Id,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Part {
    Bytes {
        offset: usize,
        size: usize,
    },
    /// Rows of a buffer. `region` is bytes, rows and slices; no pitch is 0.
    Rectangle {
        origin: [usize; 3],
        region: [usize; 3],
        pitches: [usize; 2],
    },
    Pixels {
        origin: [usize; 3],
        region: [usize; 3],
        pixel_bytes: usize,
    },
}

impl Part {
    /// The bytes in a row, the rows in a slice, and the slices.
    pub fn extent(&self) -> [usize; 3] {
        match *self {
            Part::Bytes { size, .. } => [size, 1, 1],
            Part::Rectangle { region, .. } => region,
            Part::Pixels { region, pixel_bytes, .. } => [region[0].saturating_mul(pixel_bytes), region[1], region[2]],
        }
    }

    pub fn packed_bytes(&self) -> usize {
        self.extent().into_iter().fold(1, usize::saturating_mul)
    }
}

/// Every command is answered by one [`Completion`], and needs nothing more from the client than its stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    pub id: Id,
    pub queue: Id,
    /// Earlier commands in the same context, apart from what an in-order queue implies.
    pub after: Vec<Id>,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Marker,
    Launch {
        kernel: Id,
        arguments: Vec<Argument>,
        grid: Grid,
    },
    Copy {
        from: Span,
        to: Span,
    },
    /// For an image, the pattern is the colour.
    Fill {
        span: Span,
        pattern: ByteBuf,
    },
    Migrate {
        memories: Vec<Id>,
    },
    Write {
        span: Span,
        bytes: ByteBuf,
    },
    /// The bytes come back in the completion.
    Read(Span),
    /// The bytes follow as the stream of the command's id. Nothing may wait for it until they are all sent.
    Upload(Span),
    /// The bytes come back as the stream of the command's id. Nothing may wait for it on the node.
    Download(Span),
    /// The bytes are pulled over the link `peer`. Nothing may wait for it on the node.
    Fetch {
        span: Span,
        peer: Id,
        pull: Pull,
    },
}

/// Work sizes; those past `dimensions` are ignored.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Grid {
    pub dimensions: u32,
    pub offset: Option<[usize; 3]>,
    pub global: [usize; 3],
    pub local: Option<[usize; 3]>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Completion {
    pub id: Id,
    /// 0, or an error code.
    pub status: i32,
    /// When the command was queued, started and ended, on the device's clock, if its queue profiles.
    pub times: Option<[u64; 3]>,
    pub bytes: ByteBuf,
}

/// The status of a fetch whose link to the other node broke.
pub const PEER_LOST: i32 = -9000;
