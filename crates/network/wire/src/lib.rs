//! The protocol between clients and nodes, with no I/O.
