//! IBM's 842 format, which POWER processors accelerate.
//!
//! Data is taken eight bytes at a time, and bits are written highest first. A five-bit code says which pieces of the
//! eight are spelled out, and which are indices into a ring of the most recent output. A checksum ends the stream.

use crc::{Algorithm, Crc, Table};

const CODE_BITS: u32 = 5;
/// Codes below this are `5 * first + second`, where each names the form of four bytes.
const WHOLE_INDEX: u64 = 0x19;
const REPEAT: u64 = 0x1b;
const ZEROS: u64 = 0x1c;
const SHORT_DATA: u64 = 0x1d;
const END: u64 = 0x1e;

/// The forms of four bytes: one index, or else two pairs with these bits set for those that are indices.
const HALF_INDEX: u64 = 4;
const PAIR_IS_INDEX: [u64; 2] = [2, 1];

const REPEAT_BITS: u32 = 6;
const SHORT_DATA_BITS: u32 = 3;

static CHECKSUM: Crc<u32, Table<16>> =
    Crc::<u32, Table<16>>::new(&Algorithm { xorout: 0, check: 0x89a1897f, ..crc::CRC_32_CKSUM });

/// The recent output, seen as pieces of one size.
#[derive(Clone, Copy)]
struct Ring {
    piece_bytes: usize,
    index_bits: u32,
}

const PAIRS: Ring = Ring { piece_bytes: 2, index_bits: 8 };
const HALVES: Ring = Ring { piece_bytes: 4, index_bits: 9 };
const WHOLES: Ring = Ring { piece_bytes: 8, index_bits: 8 };

impl Ring {
    /// Where the piece with this index lies, once `done` bytes are out: the latest place that has that index.
    fn locate(self, index: u64, done: usize) -> Option<usize> {
        let ring_bytes = self.piece_bytes << self.index_bits;
        let place = done - done % ring_bytes + index as usize * self.piece_bytes;
        if place < done { Some(place) } else { place.checked_sub(ring_bytes) }
    }
}

/// Guesses, from a piece's hash, the index at which it was last seen.
struct Finder {
    ring: Ring,
    indices: [u16; 1 << Finder::HASH_BITS],
}

impl Finder {
    const HASH_BITS: u32 = 11;

    fn new(ring: Ring) -> Finder {
        Finder { ring, indices: [0; 1 << Finder::HASH_BITS] }
    }

    fn slot(&self, data: &[u8], at: usize) -> usize {
        let piece = number(&data[at..at + self.ring.piece_bytes]);
        (piece.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - Finder::HASH_BITS)) as usize
    }

    fn find(&self, data: &[u8], at: usize) -> Option<u64> {
        let index = self.indices[self.slot(data, at)].into();
        let (earlier, size) = (self.ring.locate(index, at - at % 8)?, self.ring.piece_bytes);
        (data[earlier..earlier + size] == data[at..at + size]).then_some(index)
    }

    fn remember(&mut self, data: &[u8], word_at: usize) {
        for at in (word_at..word_at + 8).step_by(self.ring.piece_bytes) {
            self.indices[self.slot(data, at)] = (at / self.ring.piece_bytes % (1 << self.ring.index_bits)) as u16;
        }
    }
}

pub fn compress(data: &[u8], to: &mut [u8]) -> usize {
    let mut out = BitWriter { to, written: 0, held: 0, held_bits: 0 };
    let mut finders = [PAIRS, HALVES, WHOLES].map(Finder::new);
    let (words, rest) = data.as_chunks::<8>();
    let mut next = 0;
    while next < words.len() {
        let is_repeat = |word: &&[u8; 8]| next > 0 && **word == words[next - 1];
        let repeats = words[next..].iter().take(1 << REPEAT_BITS).take_while(is_repeat).count();
        if repeats > 0 {
            out.put(REPEAT, CODE_BITS);
            out.put(repeats as u64 - 1, REPEAT_BITS);
        } else if words[next] == [0; 8] {
            out.put(ZEROS, CODE_BITS);
        } else {
            put_word(&mut out, &finders, data, next * 8);
        }
        next += repeats.max(1);
        finders.iter_mut().for_each(|finder| finder.remember(data, (next - 1) * 8));
    }
    if !rest.is_empty() {
        out.put(SHORT_DATA, CODE_BITS);
        out.put(rest.len() as u64, SHORT_DATA_BITS);
        rest.iter().for_each(|&byte| out.put(byte.into(), 8));
    }
    out.put(END, CODE_BITS);
    out.put(CHECKSUM.checksum(data).into(), 32);
    // The hardware reads whole words.
    while out.held_bits > 0 || !out.written.is_multiple_of(8) {
        out.put(0, 8 - out.held_bits);
    }
    out.written
}

fn put_word(out: &mut BitWriter<'_>, [pairs, halves, wholes]: &[Finder; 3], data: &[u8], at: usize) {
    if let Some(index) = wholes.find(data, at) {
        out.put(WHOLE_INDEX, CODE_BITS);
        return out.put(index, WHOLES.index_bits);
    }
    // Each half's form, its bits and their count.
    let halves = [at, at + 4].map(|at| match halves.find(data, at) {
        Some(index) => (HALF_INDEX, index, HALVES.index_bits),
        None => [at, at + 2].into_iter().zip(PAIR_IS_INDEX).fold((0, 0, 0), |(form, bits, count), (at, flag)| {
            match pairs.find(data, at) {
                Some(index) => (form | flag, bits << PAIRS.index_bits | index, count + PAIRS.index_bits),
                None => (form, bits << 16 | number(&data[at..at + 2]), count + 16),
            }
        }),
    });
    out.put(5 * halves[0].0 + halves[1].0, CODE_BITS);
    halves.into_iter().for_each(|(_, bits, count)| out.put(bits, count));
}

/// How many bytes were written, or `None` if the stream is damaged or does not fit.
pub fn decompress(body: &[u8], to: &mut [u8]) -> Option<usize> {
    let mut decoder = Decoder { body, held: 0, held_bits: 0, to, written: 0 };
    loop {
        match decoder.take(CODE_BITS)? {
            code @ ..WHOLE_INDEX => [code / 5, code % 5].into_iter().try_for_each(|form| decoder.half(form))?,
            WHOLE_INDEX => decoder.indexed(WHOLES)?,
            REPEAT => {
                (0..=decoder.take(REPEAT_BITS)?).try_for_each(|_| decoder.copy(decoder.written.checked_sub(8)?, 8))?
            }
            ZEROS => decoder.put(&[0; 8])?,
            SHORT_DATA => match decoder.take(SHORT_DATA_BITS)? {
                0 => return None,
                bytes => decoder.literal(bytes as usize)?,
            },
            END => break,
            _ => return None,
        }
    }
    let checksum = decoder.take(32)?;
    (checksum == CHECKSUM.checksum(&decoder.to[..decoder.written]).into()).then_some(decoder.written)
}

struct Decoder<'a> {
    body: &'a [u8],
    held: u64,
    held_bits: u32,
    to: &'a mut [u8],
    written: usize,
}

impl Decoder<'_> {
    /// At most 56 bits.
    fn take(&mut self, bits: u32) -> Option<u64> {
        while self.held_bits < bits {
            self.held = self.held << 8 | u64::from(*self.body.split_off_first()?);
            self.held_bits += 8;
        }
        self.held_bits -= bits;
        Some(self.held >> self.held_bits & ((1 << bits) - 1))
    }

    fn half(&mut self, form: u64) -> Option<()> {
        if form == HALF_INDEX {
            return self.indexed(HALVES);
        }
        PAIR_IS_INDEX
            .into_iter()
            .try_for_each(|flag| if form & flag != 0 { self.indexed(PAIRS) } else { self.literal(2) })
    }

    fn literal(&mut self, bytes: usize) -> Option<()> {
        let value = self.take(8 * bytes as u32)?;
        self.put(&value.to_be_bytes()[8 - bytes..])
    }

    fn indexed(&mut self, ring: Ring) -> Option<()> {
        let index = self.take(ring.index_bits)?;
        self.copy(ring.locate(index, self.written - self.written % 8)?, ring.piece_bytes)
    }

    fn copy(&mut self, from: usize, bytes: usize) -> Option<()> {
        (self.written + bytes <= self.to.len()).then(|| self.to.copy_within(from..from + bytes, self.written))?;
        self.written += bytes;
        Some(())
    }

    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.to.get_mut(self.written..self.written + bytes.len())?.copy_from_slice(bytes);
        self.written += bytes.len();
        Some(())
    }
}

struct BitWriter<'a> {
    to: &'a mut [u8],
    written: usize,
    held: u64,
    held_bits: u32,
}

impl BitWriter<'_> {
    /// At most 32 bits.
    fn put(&mut self, value: u64, bits: u32) {
        self.held = self.held << bits | value;
        self.held_bits += bits;
        while self.held_bits >= 8 {
            self.held_bits -= 8;
            self.to[self.written] = (self.held >> self.held_bits) as u8;
            self.written += 1;
        }
    }
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
