//! The operators that exist for sparse arrays. All but the count also take dense ones.

use crate::base::Storage;
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::ops::shape::type_of_first;
use crate::ops::{elementwise, index, reduce, registry};
use std::sync::Arc;

params! {
    pub struct CastStorageParams {
        /// The storage type of the result.
        stype: Storage,
    }
}

params! {
    pub struct CountParams {
        /// None for one count, 1 for a count for each row, and 0 for one for each column.
        axis: Option<i32> = "None",
    }
}

/// The declaration of a family's operator `like`, under a name that has its own sparse routine.
fn renamed(
    family: fn() -> Vec<OpDef>,
    like: &str,
    name: &'static str,
    about: &'static str,
) -> OpDef {
    OpDef { about, ..registry::respelled(family, like, name) }
}

fn square_sum() -> OpDef {
    let mut def = renamed(reduce::ops, "sum", "_square_sum", "The sum of squares over axes.");
    let (sum, spread) = (def.compute.take().expect("sum computes"), def.gradient.take());
    def.compute = Some(Box::new(move |params, call| {
        let x = &call.inputs[0];
        let squares = [x.scratch(x.shape(), x.dtype())?];
        squares[0].map(Unary::Square, x)?;
        sum(params, &Call { inputs: &squares, ..*call })
    }));
    def.gradient = Some(Box::new(move |params, b| {
        spread.as_ref().expect("sum has a gradient")(params, b)?;
        b.scale(0, b.input(0) * 2.0);
        Ok(())
    }));
    def
}

fn sparse_embedding() -> OpDef {
    let about = "Embedding, with a row-sparse gradient.";
    let mut def = renamed(index::ops, "Embedding", "_contrib_SparseEmbedding", about);
    // The gradient is always summed in a fixed order, so `deterministic` has nothing to switch.
    def.parse = Box::new(|pairs| {
        let own: Vec<_> =
            pairs.iter().copied().filter(|(key, _)| *key != "deterministic").collect();
        Ok(Arc::new(index::EmbeddingParams::parse(&own)?))
    });
    def
}

fn count_shapes(
    p: &CountParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let dims = infer::with_rank(&inputs[0], 2, "data")?;
    outputs[0]
        .merge(&[p.axis.map_or(Ok(1), |axis| resolve_axis(axis, 2).map(|axis| dims[1 - axis]))?])
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<CastStorageParams>::new("cast_storage", "Converts to another storage type.")
            .aliases(&["_sparse_cast_storage"])
            .elementwise()
            .gradient(|_, b| {
                b.set(0, b.head(0));
                Ok(())
            })
            .compute(|_, call| call.outputs[0].assign(&call.inputs[0])),
        Op::<()>::new("_sparse_retain", "A row-sparse array with only the listed rows.")
            .inputs(&["data", "indices"])
            .shapes(|_, inputs, outputs| infer::unify(&mut inputs[..1], outputs))
            .types(type_of_first)
            .gradient(|_, b| {
                b.set(0, b.op("_sparse_retain", &[b.head(0), b.input(1)], &[])?);
                Ok(())
            })
            .compute(|_, _| bail!(Internal: "a row-sparse result has no dense kernel")),
        Op::<CountParams>::new("_contrib_getnnz", "The number of values that a CSR matrix stores.")
            .shapes(count_shapes)
            .types(|_, _, outputs| infer::set_type(&mut outputs[0], DType::I64))
            .compute(|_, _| bail!("data must be a csr array")),
        square_sum(),
        sparse_embedding(),
        renamed(
            elementwise::ops,
            "elemwise_div",
            "_scatter_elemwise_div",
            "Divides only the stored rows.",
        ),
        renamed(
            elementwise::ops,
            "_plus_scalar",
            "_scatter_plus_scalar",
            "Adds only to the stored values.",
        ),
        renamed(
            elementwise::ops,
            "_minus_scalar",
            "_scatter_minus_scalar",
            "Subtracts only from the stored values.",
        ),
    ]
}
