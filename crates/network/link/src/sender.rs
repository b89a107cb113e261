//! The sending half of a link: batches of messages, streams in chunks between them, and heartbeats.

use std::io::{self, IoSlice};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use kernway_wire::Codec;
use kernway_wire::frame::{self, Header, Kind, MAX_CHUNK_BYTES, MAX_GOODBYE_BYTES};
use kernway_wire::handshake::Side;
use serde::Serialize;

use crate::channel::{Channel, Ciphertext};
use crate::compressor::{self, Compressor};
use crate::{Compression, Error, Receiver, Result, lock, wait};

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);
/// Less of a stream than this is cheaper to copy into the batch than to write.
const SMALL_STREAM_BYTES: usize = 16 << 10;
/// Past this, a flush waits for the socket even if another thread would have written the batch.
const FULL_BATCH_BYTES: usize = 1 << 20;
/// How long a last write may take.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// Clones share the link, which closes when they and the [`Receiver`] are all gone.
#[derive(Clone)]
pub struct Sender(Arc<Owner>);

/// What has crossed a link since its handshake, before encryption.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

struct Owner(Arc<Link>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.end("the link was closed".into());
    }
}

pub(crate) struct Link {
    pub channel: Channel,
    version: u16,
    peer: String,
    state: Mutex<State>,
    turn_ended: Condvar,
    keeper: Condvar,
    compressor: Mutex<Compressor>,
    sent_bytes: AtomicU64,
    pub received_bytes: AtomicU64,
}

#[derive(Default)]
struct State {
    batch: Vec<u8>,
    spare: Vec<u8>,
    /// Writers take turns in order. The socket is free when the two are equal.
    turns_given: u64,
    turns_ended: u64,
    is_closing: bool,
    /// The batch is to go at the end of the current turn, or by the keeper.
    is_due: bool,
    ended: Option<Error>,
    on_close: Vec<Callback>,
}

type Callback = Box<dyn FnOnce(&Error) + Send>;

pub(crate) fn open(
    channel: Channel,
    held: Ciphertext,
    side: Side,
    version: u16,
    peer: String,
    compression: Compression,
) -> io::Result<(Sender, Receiver)> {
    let link = Arc::new(Link {
        channel,
        version,
        peer,
        state: Mutex::default(),
        turn_ended: Condvar::new(),
        keeper: Condvar::new(),
        compressor: Mutex::new(Compressor::new(compression)),
        sent_bytes: AtomicU64::new(0),
        received_bytes: AtomicU64::new(0),
    });
    let sender = Sender(Arc::new(Owner(link.clone())));
    thread::Builder::new().name("kernway-link".into()).spawn(move || link.keep(side))?;
    Ok((sender.clone(), Receiver::new(sender, held, side)?))
}

impl Sender {
    pub(crate) fn link(&self) -> &Link {
        &self.0.0
    }

    /// Adds a message to the batch. It never blocks, and sends nothing.
    pub fn post(&self, message: &(impl Serialize + ?Sized)) -> Result<()> {
        Ok(frame::encode(message, &mut self.link().open_state()?.batch)?)
    }

    /// Sends the batch. If another thread is writing, that one sends it, after the chunk that it is on.
    pub fn flush(&self) -> Result<()> {
        self.link().flush()
    }

    pub fn send(&self, message: &(impl Serialize + ?Sized)) -> Result<()> {
        self.post(message)?;
        self.flush()
    }

    /// Has another thread send the batch. It never blocks.
    pub fn flush_soon(&self) {
        if !mem::replace(&mut lock(&self.link().state).is_due, true) {
            self.link().keeper.notify_one();
        }
    }

    pub fn batched_bytes(&self) -> usize {
        lock(&self.link().state).batch.len()
    }

    /// Sends `bytes` as the part of a stream that starts at `offset`, after all that has been posted.
    ///
    /// A short stream only joins the batch, so flush after it. An empty one sends nothing.
    pub fn stream(&self, stream: u64, mut offset: u64, bytes: &[u8]) -> Result<()> {
        let link = self.link();
        let header =
            |offset, len, codec, body_bytes| Header { kind: Kind::Chunk { stream, offset, len, codec }, body_bytes };
        if bytes.is_empty() {
            return Ok(());
        }
        if bytes.len() < SMALL_STREAM_BYTES {
            let mut state = link.open_state()?;
            header(offset, bytes.len(), Codec::Raw, bytes.len()).write(&mut state.batch);
            state.batch.extend(bytes);
            let is_full = state.batch.len() >= FULL_BATCH_BYTES;
            drop(state);
            return if is_full { link.flush() } else { Ok(()) };
        }
        let mut scratch = Vec::new();
        for (index, chunk) in bytes.chunks(MAX_CHUNK_BYTES).enumerate() {
            let chosen = lock(&link.compressor).choose(chunk);
            let packed = chosen.compress(chunk, &mut scratch);
            let (codec, body) = if packed.len() < chunk.len() { (chosen, packed) } else { (Codec::Raw, chunk) };
            let write = || link.write(link.open_state()?, Some((header(offset, chunk.len(), codec, body.len()), body)));
            compressor::watch(&link.compressor, &link.channel.socket, body.len(), index == 0, write)?;
            offset += chunk.len() as u64;
        }
        Ok(())
    }

    /// Sends the batch, if that can be done within a second, and closes the link.
    pub fn close(&self) {
        let link = self.link();
        lock(&link.state).is_closing = true;
        self.flush_soon();
        let is_busy = |state: &mut State| state.ended.is_none() && (state.is_due || state.is_writing());
        drop(link.turn_ended.wait_timeout_while(lock(&link.state), CLOSING_TIME, is_busy));
        link.end("the link was closed".into());
    }

    /// Like [`Sender::close`], and the other side's error will give `reason`.
    pub fn close_because(&self, reason: &str) {
        let reason = &reason.as_bytes()[..reason.floor_char_boundary(MAX_GOODBYE_BYTES)];
        let mut state = lock(&self.link().state);
        Header { kind: Kind::Goodbye, body_bytes: reason.len() }.write(&mut state.batch);
        state.batch.extend(reason);
        drop(state);
        self.close();
    }

    /// Calls `callback` once the link has ended, on whichever thread finds that out. A node needs no reader for that.
    pub fn on_close(&self, callback: impl FnOnce(&Error) + Send + 'static) {
        match self.link().open_state() {
            Ok(mut state) => state.on_close.push(Box::new(callback)),
            Err(error) => callback(&error),
        }
    }

    /// Why the link has ended, if it has.
    pub fn ended(&self) -> Option<Error> {
        self.link().open_state().err()
    }

    /// The version of the protocol that the two sides agreed on.
    pub fn version(&self) -> u16 {
        self.link().version
    }

    pub fn is_encrypted(&self) -> bool {
        self.link().channel.is_encrypted()
    }

    pub fn traffic(&self) -> Traffic {
        let Link { sent_bytes, received_bytes, .. } = self.link();
        Traffic {
            sent_bytes: sent_bytes.load(Ordering::Relaxed),
            received_bytes: received_bytes.load(Ordering::Relaxed),
        }
    }
}

impl State {
    fn is_writing(&self) -> bool {
        self.turns_given != self.turns_ended
    }
}

impl Link {
    fn open_state(&self) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.state);
        state.ended.clone().map_or(Ok(state), Err)
    }

    fn flush(&self) -> Result<()> {
        let mut state = self.open_state()?;
        if state.batch.is_empty() {
            return Ok(());
        }
        if state.is_writing() && state.batch.len() < FULL_BATCH_BYTES {
            state.is_due = true;
            return Ok(());
        }
        self.write(state, None)
    }

    /// Waits for a turn, then writes the batch and the chunk together, and any batch that falls due meanwhile.
    fn write<'a>(&'a self, mut state: MutexGuard<'a, State>, mut chunk: Option<(Header, &[u8])>) -> Result<()> {
        let turn = state.turns_given;
        state.turns_given += 1;
        while state.turns_ended != turn {
            state = wait(&self.turn_ended, state);
        }
        let written = loop {
            let spare = mem::take(&mut state.spare);
            let mut batch = mem::replace(&mut state.batch, spare);
            state.is_due = false;
            drop(state);
            let body = chunk.take().map_or(&[][..], |(header, body)| {
                header.write(&mut batch);
                body
            });
            let written = self.channel.write_all(&mut [IoSlice::new(&batch), IoSlice::new(body)]);
            self.sent_bytes.fetch_add((batch.len() + body.len()) as u64, Ordering::Relaxed);
            batch.clear();
            batch.shrink_to(2 * FULL_BATCH_BYTES);
            state = lock(&self.state);
            state.spare = batch;
            if written.is_err() || !state.is_due || state.turns_given > turn + 1 {
                break written;
            }
        };
        state.turns_ended += 1;
        // Waking nobody would still cost a system call.
        let is_awaited = state.is_writing() || state.is_closing;
        drop(state);
        if is_awaited {
            self.turn_ended.notify_all();
        }
        written.map_err(|cause| self.end(describe(&cause)))
    }

    /// Sends what others must not wait to send. On a node, it also shows the client that we are alive.
    fn keep(&self, side: Side) {
        loop {
            let is_idle = |state: &mut State| state.ended.is_none() && (!state.is_due || state.is_writing());
            let waited = self.keeper.wait_timeout_while(lock(&self.state), HEARTBEAT_PERIOD, is_idle);
            let (mut state, period) = waited.unwrap_or_else(PoisonError::into_inner);
            if state.ended.is_some() {
                return;
            }
            if period.timed_out() && side == Side::Node {
                Header { kind: Kind::Heartbeat, body_bytes: 0 }.write(&mut state.batch);
            }
            if state.is_due || !state.batch.is_empty() {
                let _ = self.write(state, None);
            }
        }
    }

    /// Ends the link, unless it has ended, and gives the error that all its users now get.
    pub fn end(&self, cause: String) -> Error {
        let mut state = lock(&self.state);
        let error = state.ended.get_or_insert_with(|| Error::Lost { peer: self.peer.clone(), cause }).clone();
        let callbacks = mem::take(&mut state.on_close);
        drop(state);
        self.channel.socket.shut_down();
        self.keeper.notify_all();
        self.turn_ended.notify_all();
        callbacks.into_iter().for_each(|callback| callback(&error));
        error
    }

    /// The other side's own reason says more than a failed write that came first.
    pub fn end_with_goodbye(&self, reason: String) -> Error {
        lock(&self.state).ended = None;
        self.end(reason)
    }
}

pub(crate) fn describe(cause: &io::Error) -> String {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match cause.kind() {
        UnexpectedEof | ConnectionReset | BrokenPipe => "it closed the connection".into(),
        _ => cause.to_string(),
    }
}
