//! `serve`, and the hidden command that its workers run.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::{env, fs, io};

use anyhow::{Context, Result};
use clap::Args;
use kernway_link::{Address, Compression, DEFAULT_PORT, KeyFile, Options, parse_switch};
use kernway_node::{Config, Server, Settings};
use tracing::level_filters::LevelFilter;

use super::attached::Attachment;
use super::key;
use crate::{slurm, terminal};

const DEFAULT_METRICS_PORT: u16 = 25026;

#[derive(Args)]
pub struct ServeArgs {
    /// Where to listen: 0.0.0.0 is every IPv4 address, and port 0 any free port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:25025", value_parser = place::<DEFAULT_PORT>)]
    listen: Address,
    /// Offer only the OpenCL platforms whose names contain this
    #[arg(long, value_name = "TEXT")]
    platform: Option<String>,
    /// The keys that clients may prove. It is made if it does not exist [default: your own]
    #[arg(long, value_name = "F")]
    key_file: Option<PathBuf>,
    /// Take the only key from the first line of standard input, and stop when that input ends
    #[arg(long, conflicts_with = "key_file")]
    attached: bool,
    #[arg(long, hide = true)]
    slurm_task: bool,
    /// Encrypt links. A link is encrypted if either side wants that [default: on, except for clients on loopback]
    #[arg(long, value_name = "on|off", value_parser = parse_switch)]
    tls: Option<bool>,
    /// auto, off, lz4 or 842, for what the node sends [default: each client's choice]
    #[arg(long, value_name = "C")]
    compression: Option<Compression>,
    /// Flush the OpenCL queue after each command
    #[arg(long)]
    force_flush: bool,
    /// How many clients may be connected at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    max_clients: u16,
    /// The memory that each client may hold, such as 8G [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<u64>,
    /// The disk space for modules that clients have uploaded
    #[arg(long, value_name = "SIZE", default_value = "8G", value_parser = size)]
    max_cache: u64,
    /// Serve Prometheus metrics here, to anyone who asks
    #[arg(long, value_name = "HOST:PORT", value_parser = place::<DEFAULT_METRICS_PORT>)]
    metrics: Option<Address>,
    /// Log only errors
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Args)]
pub struct WorkerArgs {
    log_level: LevelFilter,
}

pub fn serve(args: ServeArgs) -> Result<()> {
    let level = if args.quiet { LevelFilter::ERROR } else { log_level()? };
    start_logging(level);
    let task = args.slurm_task.then(slurm::Task::from_environment).transpose()?;
    let listen = task.as_ref().map_or_else(|| resolve(&args.listen), |task| Ok(vec![task.listen]))?;
    let metrics = args.metrics.as_ref().map(resolve).transpose()?;
    let cache = kernway_base::cache_folder().context("there is no home folder; set XDG_CACHE_HOME")?;
    let inherited = Options::from_environment()?;
    let attachment = args.attached.then(Attachment::read_key).transpose()?;
    let key_file = match &attachment {
        Some(attachment) => attachment.key_file.clone(),
        None => KeyFile::own(args.key_file.or(inherited.key_file).as_deref())?,
    };
    let is_new_key = key_file.create()?;
    let server = Server::start(Config {
        listen,
        metrics: metrics.unwrap_or_default(),
        key_file: key_file.clone(),
        // Not from KERNWAY_TLS: a variable meant for clients must not open a node's links.
        tls: args.tls,
        compression: args.compression.or(Some(inherited.compression).filter(|chosen| *chosen != Compression::Auto)),
        max_clients: args.max_clients.into(),
        worker_arguments: vec!["worker".into(), level.to_string().into()],
        settings: Settings {
            platform: args.platform,
            force_flush: args.force_flush,
            memory_limit: args.max_memory,
            cache_folder: cache.join("node"),
            cache_limit: args.max_cache,
        },
    })?;
    if let Some(attachment) = &attachment {
        attachment.stop_at_end_of_input()?;
    } else if !args.quiet {
        introduce(&server, &key_file, is_new_key);
    }
    if let Some(address) = server.metrics_address().filter(|_| !args.quiet) {
        terminal::note(format!("metrics at http://{address}/metrics"));
    }
    key::warn_if_others_can_read(&key_file);
    if args.tls == Some(false) && !server.address().ip().is_loopback() {
        tracing::warn!("with --tls off, the network can read a link, and take it over, unless its client asks for TLS");
    }
    let signature = task.map(|task| task.signature).unwrap_or_default();
    terminal::print(format!("listening on {}{signature}", server.address()))?;
    server.run();
    Ok(())
}

pub fn worker(args: &WorkerArgs) -> Result<()> {
    start_logging(args.log_level);
    match kernway_node::run_worker() {
        // A spare may see its node end a moment before it is killed itself.
        Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => Ok(()),
        Err(error) => Err(error).context("this worker cannot run; only `kernway serve` starts workers"),
    }
}

fn introduce(server: &Server, key_file: &KeyFile, is_new_key: bool) {
    let (address, path) = (server.address(), key_file.path.display());
    let path_as_word = key::shell_word(&key_file.path);
    let mut text = if is_new_key { format!("made a key in {path}") } else { format!("using the keys in {path}") };
    text += "; whoever holds one can run code here as this user\n";
    let host = match address.ip().is_unspecified() || address.ip().is_loopback() {
        true => fs::read_to_string("/proc/sys/kernel/hostname").map_or("NODE".into(), |name| name.trim().to_owned()),
        false => address.ip().to_string(),
    };
    if address.ip().is_loopback() {
        text += &format!("only this machine can connect; for others, pass --listen 0.0.0.0:{}\n", address.port());
    }
    let node = Address { host, port: address.port() };
    text += &format!(
        "to bring the key to a client, run there:\n    ssh {} kernway key show --key-file {path_as_word} | kernway key add {node}",
        node.host
    );
    terminal::note(text);
}

fn log_level() -> Result<LevelFilter> {
    let Some(name) = env::var("KERNWAY_LOG").ok().filter(|name| !name.is_empty()) else {
        return Ok(crate::dcld::log_level().unwrap_or(LevelFilter::INFO));
    };
    name.trim()
        .parse()
        .ok()
        .with_context(|| format!("KERNWAY_LOG is {name:?}; use off, error, warn, info, debug or trace"))
}

fn start_logging(level: LevelFilter) {
    let log = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(io::stderr);
    // Its own complaint about a closed standard error would be a panic.
    log.log_internal_errors(false).init();
}

fn resolve(address: &Address) -> Result<Vec<SocketAddr>> {
    let found = (address.host.as_str(), address.port).to_socket_addrs();
    Ok(found
        .with_context(|| format!("cannot listen on {address}: the name does not resolve; give an IP address"))?
        .collect())
}

/// `HOST:PORT`, or either alone. With no host it is loopback.
fn place<const PORT: u16>(text: &str) -> Result<Address, String> {
    let bare = text.trim().strip_prefix(':').unwrap_or(text.trim());
    let text = if bare.bytes().all(|byte| byte.is_ascii_digit()) { &format!("127.0.0.1:{bare}") } else { text.trim() };
    let address: Address = text.parse().map_err(|error: kernway_link::Error| error.to_string())?;
    let has_port = text.ends_with(&format!(":{}", address.port));
    Ok(if has_port || address.port != DEFAULT_PORT { address } else { Address { port: PORT, ..address } })
}

fn size(text: &str) -> Result<u64, &'static str> {
    const FORMS: &str = "give a size with its unit, such as 512M or 1.5G";
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).ok_or(FORMS)?;
    let power = match unit {
        "" if number == 0.0 => 0,
        "B" => 0,
        _ => {
            let prefix = unit.trim_end_matches('B').trim_end_matches('I');
            ["K", "M", "G", "T"].iter().position(|known| *known == prefix).ok_or(FORMS)? + 1
        }
    };
    Ok((number * (1u64 << (10 * power)) as f64) as u64)
}
