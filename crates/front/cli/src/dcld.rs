//! This program under the name of dOpenCL's daemon, where it is `kernway serve`.

use std::env;
use std::path::Path;

use clap::{Args, FromArgMatches};
use tracing::level_filters::LevelFilter;

use crate::args::Command;
use crate::commands::ServeArgs;

/// `None` under any other name.
pub fn command() -> Option<Command> {
    env::args_os().next().filter(|name| Path::new(name).ends_with("dcld"))?;
    let dcld = ServeArgs::augment_args(clap::Command::new("dcld"))
        .about("Offer this machine's OpenCL devices to others, as `kernway serve` does")
        .version(env!("CARGO_PKG_VERSION"))
        .mut_arg("platform", |platform| platform.short('p'))
        .mut_arg("listen", |listen| listen.long(None).default_value(None).required(true).value_name("HOST[:PORT]"));
    Some(Command::Serve(ServeArgs::from_arg_matches(&dcld.get_matches()).unwrap_or_else(|error| error.exit())))
}

/// That of `DCL_LOG_LEVEL`, if it names one.
pub fn log_level() -> Option<LevelFilter> {
    match env::var("DCL_LOG_LEVEL").ok()?.trim().to_uppercase().as_str() {
        "WARNING" => Some(LevelFilter::WARN),
        "VERBOSE" => Some(LevelFilter::TRACE),
        "" => None,
        name => name.parse().ok(),
    }
}
