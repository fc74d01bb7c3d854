//! The key-value stores.
