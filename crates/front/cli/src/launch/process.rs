//! Standing between a program and whoever started us, so that signals and the exit status pass straight through.
#![allow(unsafe_code)]

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, io, mem, path, ptr};

use anyhow::{Context, Result, ensure};
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::{emulate_default_handler, signal_name};
use tempfile::TempDir;

use crate::terminal;

const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

pub fn supervise(mut program: Command) -> Result<ExitStatus> {
    // A handler would undo `nohup` for the program.
    let wanted = FORWARDED.into_iter().filter(|signal| !is_ignored(*signal)).chain([SIGCHLD]);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted).context("cannot listen for signals")?;
    end_with_us(&mut program);
    let mut child = program.spawn().with_context(|| format!("cannot run {}", program.get_program().display()))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for received in signals.wait() {
            // The terminal sends its keys to the whole group, so the program has those already.
            let is_key = is_from_system(&received) && matches!(received.si_signo, SIGINT | SIGQUIT);
            let signal = Signal::from_named_raw(received.si_signo).filter(|signal| *signal != Signal::CHILD && !is_key);
            if let Some(signal) = signal {
                // If the program has just ended, the next turn sees it.
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}

/// Our own exit status for a program's: its code, or as in a shell 128 plus the signal that ended it.
pub fn pass_on(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    match signal {
        // A shell leaves its script or loop only if its child died of the interrupt.
        SIGINT => _ = emulate_default_handler(SIGINT),
        SIGPIPE => {}
        _ => terminal::note(format!("the program was ended by {}", signal_name(signal).unwrap_or("a signal"))),
    }
    ExitCode::from(128 + signal as u8)
}

/// Has the system kill the process when this thread ends, however that comes about.
#[cfg(target_os = "linux")]
pub fn end_with_us(command: &mut Command) {
    use rustix::process::{getpid, getppid, set_parent_process_death_signal};

    let us = getpid();
    let ask = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(us) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: between fork and exec this makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

/// Other systems cannot promise that, so the process is not started. Commands ask [`require_linux`] first.
#[cfg(not(target_os = "linux"))]
pub fn end_with_us(command: &mut Command) {
    // SAFETY: between fork and exec this does nothing.
    unsafe { command.pre_exec(|| Err(io::Error::from_raw_os_error(libc::ENOTSUP))) };
}

pub fn require_linux(what: &str) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "{what} works only on Linux; use a Linux machine, virtual machine or container");
    Ok(())
}

/// A temporary folder that only this user can enter. Its path is absolute, since programs change folder.
pub fn private_folder(prefix: &str) -> Result<TempDir> {
    let parent = path::absolute(env::temp_dir()).unwrap_or_else(|_| "/tmp".into());
    let folder = tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(&parent);
    folder.with_context(|| format!("cannot write to {}; set TMPDIR to another folder", parent.display()))
}

fn is_from_system(signal: &libc::siginfo_t) -> bool {
    #[cfg(target_os = "linux")]
    return signal.si_code == libc::SI_KERNEL;
    #[cfg(not(target_os = "linux"))]
    return signal.si_pid == 0;
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zero is a valid `sigaction`, and with no new action the call only reads the present one.
    unsafe {
        let mut present: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut present) == 0 && present.sa_sigaction == libc::SIG_IGN
    }
}
