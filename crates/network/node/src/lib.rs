//! The server that offers a machine's devices.
