//! Authenticated connections between clients and nodes.
