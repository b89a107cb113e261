//! SDx and Vitis projects: their files, build plans and packaging.
