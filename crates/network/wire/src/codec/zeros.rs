//! Drops zero bytes. Each block of 64 bytes starts with a mask of its 8-byte words that are not zero. Each such word
//! is a mask of its bytes that are not zero, then those bytes. A last, shorter block is sent as it is.

pub fn compress(data: &[u8], to: &mut [u8]) -> usize {
    let (blocks, rest) = data.as_chunks::<64>();
    let mut end = 0;
    for block in blocks {
        let words = block.as_chunks::<8>().0;
        let word_mask = (0..8).fold(0, |mask, at| mask | u8::from(words[at] != [0; 8]) << at);
        let out = &mut to[end..end + 128];
        out[0] = word_mask;
        let mut used = 1;
        for word in set_bits(word_mask).map(|at| words[at]) {
            let (mask_at, mut byte_mask) = (used, 0);
            used += 1;
            // Every byte is stored and only some are kept, because a branch on data would be mispredicted.
            for (at, byte) in word.into_iter().enumerate() {
                out[used % 128] = byte;
                used += usize::from(byte != 0);
                byte_mask |= u8::from(byte != 0) << at;
            }
            out[mask_at % 128] = byte_mask;
        }
        end += used;
    }
    to[end..][..rest.len()].copy_from_slice(rest);
    end + rest.len()
}

pub fn decompress(mut body: &[u8], to: &mut [u8]) -> Option<usize> {
    let (blocks, rest) = to.as_chunks_mut::<64>();
    for block in blocks {
        *block = [0; 64];
        for word in set_bits(*body.split_off_first()?) {
            let mask = *body.split_off_first()?;
            block[word * 8..][..8].copy_from_slice(&spread(mask, body).to_le_bytes());
            body = body.get(mask.count_ones() as usize..)?;
        }
    }
    (body.len() == rest.len()).then(|| rest.copy_from_slice(body))?;
    Some(to.len())
}

/// Puts the first of `bytes` at the places that `mask` names, without a branch on it.
fn spread(mask: u8, bytes: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    let mut packed = u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded));
    (0..8).fold(0, |word, at| {
        let is_kept = u64::from(mask >> at & 1);
        let byte = (packed & 0xff) * is_kept;
        packed >>= 8 * is_kept;
        word | byte << (8 * at)
    })
}

fn set_bits(mut mask: u8) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lowest)
    })
}
