//! Runs a module on a device.
