//! `REMX_ENGINE_SEED`, which delays and reorders ready tasks to bring out faults of ordering.

use crate::base::settings;
use crate::base::sync::Mutex;
use once_cell::sync::Lazy;
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};
use std::time::Duration;

/// Used only under the scheduler's lock, so that a fork never finds it held.
static DICE: Lazy<Option<Mutex<ChaCha8Rng>>> = Lazy::new(|| {
    settings::get("REMX_ENGINE_SEED").map(|seed| Mutex::new(ChaCha8Rng::seed_from_u64(seed)))
});

/// A number below `sides`, or 0 without a seed.
pub fn roll(sides: usize) -> usize {
    DICE.as_ref().map_or(0, |dice| dice.lock().next_u32() as usize % sides.max(1))
}

/// Mostly none.
pub fn delay() -> Duration {
    Duration::from_micros(if roll(8) == 1 { roll(500) as u64 } else { 0 })
}
