//! Every call to the C library or the kernel, so that a port to another system changes one module.
//! What differs on macOS is written, but has only been type-checked.

pub mod catching;
pub mod descriptors;
pub mod libraries;
pub mod memory;
pub mod network;
pub mod process;
pub mod threads;
