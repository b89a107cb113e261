//! Turns kernel IR into machine code.
