//! Gradients whose cost follows the stored values. Elementwise ones are in `item_gradient`, and the
//! others are worked out densely.

use super::{SparseCall, selection};
use crate::base::Storage::{self, Csr, Dense, RowSparse};
use crate::base::room::CollectLarge;
use crate::base::{Result, bail};
use crate::ops::OpInstance;
use crate::ops::gradient::{Backward, Kernel, Term};
use crate::ops::index::EmbeddingParams;
use crate::ops::matmul::DotParams;
use crate::ops::reduce::ReduceParams;
use crate::tensor::Binary;
use crate::tensor::sparse::Sparse;

pub const OF_EMBEDDING: &str = "_backward_SparseEmbedding";
pub const OF_SQUARE_SUM: &str = "_backward_square_sum";

/// A kernel that only has a sparse routine.
fn routed(name: &'static str) -> Kernel {
    Kernel::new(name, move |_| bail!(Internal: "{name} has no dense kernel"))
}

impl OpInstance {
    /// Whether dense inputs can have a sparse gradient.
    pub fn has_sparse_gradient(&self) -> bool {
        self.name == "_contrib_SparseEmbedding"
            || self.params().is_some_and(|p: &EmbeddingParams| p.sparse_grad)
    }

    /// The storage type in which to keep the gradient of one input.
    pub fn gradient_storage(&self, inputs: &[Storage], input: usize) -> Result<Storage> {
        let is_plain_product = |p: &DotParams| !p.transpose_a && !p.transpose_b;
        Ok(match (self.name, inputs, input) {
            (_, _, 1) if self.has_sparse_gradient() => RowSparse,
            ("dot", [Csr, _], 1) if self.params().is_some_and(is_plain_product) => RowSparse,
            ("dot" | "cast_storage", ..) => Dense,
            ("_square_sum" | "_sparse_retain", [RowSparse, ..], 0) => RowSparse,
            _ if self.output_storage(inputs)?.first() == Some(&inputs[input]) => inputs[input],
            _ => Dense,
        })
    }

    /// Replaces those gradients of the dense rule for which there is a sparse way.
    pub(in crate::ops) fn use_sparse_gradients(
        &self,
        inputs: &[Storage],
        b: &Backward,
    ) -> Result<()> {
        match (self.name, inputs) {
            _ if self.has_sparse_gradient() => b.set(
                1,
                b.run(routed(OF_EMBEDDING), &[b.head(0), b.input(0)], b.input(1).signature()),
            ),
            ("dot", &[left, right]) => {
                if let Some(p) = self.params() {
                    of_dot(p, [left, right], b)?;
                }
            }
            ("_square_sum", [RowSparse]) if self.params().is_some_and(sums_each_row) => {
                let (head, x) = (b.head(0), b.input(0));
                b.set(0, b.run(routed(OF_SQUARE_SUM), &[head, x], x.signature()));
            }
            _ => {}
        }
        Ok(())
    }
}

fn sums_each_row(p: &ReduceParams) -> bool {
    p.axis.as_deref() == Some(&[1]) && !p.exclude
}

fn of_dot(p: &DotParams, storage: [Storage; 2], b: &Backward) -> Result<()> {
    let flag = |on: bool| if on { "1" } else { "0" };
    let dot = |operands: [Term; 2], pairs: &[_]| b.op("dot", &operands, pairs);
    match storage {
        [Csr, _] if !p.transpose_b => {
            b.set(1, dot([b.input(0), b.head(0)], &[("transpose_a", flag(!p.transpose_a))])?)
        }
        [_, Csr] if !p.transpose_a => {
            let pairs = [("transpose_b", flag(!p.transpose_b)), ("forward_stype", "default")];
            b.set(0, dot([b.head(0), b.input(1)], &pairs)?);
        }
        _ => {}
    }
    Ok(())
}

/// The inputs are the head and the indices. A lookup is a product with a matrix of ones.
pub fn of_embedding(call: &SparseCall) -> Result<()> {
    let (head, out) = (call.inputs[0].dense()?, &call.outputs[0]);
    let rows = selection::clipped_rows(&call.inputs[1], out.shape()[0])?;
    let (offsets, ones) = ((0..=rows.len() as i64).collect_large(), out.scratch(&[rows.len()])?);
    ones.fill(1.0)?;
    let lookup = Sparse::csr([rows.len(), out.shape()[0]], &offsets, &rows, ones)?;
    out.set(lookup.transposed_product(&head, out.shape())?)
}

/// The inputs are the head and the array whose rows were summed.
pub fn of_square_sum(call: &SparseCall) -> Result<()> {
    let (head, x) = (&call.inputs[0], &call.inputs[1]);
    let keys = if head.storage() == RowSparse { head } else { x }.sparse()?.items()?.0;
    let (heads, rows) = (head.at(RowSparse, &keys)?, x.at(RowSparse, &keys)?);
    let heads = if heads.rank() < rows.rank() { heads.insert_axis(1) } else { heads };
    rows.zip(Binary::Add, &rows, &rows)?;
    rows.zip(Binary::Mul, &rows, &heads)?;
    call.outputs[0].set(Sparse::from_items(RowSparse, x.shape(), &keys, rows)?)
}
