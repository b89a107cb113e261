//! The contract between the executor and a device.
