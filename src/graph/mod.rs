//! What the user's graph says: symbols, their JSON form, and inference over them.

pub mod attributes;
pub mod backends;
mod compose;
mod indexed;
pub mod inference;
mod json_layout;
mod json_read;
mod json_write;
pub mod mixed_precision;
pub mod quantization;
pub mod regions;
pub mod roles;
mod subgraphs;
mod symbol;

pub use indexed::{Graph, IndexedNode, Input, InputKind, ValueId};
pub use subgraphs::Part;
pub use symbol::{Entry, Node, Symbol, subgraph_key};
