//! Autograd: the tape that calls are recorded on, and the walk back along it. Executors use it too.

mod backward;
mod operator;
mod saved;
mod tape;
mod to_symbol;

pub use backward::{Options, backward, gradients, pull_through};
pub use operator::record_operator;
pub use saved::{Saved, preserve_before_writing};
pub use tape::{GradRequest, Origin, Pull, Pullback, Source, Tracked, Variable, record};
pub use to_symbol::to_symbol;
