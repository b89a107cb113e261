//! A node's device, for running modules.
