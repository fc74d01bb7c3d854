//! Symbols, their JSON form, inference over them, and the compiler that turns them into plans.

pub mod attributes;
pub mod backends;
mod backward;
mod bands;
mod batch_slices;
mod chains;
mod common_subexpressions;
mod compose;
mod fusion;
mod indexed;
pub mod inference;
mod json_read;
mod json_write;
pub mod mixed_precision;
pub mod plan;
mod plan_run;
mod subgraphs;
mod symbol;

pub use backward::BackwardPass;
pub use indexed::{Graph, IndexedNode, Input, InputKind, ValueId};
pub use plan_run::{Frame, RunOptions};
pub use symbol::{Entry, Node, Symbol, subgraph_key};
