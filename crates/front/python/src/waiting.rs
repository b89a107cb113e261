//! Long work without the GIL, and with Ctrl-C.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::{Result, fail};
use crate::fork::Unshared;

/// Each look takes the GIL, which may mean waiting 5 ms for another thread to give it up.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
/// That of a process's first thread, on which the command compiles.
const STACK_BYTES: usize = 8 << 20;

/// Each hangs up when work that nobody waits for has ended.
static ABANDONED: Mutex<Vec<Unshared<Mutex<Receiver<()>>>>> = Mutex::new(Vec::new());

/// The part of ONNX Runtime's `RunOptions` that a run reads.
#[pyclass(frozen, subclass, module = "kernway._native")]
#[derive(Default)]
pub struct RunOptions(Arc<AtomicBool>);

#[pymethods]
impl RunOptions {
    #[new]
    fn new() -> RunOptions {
        RunOptions::default()
    }

    /// While it is true, runs with these options end early and raise `TerminatedError`. Any thread may set it.
    #[getter]
    fn terminate(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[setter]
    fn set_terminate(&self, terminate: bool) {
        self.0.store(terminate, Relaxed);
    }
}

#[derive(Default)]
struct Lookout {
    terminate: Option<Arc<AtomicBool>>,
    last_look: Cell<Option<Instant>>,
    /// Python handles signals on its main thread alone.
    is_deaf: Cell<bool>,
    raised: Cell<Option<PyErr>>,
}

impl Lookout {
    fn is_terminated(&self) -> bool {
        self.terminate.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    fn should_stop(&self) -> bool {
        if self.is_terminated() || self.is_deaf.get() {
            return self.is_terminated();
        }
        let now = Instant::now();
        let last_look = self.last_look.get().unwrap_or(now);
        let is_due = now - last_look >= BETWEEN_LOOKS;
        self.last_look.set(Some(if is_due { now } else { last_look }));
        let raised = is_due.then(|| Python::try_attach(|py| self.look(py).err())).flatten().flatten();
        raised.map(|error| self.raised.set(Some(error))).is_some()
    }

    fn look(&self, py: Python<'_>) -> PyResult<()> {
        py.check_signals()?;
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        self.is_deaf.set(main.ne(threading.call_method0("get_ident")?)?);
        Ok(())
    }
}

/// Runs a model on this thread, until a signal's handler raises or `options` say to stop.
pub fn running<T: Send>(
    py: Python<'_>,
    options: Option<&RunOptions>,
    run: impl FnOnce() -> kernway::Result<T> + Send,
) -> Result<T> {
    let terminated = || fail("TerminatedError", "the run was ended because RunOptions.terminate is set".into());
    if options.is_some_and(RunOptions::terminate) {
        return terminated();
    }
    let (result, raised) = py.detach(|| {
        let lookout = Rc::new(Lookout { terminate: options.map(|options| options.0.clone()), ..Lookout::default() });
        let asked = lookout.clone();
        let run = AssertUnwindSafe(|| kernway::interruptible(move || asked.should_stop(), run));
        (panic::catch_unwind(run), lookout.raised.take())
    });
    match (result, raised) {
        (_, Some(raised)) => Err(raised.into()),
        (Err(_), _) => panicked(),
        (Ok(Err(_)), _) if options.is_some_and(RunOptions::terminate) => terminated(),
        (Ok(result), _) => Ok(result?),
    }
}

fn panicked<T>() -> Result<T> {
    fail("InternalError", "Kernway panicked, as standard error tells; please report it".into())
}

/// What becomes of work in the background when a signal's handler raises.
#[derive(PartialEq)]
pub enum OnSignal {
    Abandon,
    /// A second signal abandons it.
    LetFinish,
}

/// Does `work` on threads of its own, and sets its flag once its result is no longer wanted.
///
/// They are a rayon pool that ends with the work, because the global pool would be dead in a child of `fork`.
pub fn in_background<T: Send + 'static>(
    py: Python<'_>,
    on_signal: OnSignal,
    work: impl FnOnce(Arc<AtomicBool>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|_| "kernway-compile".into());
    let pool = pool.build().map_err(|cause| anyhow::anyhow!("cannot start a thread: {cause}"))?;
    let (stop, (answer, answered), (alive, ended)) = (Arc::<AtomicBool>::default(), mpsc::channel(), mpsc::channel());
    let flag = stop.clone();
    pool.spawn(move || {
        let _ = answer.send(panic::catch_unwind(AssertUnwindSafe(|| work(flag))));
        drop(alive);
    });
    let ended = Mutex::new(ended);
    if let Err(raised) = await_end(py, &ended) {
        stop.store(true, Relaxed);
        if on_signal == OnSignal::Abandon || await_end(py, &ended).is_err() {
            ABANDONED.lock().unwrap_or_else(PoisonError::into_inner).push(Unshared::new(ended));
        }
        return Err(raised.into());
    }
    match answered.try_recv() {
        Ok(Ok(result)) => result,
        _ => panicked(),
    }
}

/// Leaves work in the background, by unwinding, if it has been abandoned.
pub fn give_up_if(stop: &AtomicBool) {
    if stop.load(Relaxed) {
        panic::resume_unwind(Box::new(()));
    }
}

/// For the interpreter's exit, which would destroy LLVM under a compile that is still winding down.
#[pyfunction]
pub fn await_abandoned(py: Python<'_>) -> PyResult<()> {
    let abandoned = std::mem::take(&mut *ABANDONED.lock().unwrap_or_else(PoisonError::into_inner));
    abandoned.iter().filter_map(|ended| ended.get("a thread").ok()).try_for_each(|ended| await_end(py, ended))
}

fn await_end(py: Python<'_>, ended: &Mutex<Receiver<()>>) -> PyResult<()> {
    let wait = || ended.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(BETWEEN_LOOKS);
    while py.detach(wait) == Err(RecvTimeoutError::Timeout) {
        py.check_signals()?;
    }
    Ok(())
}

pub fn duration(seconds: f64) -> Result<Duration> {
    let refuse = |_| fail("InvalidInputError", format!("{seconds} is not a number of seconds; give 0 or more"));
    Duration::try_from_secs_f64(seconds).or_else(refuse)
}
