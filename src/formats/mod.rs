//! File formats: bytes in, plain values out.

pub mod image_file;
pub mod input_files;
pub mod params_file;
pub mod record_io;
pub mod safe_save;
pub mod text_lines;
pub mod text_rows;
