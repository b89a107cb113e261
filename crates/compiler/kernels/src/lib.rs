//! Fusion and the templates that write kernels.
