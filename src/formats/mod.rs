//! File formats: bytes in, plain values out.

pub mod params_file;
pub mod safe_save;
