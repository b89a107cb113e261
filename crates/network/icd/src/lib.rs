//! Kernway's OpenCL driver: one platform that holds the devices of all the nodes.
//!
//! It lives in other people's programs, so it has no async runtime and no signal handlers, and exports only `cl*`.

mod api;
mod core;
mod entry;
mod fork;

use std::sync::OnceLock;

use kernway_calls::Calls;

/// What a program's calls pass through, outermost last. Each layer steps aside unless the environment asks for it.
fn stack() -> &'static dyn Calls {
    static STACK: OnceLock<&'static dyn Calls> = OnceLock::new();
    if fork::is_child() {
        return &fork::Child;
    }
    *STACK.get_or_init(|| {
        fork::watch();
        let board = kernway_board::over(&api::Driver, entry::dispatch_table());
        kernway_tracer::over(board)
    })
}
