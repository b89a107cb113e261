//! This program under the name of dOpenCL's daemon, where it is `kernway serve`.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use clap::Parser;
use tracing::level_filters::LevelFilter;

/// Offer this machine's OpenCL devices to others. This is `kernway serve`.
#[derive(Parser)]
#[command(name = "dcld", version)]
struct Daemon {
    /// Offer only the OpenCL platforms whose names contain this
    #[arg(short, long)]
    platform: Option<String>,
    /// Where to listen
    #[arg(value_name = "HOST[:PORT]")]
    address: String,
    /// More options of `kernway serve`
    #[arg(value_name = "OPTIONS", allow_hyphen_values = true)]
    more: Vec<OsString>,
}

/// The command line, as `kernway` would have been given it.
pub fn translated_arguments() -> Vec<OsString> {
    let arguments: Vec<_> = env::args_os().collect();
    if !arguments.first().is_some_and(|name| Path::new(name).ends_with("dcld")) {
        return arguments;
    }
    let Daemon { platform, address, more } = Daemon::parse_from(arguments);
    let serve = ["kernway".into(), "serve".into(), format!("--listen={address}")];
    serve.into_iter().chain(platform.map(|text| format!("--platform={text}"))).map(OsString::from).chain(more).collect()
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
