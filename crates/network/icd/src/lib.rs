//! Kernway's OpenCL driver: one platform that holds the devices of all the nodes.
//!
//! It lives in other people's programs, so it has no async runtime and no signal handlers, and exports only `cl*`.

mod entry;

use std::sync::OnceLock;

use kernway_calls::Calls;

struct Driver;

impl Calls for Driver {}

/// What a program's calls pass through, outermost last. Each layer steps aside unless the environment asks for it.
fn stack() -> &'static dyn Calls {
    static STACK: OnceLock<&'static dyn Calls> = OnceLock::new();
    *STACK.get_or_init(|| {
        let driver = &Driver;
        let board = kernway_board::over(driver, entry::dispatch_table());
        kernway_tracer::over(board)
    })
}
