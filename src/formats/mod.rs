//! File formats: bytes in, plain values out.

mod csv_dialect;
pub mod csv_rows;
pub mod data_uri;
pub mod image_file;
pub mod input_files;
pub mod numbers;
pub mod params_file;
pub mod paths;
pub mod record_io;
pub mod safe_save;
pub mod text_lines;
pub mod text_rows;
