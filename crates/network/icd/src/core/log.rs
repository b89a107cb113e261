//! Lines on standard error. The program may have a logger of its own, so the driver installs none.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::{env, io};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Off,
    Error,
    Warning,
    Info,
    Debug,
}

static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    let level = |variable| match env::var(variable).ok()?.trim().to_lowercase().as_str() {
        "off" | "none" => Some(Level::Off),
        "error" => Some(Level::Error),
        "warn" | "warning" => Some(Level::Warning),
        "info" => Some(Level::Info),
        "debug" | "trace" | "verbose" => Some(Level::Debug),
        _ => None,
    };
    level("KERNWAY_LOG").or_else(|| level("DCL_LOG_LEVEL")).unwrap_or(Level::Warning)
});

pub fn error(message: impl Display) {
    write(Level::Error, "", message);
}

pub fn warning(message: impl Display) {
    write(Level::Warning, "warning: ", message);
}

pub fn info(message: impl Display) {
    write(Level::Info, "", message);
}

pub fn debug(message: impl Display) {
    write(Level::Debug, "", message);
}

fn write(level: Level, label: &str, message: impl Display) {
    if level <= *LEVEL {
        // One write keeps the line whole, and a closed standard error must not fail the call.
        _ = io::stderr().write_all(format!("kernway: {label}{message}\n").as_bytes());
    }
}
