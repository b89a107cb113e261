//! Each test optimises a small graph, and checks both what is left and that it computes the same.

mod attention;
mod folding;
mod layout;
mod model;
mod normalization;
mod simplifying;
