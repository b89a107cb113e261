//! Lays one kernel's object file out as plain bytes, so that loading a module needs no linker.

use std::collections::HashMap;

use object::{Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SectionKind};

/// No vector constant needs more.
pub const CODE_ALIGNMENT: usize = 256;

/// The object holds one function, which comes first, and the constants that it reads.
pub(crate) fn link(object: &[u8]) -> Result<Vec<u8>, String> {
    let describe = |error: object::Error| error.to_string();
    let file = object::File::parse(object).map_err(describe)?;
    let mut sections: Vec<_> = file
        .sections()
        .filter(|section| matches!(section.kind(), SectionKind::Text | SectionKind::ReadOnlyData))
        .collect();
    sections.sort_by_key(|section| section.kind() != SectionKind::Text);

    let (mut image, mut starts) = (Vec::new(), HashMap::new());
    for section in &sections {
        image.resize(image.len().next_multiple_of((section.align() as usize).clamp(1, CODE_ALIGNMENT)), 0);
        starts.insert(section.index(), image.len() as i64);
        image.extend_from_slice(section.data().map_err(describe)?);
    }
    for section in &sections {
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationKind::Relative | RelocationKind::PltRelative, 32) =
                (relocation.target(), relocation.kind(), relocation.size())
            else {
                return Err(format!("its code needs the relocation {:?}", relocation.flags()));
            };
            let symbol = file.symbol_by_index(symbol).map_err(describe)?;
            let start = symbol.section_index().and_then(|index| starts.get(&index));
            let start = start.ok_or_else(|| format!("its code refers to {}", symbol.name().unwrap_or("a symbol")))?;
            let place = starts[&section.index()] + offset as i64;
            let distance = (start + symbol.address() as i64 + relocation.addend() - place) as i32;
            image[place as usize..][..4].copy_from_slice(&distance.to_le_bytes());
        }
    }
    Ok(image)
}
