//! xclbin files.
