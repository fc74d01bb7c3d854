//! Which routine an operator takes, and the storage type of its result. The types are the original's.

use super::declarations::CastStorageParams;
use super::{
    SparseCall, elementwise, gradient, item_gradient, on_dense_copies, product, selection,
};
use crate::base::Storage::{self, Csr, Dense, RowSparse};
use crate::base::sync::Mutex;
use crate::base::{Context, DType, Result, settings};
use crate::ops::matmul::DotParams;
use crate::ops::reduce::{NormParams, ReduceParams};
use crate::ops::shape::{SliceParams, join::ConcatParams};
use crate::ops::{Call, OpInstance, index::TakeParams, optimizer};
use crate::tensor::Tensor;
use std::collections::BTreeSet;

pub type Routine = fn(&SparseCall) -> Result<()>;

/// Functions of each element that keep an array sparse, as long as they make zero of zero.
const OF_EACH_ELEMENT: &str = "abs arcsin arcsinh arctan arctanh cbrt ceil clip degrees expm1 fix \
    floor log1p negative radians relu rint round sign sin sinh sqrt square tan tanh trunc \
    _contrib_gradientmultiplier _contrib_quadratic _contrib_round_ste _contrib_sign_ste \
    _div_scalar _minus_scalar _mul_scalar _plus_scalar _equal_scalar _not_equal_scalar \
    _greater_scalar _greater_equal_scalar _lesser_scalar _lesser_equal_scalar";

impl OpInstance {
    /// Whether dense inputs can give a sparse result.
    pub fn makes_sparse(&self) -> bool {
        match self.name {
            "cast_storage" => self.params().is_some_and(|p: &CastStorageParams| p.stype != Dense),
            "dot" => {
                self.params().and_then(|p: &DotParams| p.forward_stype).unwrap_or(Dense) != Dense
            }
            "_sparse_retain" | gradient::OF_EMBEDDING => true,
            _ => self.def.routine.is_some(),
        }
    }

    /// The storage type of each output.
    pub fn output_storage(&self, inputs: &[Storage]) -> Result<Vec<Storage>> {
        if let Some(rule) = &self.def.storage {
            return rule(&*self.params, inputs);
        }
        let is_dense = inputs.iter().all(|&input| input == Dense) && !self.makes_sparse();
        let route = if is_dense { None } else { self.route(inputs) };
        Ok(vec![route.map_or(Dense, |(storage, _)| storage); self.output_count])
    }

    /// How to run on arrays of which at least one is sparse.
    pub fn routine(&self, inputs: &[Storage]) -> Routine {
        let route = self.def.routine.or_else(|| self.route(inputs).map(|(_, routine)| routine));
        route.unwrap_or_else(|| {
            self.warn_of_dense_copies(inputs);
            on_dense_copies
        })
    }

    fn warn_of_dense_copies(&self, inputs: &[Storage]) {
        static WARNED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        if inputs.iter().any(|input| input.is_sparse())
            && !self.name.starts_with("_backward")
            && WARNED.lock().insert(self.name)
            && settings::get::<u8>("MXNET_STORAGE_FALLBACK_LOG_VERBOSE") != Some(0)
        {
            settings::warn(&format!(
                "{} works on dense copies of its sparse inputs. \
                 MXNET_STORAGE_FALLBACK_LOG_VERBOSE=0 hides this",
                self.name
            ));
        }
    }

    fn keeps_zero(&self) -> bool {
        let attempt = || -> Result<bool> {
            let x = [Tensor::empty(&[1], DType::F64, Context::CPU)?];
            let (y, random) = ([x[0].scratch(&[1], DType::F64)?], Default::default());
            x[0].fill(0.0)?;
            self.compute(&Call { inputs: &x, outputs: &y, training: false, random })?;
            Ok(y[0].read::<f64>()?[0] == 0.0)
        };
        attempt().unwrap_or(false)
    }

    fn route(&self, inputs: &[Storage]) -> Option<(Storage, Routine)> {
        let all_are = |storage| inputs.iter().all(|&input| input == storage);
        Some(match (self.name, inputs) {
            ("_zeros" | "_zeros_without_dtype" | "_npi_zeros", _) => (Dense, elementwise::clear),
            ("zeros_like", &[like]) => (like, elementwise::clear),
            ("_copy" | "_copyto" | "BlockGrad" | "make_loss", &[storage])
            | ("_identity_with_attr_like_rhs", &[_, storage]) => (storage, elementwise::copy),
            ("cast_storage", _) => (self.params::<CastStorageParams>()?.stype, elementwise::copy),
            ("_scatter_plus_scalar" | "_scatter_minus_scalar", &[storage @ (RowSparse | Csr)]) => {
                (storage, elementwise::on_own_items)
            }
            (name, &[storage @ (RowSparse | Csr)])
                if OF_EACH_ELEMENT.split_whitespace().any(|listed| listed == name) =>
            {
                return self.keeps_zero().then_some((storage, elementwise::on_own_items));
            }
            ("_scatter_elemwise_div", [RowSparse, _]) => (RowSparse, elementwise::on_sparse_side),
            (
                "elemwise_mul",
                &[storage @ (RowSparse | Csr), Dense] | &[Dense, storage @ (RowSparse | Csr)],
            )
            | ("broadcast_mul" | "broadcast_div", &[storage @ Csr, Dense]) => {
                (storage, elementwise::on_sparse_side)
            }
            (
                "elemwise_add" | "elemwise_sub" | "elemwise_mul" | "_grad_add" | "_maximum"
                | "_minimum" | "_hypot",
                &[a @ (RowSparse | Csr), b],
            ) if a == b => (a, elementwise::on_union),
            ("add_n", _) if all_are(RowSparse) => (RowSparse, elementwise::sum_of_rows),
            ("elemwise_add" | "elemwise_sub" | "_grad_add", [Dense, RowSparse | Csr]) => {
                (Dense, elementwise::update)
            }
            (_, &[weight @ (Dense | RowSparse), RowSparse, ..])
                if self.name.ends_with("_update") =>
            {
                let is_lazy = optimizer::is_lazy(self, weight)?
                    && inputs[2..].iter().all(|&state| state == weight);
                (weight, if is_lazy { elementwise::update } else { on_dense_copies })
            }
            ("dot", &[a, b]) => product::route(self.params()?, a, b),
            ("sum" | "mean", [RowSparse | Csr]) => {
                (Dense, product::route_sum(self.params::<ReduceParams>()?, inputs[0])?)
            }
            ("norm", [RowSparse | Csr]) => {
                let p = self.params::<NormParams>()?;
                let of_all = p.axis.as_deref().is_none_or(<[_]>::is_empty) && !p.keepdims;
                return of_all.then_some((Dense, product::reduce_values));
            }
            ("_square_sum", [RowSparse]) => product::route_square_sum(self.params()?)?,
            (gradient::OF_SQUARE_SUM, _) => (RowSparse, gradient::of_square_sum),
            (item_gradient::OF_ITEMS, &[storage, ..]) => (storage, item_gradient::of_items),
            (gradient::OF_EMBEDDING, _) => (RowSparse, gradient::of_embedding),
            ("Embedding" | "_contrib_SparseEmbedding", [_, RowSparse]) => {
                (Dense, selection::look_up)
            }
            ("_sparse_retain", _) => (RowSparse, selection::retain),
            ("_contrib_getnnz", [Csr]) => (Dense, selection::count_stored),
            ("slice", [Csr]) if self.params::<SliceParams>()?.has_unit_steps() => {
                (Csr, selection::slice)
            }
            ("take", [Csr, Dense]) if self.params::<TakeParams>()?.axis == 0 => {
                (Csr, selection::take)
            }
            ("Concat", _) if all_are(Csr) && self.params::<ConcatParams>()?.dim == 0 => {
                (Csr, selection::concatenate)
            }
            _ => return None,
        })
    }
}
