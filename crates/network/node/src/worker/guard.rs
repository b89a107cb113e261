//! The thread that ends a worker, whatever its service and its kernels are doing, and that listens to the parent.

use std::net::TcpStream;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use kernway_link::Sender;
use rustix::event::{PollFd, PollFlags};
use signal_hook::low_level::{exit, signal_name};

use super::crash::{self, Crashes};
use super::handle::Worker;
use super::memory;
use crate::control::{Control, ToWorker};
use crate::system;
use crate::tally::Counter;
use crate::waiting::wait_for;

const CHECK_PERIOD: Duration = Duration::from_secs(1);
const MEMORY_CHECK_PERIOD: Duration = Duration::from_millis(50);
/// For the service to finish by itself, once its client has gone.
const GRACE: Duration = Duration::from_secs(1);
/// A crashed thread may hold the link's lock, and a client may not be reading.
const FAREWELL_WAIT: Duration = Duration::from_secs(1);

pub struct Guard {
    worker: Worker,
    control: Arc<Control>,
    crashes: Crashes,
    client: TcpStream,
    link: OnceLock<Sender>,
    /// Taken for good by the first thread that has a reason to end the process.
    ending: Mutex<()>,
    /// The bytes received and sent that are already in the tally.
    counted: Mutex<(u64, u64)>,
}

impl Guard {
    pub fn start(worker: Worker, control: Arc<Control>, crashes: Crashes, client: TcpStream) -> io::Result<Arc<Self>> {
        let guard = Arc::new(Self {
            worker,
            control,
            crashes,
            client,
            link: OnceLock::new(),
            ending: Mutex::new(()),
            counted: Mutex::default(),
        });
        let watching = Arc::clone(&guard);
        thread::Builder::new().name("guard".into()).spawn(move || watching.watch())?;
        Ok(guard)
    }

    pub fn set_link(&self, sender: Sender) {
        self.link.get_or_init(|| sender);
    }

    /// Ends the process. Exit handlers are skipped, because a driver's would wait for its kernels.
    pub fn end(&self) -> ! {
        self.take_leave(None);
        exit(0)
    }

    pub fn end_because(&self, reason: &str) -> ! {
        self.take_leave(Some(reason));
        exit(0)
    }

    fn watch(&self) -> ! {
        let memory_limit = self.worker.settings().memory_limit;
        let period = if memory_limit.is_some() { MEMORY_CHECK_PERIOD } else { CHECK_PERIOD };
        loop {
            // A driver may load at any time.
            self.crashes.reclaim_abort();
            self.count_traffic();
            let mut sources = [
                PollFd::new(&self.crashes, PollFlags::IN),
                PollFd::new(&self.control, PollFlags::IN),
                system::hang_up(&self.client),
            ];
            wait_for(&mut sources, Some(Instant::now() + period));
            let [crashed, addressed] = [0, 1].map(|at| !sources[at].revents().is_empty());
            if crashed {
                self.report_crash();
            }
            if addressed {
                self.obey_parent();
            }
            if system::has_hung_up(&sources[2]) {
                thread::sleep(GRACE);
                self.end();
            }
            if let Some(Err(excess)) = memory_limit.map(memory::check_resident) {
                tracing::warn!("{excess}");
                self.end_because(&excess.to_string());
            }
        }
    }

    fn report_crash(&self) -> ! {
        let signal = self.crashes.signal();
        let name = signal_name(signal).unwrap_or("a signal");
        self.take_leave(Some(&format!(
            "this client's worker crashed with {name}; a kernel or the device's driver is the likely cause"
        )));
        crash::die_of(signal)
    }

    fn obey_parent(&self) {
        match self.control.receive() {
            Ok((ToWorker::Peer { ticket, admission }, socket)) => {
                self.worker.peers().settle(ticket, socket.map(|socket| (socket.into(), admission)));
            }
            Ok((ToWorker::Expired { ticket }, _)) => self.worker.peers().settle(ticket, None),
            Ok((ToWorker::Dismiss(reason), _)) => self.end_because(&reason),
            Ok((ToWorker::Setup(_) | ToWorker::Client(_), _)) | Err(_) => self.end(),
        }
    }

    fn take_leave(&self, reason: Option<&str>) {
        mem::forget(self.ending.lock());
        self.count_traffic();
        let Some(sender) = self.link.get().cloned() else { return };
        let (reason, (told, wait)) = (reason.map(str::to_owned), mpsc::channel());
        let tell = move || {
            reason.map_or_else(|| sender.close(), |reason| sender.close_because(&reason));
            told.send(())
        };
        if thread::Builder::new().spawn(tell).is_ok() {
            let _ = wait.recv_timeout(FAREWELL_WAIT);
        }
    }

    fn count_traffic(&self) {
        let Some(sender) = self.link.get() else { return };
        let mut counted = self.counted.lock().unwrap_or_else(PoisonError::into_inner);
        let traffic = sender.traffic();
        self.worker.count(Counter::BytesReceived, traffic.received_bytes - counted.0);
        self.worker.count(Counter::BytesSent, traffic.sent_bytes - counted.1);
        *counted = (traffic.received_bytes, traffic.sent_bytes);
    }
}
