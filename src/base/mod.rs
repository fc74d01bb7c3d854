//! Plain values and process-wide facilities that every other layer uses.

pub mod checks;
pub mod context;
pub mod dtype;
pub mod error;
pub mod fork_gate;
pub mod formula;
pub mod layout;
pub mod lineage;
pub mod math;
pub mod param_types;
pub mod params;
pub mod room;
#[cfg_attr(loom, path = "../../loom_tests/src/swapped/settings.rs")]
pub mod settings;
pub mod shape;
pub mod storage;
#[cfg_attr(loom, path = "../../loom_tests/src/swapped/sync.rs")]
pub mod sync;
pub mod thread_state;

pub use context::Context;
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{bail, ensure, error};
pub use layout::Layout;
pub use shape::{PartialShape, Shape, Signature};
pub use storage::Storage;

/// The version of MXNet whose ABI and file formats this library has.
pub const MXNET_VERSION: i32 = 10901;
