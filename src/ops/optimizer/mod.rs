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

use super::OpDef;

pub fn ops() -> Vec<OpDef> {
    let families = [adam::ops, adaptive::ops, lamb::ops, sgd::ops, statistics::ops];
    families.iter().flat_map(|ops| ops()).collect()
}
