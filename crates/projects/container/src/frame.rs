//! The file's header and its table of sections: `struct axlf` in the vendor's `xclbin.h`.

use crate::{Error, MAGIC, Target};

pub const METADATA: u32 = 2;
pub const MEMORY_TOPOLOGY: u32 = 6;
pub const CONNECTIVITY: u32 = 7;
pub const IP_LAYOUT: u32 = 8;
pub const USER_METADATA: u32 = 16;

const SIGNATURE: usize = 8;
const KEY_BLOCK_END: usize = 296;
const LENGTH: usize = 304;
const VERSION: usize = 330;
const MODE: usize = 332;
const PLATFORM: usize = 352;
const PLATFORM_BYTES: usize = 64;
const UUID: usize = 416;
const SECTION_COUNT: usize = 448;
const SECTION_TABLE: usize = 456;

const ENTRY_BYTES: usize = 40;
const ENTRY_OFFSET: usize = 24;
const ENTRY_SIZE: usize = 32;

pub struct Frame<'a> {
    pub platform: String,
    pub uuid: [u8; 16],
    pub target: Target,
    pub sections: Vec<Section<'a>>,
}

pub struct Section<'a> {
    pub kind: u32,
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The length field is not consulted: in files from 2017 it is one byte short.
    pub fn read(file: &'a [u8]) -> Result<Self, Error> {
        if !file.starts_with(&MAGIC) {
            return Err(Error(match file {
                [b'x', b'c', b'l', b'b', b'i', b'n', b'0' | b'1', ..] => {
                    "the container has the format of before 2017; rebuild it from its sources".into()
                }
                _ => "this is not a kernel container: it does not start with \"xclbin2\"".into(),
            }));
        }
        let (header, rest) =
            file.split_at_checked(SECTION_TABLE).ok_or_else(|| Error::damaged("it ends within its header"))?;
        let count = u32::from_le_bytes(field(header, SECTION_COUNT)) as usize;
        if count > rest.len() / ENTRY_BYTES {
            return Err(Error::damaged(format!("it is too short for its {count} sections")));
        }
        let section = |(index, entry): (usize, &[u8])| {
            let [offset, size] = [ENTRY_OFFSET, ENTRY_SIZE].map(|at| u64::from_le_bytes(field(entry, at)) as usize);
            let bytes = file.get(offset..).and_then(|tail| tail.get(..size));
            let bytes = bytes.ok_or_else(|| Error::damaged(format!("section {index} passes the end of the file")))?;
            Ok(Section { kind: u32::from_le_bytes(field(entry, 0)), bytes })
        };
        Ok(Self {
            platform: text(&header[PLATFORM..][..PLATFORM_BYTES]),
            uuid: field(header, UUID),
            target: match u16::from_le_bytes(field(header, MODE)) {
                4 | 6 => Target::HardwareEmulation,
                5 => Target::SoftwareEmulation,
                _ => Target::Hardware,
            },
            sections: rest.chunks_exact(ENTRY_BYTES).take(count).enumerate().map(section).collect::<Result<_, _>>()?,
        })
    }

    pub fn section(&self, kind: u32) -> Option<&'a [u8]> {
        self.sections.iter().find(|section| section.kind == kind).map(|section| section.bytes)
    }

    pub fn write(&self) -> Vec<u8> {
        let mode: u16 = match self.target {
            Target::Hardware => 1,
            Target::HardwareEmulation => 4,
            Target::SoftwareEmulation => 5,
        };
        let mut file = vec![0; SECTION_TABLE + ENTRY_BYTES * self.sections.len()];
        put(&mut file, 0, &MAGIC);
        // All ones means unsigned.
        file[SIGNATURE..KEY_BLOCK_END].fill(0xff);
        put(&mut file, VERSION, &[2, 1]);
        put(&mut file, MODE, &mode.to_le_bytes());
        put_text(&mut file[PLATFORM..][..PLATFORM_BYTES], &self.platform);
        put(&mut file, UUID, &self.uuid);
        put(&mut file, SECTION_COUNT, &(self.sections.len() as u32).to_le_bytes());
        for (index, section) in self.sections.iter().enumerate() {
            let (entry, offset) = (SECTION_TABLE + ENTRY_BYTES * index, file.len().next_multiple_of(8));
            put(&mut file, entry, &section.kind.to_le_bytes());
            put(&mut file, entry + ENTRY_OFFSET, &(offset as u64).to_le_bytes());
            put(&mut file, entry + ENTRY_SIZE, &(section.bytes.len() as u64).to_le_bytes());
            file.resize(offset, 0);
            file.extend(section.bytes);
        }
        let length = file.len() as u64;
        put(&mut file, LENGTH, &length.to_le_bytes());
        file
    }
}

/// Part of a record whose length has been checked.
pub fn field<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| record[at + index])
}

pub fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

pub fn put(record: &mut [u8], at: usize, bytes: &[u8]) {
    record[at..][..bytes.len()].copy_from_slice(bytes);
}

/// Writes as much of `text` as leaves room for a terminator.
pub fn put_text(field: &mut [u8], text: &str) {
    put(field, 0, &text.as_bytes()[..text.floor_char_boundary(field.len() - 1)]);
}
