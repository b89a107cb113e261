//! Chooses each chunk's format. `auto` compresses only while that is faster than sending raw.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use kernway_wire::Codec;

use crate::socket::Socket;
use crate::{Compression, lock};

/// The link's rate is taken over this much time in which it had a backlog.
const MEASURING_TIME: Duration = Duration::from_millis(4);
const SAMPLE_BYTES: usize = 16 << 10;
/// The link's time between trials of the formats, which then cost about 1%.
const TRIAL_PERIOD_SECONDS: f64 = 0.004;
/// A format must cut the time to this share, to be worth the processor's.
const WORTHWHILE: f64 = 0.85;
/// A link that waits for the compressor may have become faster. It is measured again after so many chunks, then twice as
/// many each time.
const FIRST_PATIENCE: u32 = 32;
const MOST_PATIENCE: u32 = 4096;

pub struct Compressor {
    setting: Compression,
    codec: Codec,
    /// In bytes a second.
    link_rate: Option<f64>,
    /// When it ended, and the backlog that it left.
    last_write: Option<(Instant, usize)>,
    measured: (usize, Duration),
    seconds_to_trial: f64,
    starved_chunks: u32,
    patience: u32,
    scratch: Vec<u8>,
}

impl Compressor {
    pub fn new(setting: Compression) -> Compressor {
        let codec = match setting {
            Compression::Auto | Compression::Off => Codec::Raw,
            Compression::Lz4 => Codec::Lz4,
            Compression::Ibm842 => Codec::Ibm842,
        };
        Compressor {
            setting,
            codec,
            link_rate: None,
            last_write: None,
            measured: (0, Duration::ZERO),
            seconds_to_trial: 0.0,
            starved_chunks: 0,
            patience: FIRST_PATIENCE,
            scratch: Vec::new(),
        }
    }

    pub fn choose(&mut self, chunk: &[u8]) -> Codec {
        if let Some(rate) = self.link_rate {
            if self.seconds_to_trial <= 0.0 {
                self.codec = self.try_formats(chunk, rate);
                self.seconds_to_trial = TRIAL_PERIOD_SECONDS;
            }
            self.seconds_to_trial -= chunk.len() as f64 / rate;
        }
        self.codec
    }

    fn try_formats(&mut self, chunk: &[u8], rate: f64) -> Codec {
        let sample = &chunk[chunk.len().saturating_sub(SAMPLE_BYTES) / 2..][..chunk.len().min(SAMPLE_BYTES)];
        let mut best = (Codec::Raw, WORTHWHILE * sample.len() as f64 / rate);
        for codec in [Codec::Zeros, Codec::Lz4] {
            let started = Instant::now();
            let bytes = codec.compress(sample, &mut self.scratch).len();
            // The kernel sends one chunk while the next is compressed, so the slower of the two sets the pace.
            let seconds = started.elapsed().as_secs_f64().max(bytes as f64 / rate);
            if seconds < best.1 {
                best = (codec, seconds);
            }
        }
        best.0
    }

    /// The link had work all through `time`, and got `bytes` across.
    fn saw_busy(&mut self, bytes: usize, time: Duration) {
        self.measured = (self.measured.0 + bytes, self.measured.1 + time);
        if self.measured.1 >= MEASURING_TIME {
            let (bytes, time) = std::mem::take(&mut self.measured);
            let rate = bytes.max(1) as f64 / time.as_secs_f64();
            self.link_rate = Some(self.link_rate.map_or(rate, |old| old.midpoint(rate)));
        }
    }

    fn saw_starved(&mut self) {
        self.starved_chunks += u32::from(self.codec != Codec::Raw);
        if self.starved_chunks >= self.patience {
            *self = Compressor { patience: MOST_PATIENCE.min(2 * self.patience), ..Compressor::new(self.setting) };
        }
    }
}

/// Makes a write of `bytes`, and learns from it how fast the link drains.
pub fn watch<E>(
    compressor: &Mutex<Compressor>,
    socket: &Socket,
    bytes: usize,
    starts_stream: bool,
    write: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let Compressor { setting, codec, .. } = *lock(compressor);
    if setting != Compression::Auto {
        return write();
    }
    // A stream's raw writes follow each other at once, so the link never waits for us. An acknowledgement may be held
    // back for the last few packets, so a small backlog counts as none.
    let was_idle = (starts_stream || codec != Codec::Raw) && socket.backlog() < bytes;
    write()?;
    let mut compressor = lock(compressor);
    let (now, backlog) = (Instant::now(), socket.backlog());
    match compressor.last_write.replace((now, backlog)) {
        Some(_) if was_idle => compressor.saw_starved(),
        Some((then, earlier)) => compressor.saw_busy((earlier + bytes).saturating_sub(backlog), now - then),
        None => {}
    }
    Ok(())
}
