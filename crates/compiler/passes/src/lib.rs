//! Graph rewrites that hold for every target.
