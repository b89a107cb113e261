//! What the parent and a worker say to each other, over a pair of sockets that can also carry descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use kernway_link::{Admission, Compression, Key};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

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
        let (parent, worker) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        rustix::io::ioctl_fionbio(&parent, true)?;
        Ok((Control(parent), Control(worker)))
    }

    pub fn send(&self, message: &impl Serialize, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let mut bytes = [0; MESSAGE_BYTES];
        let bytes = postcard::to_slice(message, &mut bytes).map_err(io::Error::other)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            attached.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        retry_on_intr(|| sendmsg(&self.0, &[IoSlice::new(bytes)], &mut attached, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut bytes = [0; MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let length =
            retry_on_intr(|| recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut attached, flags))?.bytes;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let descriptor = attached.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok((postcard::from_bytes(&bytes[..length]).map_err(io::Error::other)?, descriptor))
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
