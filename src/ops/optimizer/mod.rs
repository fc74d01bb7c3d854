//! Optimizer updates. Each is a `Formula` for one element, which its plain, mixed-precision and
//! multi-tensor operators share.

mod adam;
mod adaptive;
mod blocks;
mod form;
mod lamb;
mod pass;
mod sgd;
mod statistics;
mod traced;

use super::{OpDef, OpInstance};
use crate::base::Storage;

/// For an update that takes a row-sparse gradient: whether it leaves the other rows alone.
pub fn is_lazy(op: &OpInstance, weight: Storage) -> Option<bool> {
    match op.name {
        "sgd_update" => op.params::<sgd::SgdParams>().map(|p| p.lazy_update),
        "sgd_mom_update" => op.params::<sgd::MomentumParams>().map(|p| p.lazy_update),
        "adam_update" => op.params::<adam::AdamParams>().map(|p| p.lazy_update),
        "ftrl_update" => Some(weight.is_sparse()),
        "_sparse_adagrad_update" | "_contrib_group_adagrad_update" => Some(true),
        _ => None,
    }
}

pub fn ops() -> Vec<OpDef> {
    let families = [adam::ops, adaptive::ops, lamb::ops, sgd::ops, statistics::ops];
    families.iter().flat_map(|ops| ops()).collect()
}
