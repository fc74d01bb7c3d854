//! Operators that draw random numbers, and the densities of their distributions.

mod categorical;
mod classic;
mod densities;
mod laws;
mod numpy;

use super::prelude::*;
use crate::base::params::Params;
use crate::tensor::random::DRAW_COST;
use rand_chacha::ChaCha8Rng;
use rand_core::Rng;

/// A uniform draw from `[0, 1)`.
fn unit(generator: &mut ChaCha8Rng) -> f64 {
    (generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64
}

/// A shape that a caller asked for, in which nothing may be unknown.
fn requested(size: Option<&Tuple>) -> Result<&[i64]> {
    let size = size.map_or(&[][..], |size| size);
    ensure!(size.iter().all(|&extent| extent >= 0), "invalid shape {}", show(size));
    Ok(size)
}

fn drawing<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about).random().cost(|_, outputs| outputs[0].len().saturating_mul(DRAW_COST))
}

pub fn ops() -> Vec<OpDef> {
    [categorical::ops, classic::ops, densities::ops, numpy::ops]
        .iter()
        .flat_map(|ops| ops())
        .collect()
}
