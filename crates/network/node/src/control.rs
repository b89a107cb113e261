//! What the parent and a worker say to each other, over a pair of sockets that can also carry descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use kernway_link::{Admission, Compression, Key};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;
use crate::system;

/// The largest message holds one path.
const MESSAGE_BYTES: usize = 8192;

#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    /// The first message, with the tally's descriptor.
    Setup(Setup),
    /// With the client's socket.
    Client(Admission),
    /// With the socket of the node that showed the ticket.
    Peer { ticket: u64, admission: Admission },
    /// Nobody came with this ticket.
    Expired { ticket: u64 },
    /// Tell the client this reason, and end.
    Dismiss(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub settings: Settings,
    pub tls: Option<bool>,
    pub compression: Option<Compression>,
    pub tally_row: usize,
    pub warm_up: bool,
}

/// All that a worker asks of the parent: to send it whoever proves `key`.
#[derive(Serialize, Deserialize)]
pub struct ExpectPeer {
    pub ticket: u64,
    pub key: Key,
}

/// One end of the pair.
pub struct Control(pub OwnedFd);

impl Control {
    /// The parent's end, which never blocks, and the worker's, which does.
    pub fn pair() -> io::Result<(Control, Control)> {
        let (parent, worker) = system::message_pair(MESSAGE_BYTES)?;
        rustix::io::ioctl_fionbio(&parent, true)?;
        Ok((Control(parent), Control(worker)))
    }

    pub fn send(&self, message: &impl Serialize, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut bytes = [0; MESSAGE_BYTES];
        let length = postcard::to_slice(message, &mut bytes).map_err(io::Error::other)?.len();
        let bytes = if system::KEEPS_MESSAGES_APART { &bytes[..length] } else { &bytes };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            attached.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        retry_on_intr(|| sendmsg(&self.0, &[IoSlice::new(bytes)], &mut attached, system::SEND_FLAGS))?;
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut bytes = [0; MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let flags = system::RECEIVE_FLAGS;
        let length =
            retry_on_intr(|| recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut attached, flags))?.bytes;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let descriptor = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        // Not every system has a flag that does this as the descriptor arrives.
        descriptor.iter().try_for_each(|descriptor| fcntl_setfd(descriptor, FdFlags::CLOEXEC))?;
        Ok((postcard::from_bytes(&bytes[..length]).map_err(io::Error::other)?, descriptor))
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
