//! The small runtime: a C API that loads and runs CPU modules.
