//! The Prometheus endpoint: one small page, served from the parent's loop without ever blocking it.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use super::workers::Workers;
use crate::tally::Counter;

const REQUEST_BYTES: usize = 8192;

/// What became of the connections so far.
#[derive(Default)]
pub struct Connections {
    pub admitted: u64,
    pub peers: u64,
    pub wrong_key: u64,
    pub busy: u64,
    pub invalid: u64,
    pub idle: u64,
}

pub fn page(connections: &Connections, pending: usize, workers: &Workers, max_clients: usize) -> String {
    let Connections { admitted, peers, wrong_key, busy, invalid, idle } = *connections;
    let total = |counter| workers.tally.total(counter);
    let gauges = [
        ("clients", "Clients connected now.", workers.clients() as u64),
        ("max_clients", "The limit on clients.", max_clients as u64),
        ("pending_connections", "Connections that are not yet admitted or refused.", pending as u64),
    ];
    let counters = [
        ("worker_crashes_total", "Workers that crashed or were killed from outside.", workers.crashes),
        ("module_runs_total", "Runs of modules.", total(Counter::Runs)),
        ("module_uploads_total", "Modules that clients uploaded.", total(Counter::Uploads)),
        ("module_cache_hits_total", "Modules that were found in the cache.", total(Counter::CacheHits)),
        ("opencl_commands_total", "OpenCL commands enqueued.", total(Counter::Commands)),
        ("received_bytes_total", "Bytes received from clients.", total(Counter::BytesReceived)),
        ("sent_bytes_total", "Bytes sent to clients.", total(Counter::BytesSent)),
    ];
    let outcomes = [
        ("admitted", admitted),
        ("peer", peers),
        ("wrong_key", wrong_key),
        ("busy", busy),
        ("invalid", invalid),
        ("idle", idle),
    ];

    let head = |name, help, kind| format!("# HELP kernway_{name} {help}\n# TYPE kernway_{name} {kind}\n");
    let series = |kind| move |(name, help, value)| head(name, help, kind) + &format!("kernway_{name} {value}\n");
    let mut page: String = gauges.into_iter().map(series("gauge")).chain(counters.map(series("counter"))).collect();
    page += &head("connections_total", "Connections, by what became of them.", "counter");
    page.extend(
        outcomes.map(|(outcome, count)| format!("kernway_connections_total{{outcome=\"{outcome}\"}} {count}\n")),
    );
    page
}

/// One request.
pub struct Scrape {
    socket: TcpStream,
    request: Vec<u8>,
}

impl Scrape {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, request: Vec::new() }
    }

    /// Reads what has come, and answers once that is a whole request. Says whether there is more to wait for.
    pub fn advance(&mut self, page: impl FnOnce() -> String) -> bool {
        let room = REQUEST_BYTES - self.request.len();
        let read = (&self.socket).take(room as u64).read_to_end(&mut self.request);
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let (status, body) = match request.parse(&self.request).map(|status| status.is_complete()) {
            Ok(false) => return read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
            Err(_) => ("400 Bad Request", String::new()),
            Ok(true) => match (request.method, request.path.and_then(|path| path.split('?').next())) {
                (Some("GET" | "HEAD"), Some("/metrics" | "/")) => ("200 OK", page()),
                (Some("GET" | "HEAD"), _) => ("404 Not Found", "the metrics are at /metrics\n".to_owned()),
                _ => ("405 Method Not Allowed", String::new()),
            },
        };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if request.method == Some("HEAD") { "" } else { &body }
        );
        // It fits in a new socket's buffer, so this fails only if the scraper has gone.
        let _ = self.socket.write_all(response.as_bytes());
        false
    }
}

impl AsFd for Scrape {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
