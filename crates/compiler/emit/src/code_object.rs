//! Links one kernel's object file into an AMD code object, so that compiling needs no linker.
//!
//! A code object is an ELF shared object. This one has the sections, segments and symbols that `ld.lld -shared` would
//! give it, less `.gnu.hash` and `.comment`. An address in it is an offset in the file.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};
use object::{U16, U32, U64, bytes_of, bytes_of_slice};

const PAGE: usize = 4096;
const R_AMDGPU_REL64: u32 = 5;
const SEGMENTS: usize = 5;

/// In the order of the file, after the null section.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    /// The kernel's metadata, such as its parameters.
    Note = 1,
    DynamicSymbols,
    Hash,
    DynamicNames,
    /// The kernel's descriptor, from which the hardware starts it.
    Data,
    Text,
    Dynamic,
    Symbols,
    Names,
    HeaderNames,
}

/// What a section's header says, but for its place.
struct Kind {
    name: &'static str,
    kind: u32,
    flags: u32,
    alignment: usize,
    link: Option<Section>,
    entry_bytes: usize,
}

impl Section {
    const ALL: [Section; 10] = {
        use Section::*;
        [Note, DynamicSymbols, Hash, DynamicNames, Data, Text, Dynamic, Symbols, Names, HeaderNames]
    };

    fn kind(self) -> Kind {
        use Section::*;
        use elf::{SHF_ALLOC as LOADED, SHF_EXECINSTR, SHF_WRITE};
        let (name, kind, flags, alignment, link, entry_bytes) = match self {
            Note => (".note", elf::SHT_NOTE, LOADED, 4, None, 0),
            DynamicSymbols => (".dynsym", elf::SHT_DYNSYM, LOADED, 8, Some(DynamicNames), size_of::<Sym64<LE>>()),
            Hash => (".hash", elf::SHT_HASH, LOADED, 4, Some(DynamicSymbols), 4),
            DynamicNames => (".dynstr", elf::SHT_STRTAB, LOADED, 1, None, 0),
            Data => (".rodata", elf::SHT_PROGBITS, LOADED, 64, None, 0),
            // Each of these two starts a segment, and so a page.
            Text => (".text", elf::SHT_PROGBITS, LOADED | SHF_EXECINSTR, PAGE, None, 0),
            Dynamic => (".dynamic", elf::SHT_DYNAMIC, LOADED | SHF_WRITE, PAGE, Some(DynamicNames), 16),
            Symbols => (".symtab", elf::SHT_SYMTAB, 0, 8, Some(Names), size_of::<Sym64<LE>>()),
            Names => (".strtab", elf::SHT_STRTAB, 0, 1, None, 0),
            HeaderNames => (".shstrtab", elf::SHT_STRTAB, 0, 1, None, 0),
        };
        Kind { name, kind, flags, alignment, link, entry_bytes }
    }
}

/// Where each section starts, and its size.
#[derive(Default)]
struct Places([[usize; 2]; Section::ALL.len() + 1]);

impl Places {
    fn start(&self, section: Section) -> usize {
        self.0[section as usize][0]
    }

    fn end(&self, section: Section) -> usize {
        self.0[section as usize].iter().sum()
    }
}

/// The object holds one kernel, which refers to nothing outside it.
pub(crate) fn link(object: &[u8]) -> Result<Vec<u8>, String> {
    let file = ElfFile64::<LE>::parse(object).map_err(|error| error.to_string())?;
    // No section's size depends on the places, so a first pass finds them.
    let (mut places, mut image) = (Places::default(), Vec::new());
    for _ in 0..2 {
        image = vec![0; size_of::<FileHeader64<LE>>() + SEGMENTS * size_of::<ProgramHeader64<LE>>()];
        for section in Section::ALL {
            let bytes = contents(&file, section, &places)?;
            image.resize(image.len().next_multiple_of(section.kind().alignment), 0);
            places.0[section as usize] = [image.len(), bytes.len()];
            image.extend(bytes);
        }
    }
    image.resize(image.len().next_multiple_of(8), 0);
    let header = FileHeader64 {
        e_type: U16::new(LE, elf::ET_DYN),
        e_phoff: wide(size_of::<FileHeader64<LE>>()),
        e_phentsize: U16::new(LE, size_of::<ProgramHeader64<LE>>() as u16),
        e_phnum: U16::new(LE, SEGMENTS as u16),
        e_shoff: wide(image.len()),
        e_shnum: U16::new(LE, places.0.len() as u16),
        e_shstrndx: U16::new(LE, Section::HeaderNames as u16),
        // The rest names the processor, and the version of the code object.
        ..*file.elf_header()
    };
    let headers = [bytes_of(&header), bytes_of_slice(&segments(&places))].concat();
    image[..headers.len()].copy_from_slice(&headers);
    image.extend(section_headers(&places));
    Ok(image)
}

fn contents(file: &ElfFile64<LE>, section: Section, places: &Places) -> Result<Vec<u8>, String> {
    let symbols: Vec<_> = file.symbols().filter(|symbol| symbol.is_global()).collect();
    let names = symbols.iter().map(|symbol| symbol.name().map_err(|error| error.to_string()));
    let (names, name_starts) = strings(names.collect::<Result<Vec<_>, _>>()?);
    Ok(match section {
        Section::Note | Section::Data | Section::Text => relocated(file, section, places)?,
        Section::DynamicSymbols | Section::Symbols => {
            let mut table = vec![Sym64::<LE>::default()];
            for (symbol, name) in symbols.iter().zip(name_starts) {
                let (section, address) = locate(file, symbol, places)?;
                let (st_name, st_shndx) = (U32::new(LE, name), U16::new(LE, section as u16));
                table.push(Sym64 { st_name, st_shndx, st_value: wide(address), ..*symbol.elf_symbol() });
            }
            bytes_of_slice(&table).to_vec()
        }
        // One bucket, whose chain runs from the last symbol to the first.
        Section::Hash => {
            let count = symbols.len() as u32;
            [1, count + 1, count, 0].into_iter().chain(0..count).flat_map(u32::to_le_bytes).collect()
        }
        Section::DynamicNames | Section::Names => names,
        Section::Dynamic => {
            let entries = [
                (elf::DT_SYMTAB, places.start(Section::DynamicSymbols)),
                (elf::DT_SYMENT, size_of::<Sym64<LE>>()),
                (elf::DT_STRTAB, places.start(Section::DynamicNames)),
                (elf::DT_STRSZ, names.len()),
                (elf::DT_HASH, places.start(Section::Hash)),
                (elf::DT_NULL, 0),
            ];
            entries.into_iter().flat_map(|(tag, value)| [tag.into(), value as u64]).flat_map(u64::to_le_bytes).collect()
        }
        Section::HeaderNames => section_names().0,
    })
}

/// The only relocation is that from the descriptor to the code.
fn relocated(file: &ElfFile64<LE>, section: Section, places: &Places) -> Result<Vec<u8>, String> {
    let name = section.kind().name;
    let original = file.section_by_name(name).ok_or_else(|| format!("its object lacks {name}"))?;
    let mut bytes = original.data().map_err(|error| error.to_string())?.to_vec();
    for (offset, relocation) in original.relocations() {
        let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type: R_AMDGPU_REL64 }) =
            (relocation.target(), relocation.flags())
        else {
            return Err(format!("its code needs the relocation {:?}", relocation.flags()));
        };
        let (_, target) = locate(file, &file.symbol_by_index(symbol).map_err(|error| error.to_string())?, places)?;
        let distance = target as i64 + relocation.addend() - (places.start(section) as i64 + offset as i64);
        let word = bytes.get_mut(offset as usize..).and_then(<[u8]>::first_chunk_mut);
        *word.ok_or("a relocation lies past its section")? = distance.to_le_bytes();
    }
    Ok(bytes)
}

fn locate(file: &ElfFile64<LE>, symbol: &ElfSymbol64<LE>, places: &Places) -> Result<(Section, usize), String> {
    let name = symbol.section_index().and_then(|index| file.section_by_index(index).ok()?.name().ok());
    let section = [Section::Data, Section::Text].into_iter().find(|section| name == Some(section.kind().name));
    let section = section.ok_or_else(|| format!("its code refers to {}", symbol.name().unwrap_or("a symbol")))?;
    Ok((section, places.start(section) + symbol.address() as usize))
}

fn segments(places: &Places) -> [ProgramHeader64<LE>; SEGMENTS] {
    let only = |section| places.start(section)..places.end(section);
    let segments = [
        (elf::PT_LOAD, elf::PF_R, 0..places.end(Section::Data), PAGE),
        (elf::PT_LOAD, elf::PF_R | elf::PF_X, only(Section::Text), PAGE),
        (elf::PT_LOAD, elf::PF_R | elf::PF_W, only(Section::Dynamic), PAGE),
        (elf::PT_DYNAMIC, elf::PF_R | elf::PF_W, only(Section::Dynamic), 8),
        (elf::PT_NOTE, elf::PF_R, only(Section::Note), 4),
    ];
    segments.map(|(kind, flags, range, alignment)| ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: wide(range.start),
        p_vaddr: wide(range.start),
        p_paddr: wide(range.start),
        p_filesz: wide(range.len()),
        p_memsz: wide(range.len()),
        p_align: wide(alignment),
    })
}

fn section_headers(places: &Places) -> Vec<u8> {
    let mut bytes = vec![0; size_of::<SectionHeader64<LE>>()];
    for (section, name) in Section::ALL.into_iter().zip(section_names().1) {
        let (Kind { kind, flags, alignment, link, entry_bytes, .. }, [start, size]) =
            (section.kind(), places.0[section as usize]);
        bytes.extend(bytes_of(&SectionHeader64 {
            sh_name: U32::new(LE, name),
            sh_type: U32::new(LE, kind),
            sh_flags: U64::new(LE, flags.into()),
            sh_addr: wide(if flags == 0 { 0 } else { start }),
            sh_offset: wide(start),
            sh_size: wide(size),
            sh_link: U32::new(LE, link.map_or(0, |link| link as u32)),
            // In a table of symbols, the first that is global.
            sh_info: U32::new(LE, matches!(section, Section::DynamicSymbols | Section::Symbols).into()),
            sh_addralign: wide(alignment),
            sh_entsize: wide(entry_bytes),
        }));
    }
    bytes
}

fn section_names() -> (Vec<u8>, Vec<u32>) {
    strings(Section::ALL.map(|section| section.kind().name))
}

/// A table of strings, and where each starts.
fn strings<'a>(names: impl IntoIterator<Item = &'a str>) -> (Vec<u8>, Vec<u32>) {
    let (mut table, mut starts) = (vec![0], Vec::new());
    for name in names {
        starts.push(table.len() as u32);
        table.extend(name.bytes().chain([0]));
    }
    (table, starts)
}

fn wide(value: usize) -> U64<LE> {
    U64::new(LE, value as u64)
}
