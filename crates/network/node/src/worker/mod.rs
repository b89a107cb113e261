//! The process that serves one client. It starts as a spare, and its standard input is its line to the parent.

mod crash;
mod guard;
mod handle;
mod memory;
mod peers;

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kernway_link::{Admission, Service};
use rustix::event::{PollFd, PollFlags};

use self::crash::Crashes;
use self::guard::Guard;
pub use self::handle::{Occupation, Worker};
pub use self::memory::{OverMemoryLimit, Reservation};
use crate::control::{Control, ToWorker};
use crate::tally::Tally;
use crate::waiting::wait_for;
use crate::{Outcome, modules, opencl, system};

/// A spare starts as the last one takes a client, and must not take the processor from that client's first calls.
const IDLE_BEFORE_WARMING: Duration = Duration::from_millis(250);

/// The whole life of a worker process. It returns only if the process was not started by a node, or cannot work.
pub fn run_worker() -> io::Result<Infallible> {
    // Had the parent died before this, the read below would fail.
    system::become_worker()?;
    let control = Arc::new(Control(io::stdin().as_fd().try_clone_to_owned()?));
    let (ToWorker::Setup(setup), Some(tally)) = control.receive()? else {
        return Err(io::Error::other("the parent sent no settings"));
    };
    empty_standard_input()?;
    let crashes = Crashes::catch()?;
    let warming = setup.warm_up.then(|| warm_up_if_idle(&control, setup.settings.platform.clone())).flatten();

    // Anything else means that the parent has gone.
    let Ok((ToWorker::Client(admission), Some(socket))) = control.receive() else { signal_hook::low_level::exit(0) };
    let socket = TcpStream::from(socket);
    let worker = Worker::new(setup, Tally::open(tally)?, Arc::clone(&control), admission.compression());
    let _span = tracing::warn_span!("worker", client = %admission.peer()).entered();
    let guard = Guard::start(worker.clone(), control, crashes, socket.try_clone()?)?;
    match panic::catch_unwind(AssertUnwindSafe(|| serve(socket, &admission, &worker, &guard, warming))) {
        Ok(Ok(())) => guard.end(),
        Ok(Err(error)) if matches!(error.downcast_ref(), Some(kernway_link::Error::Lost { .. })) => {
            tracing::debug!("{error}");
            guard.end()
        }
        Ok(Err(error)) => {
            tracing::warn!("{error}");
            guard.end_because(&error.to_string())
        }
        Err(_) => guard.end_because("this client's worker crashed on a bug in Kernway; the node's log has the place"),
    }
}

/// So that the programs which drivers run do not inherit the line to the parent.
#[allow(unsafe_code)]
fn empty_standard_input() -> io::Result<()> {
    let nothing = File::open("/dev/null")?;
    // SAFETY: no Rust value owns the standard input, and it stays open.
    if unsafe { libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO) } < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Starts the devices' drivers, which takes from tens of milliseconds to seconds. No context is made.
fn warm_up_if_idle(control: &Control, platform_filter: Option<String>) -> Option<JoinHandle<()>> {
    let mut sources = [PollFd::new(control, PollFlags::IN)];
    wait_for(&mut sources, Some(Instant::now() + IDLE_BEFORE_WARMING));
    let load_drivers = move || {
        // A missing driver is reported to the client that asks for it.
        let _ = kernway_drivers::cuda::list();
        let _ = kernway_drivers::list(kernway_device::Kind::Hip);
        let _ = kernway_drivers::opencl::list();
        if let Some(filter) = &platform_filter {
            opencl::check_platform_filter(filter);
        }
    };
    sources[0].revents().is_empty().then(|| thread::Builder::new().spawn(load_drivers).ok())?
}

fn serve(
    socket: TcpStream,
    admission: &Admission,
    worker: &Worker,
    guard: &Guard,
    warming: Option<JoinHandle<()>>,
) -> Outcome {
    let (sender, receiver) = kernway_link::accept(socket, admission)?;
    guard.set_link(sender.clone());
    match admission.service() {
        Service::Modules => modules::serve(sender, receiver, worker),
        Service::OpenCl => {
            // Some OpenCL drivers show no devices to one thread while another is starting them.
            let _ = warming.map(JoinHandle::join);
            opencl::serve(sender, receiver, worker)
        }
        Service::Peer => Err("a peer was sent to a worker that expects none".into()),
    }
}
