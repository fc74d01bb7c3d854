//! The random choices that augment one image or order one epoch.

use rand_chacha::ChaCha8Rng;
use rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};

pub struct Draws(pub ChaCha8Rng);

impl Draws {
    pub fn from_key(key: [u64; 4]) -> Self {
        Self(ChaCha8Rng::from_seed(bytemuck::cast(key)))
    }

    fn bits(&mut self) -> u64 {
        rand_core::Rng::next_u64(&mut self.0)
    }

    /// The ends may be equal, or in either order.
    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * ((self.bits() >> 40) as f32 / (1 << 24) as f32)
    }

    pub fn around_zero(&mut self, reach: f32) -> f32 {
        self.between(-reach, reach)
    }

    pub fn chance(&mut self, probability: f32) -> bool {
        self.between(0.0, 1.0) < probability
    }

    /// One of `0..=last`.
    pub fn up_to(&mut self, last: usize) -> usize {
        ((u128::from(self.bits()) * (last as u128 + 1)) >> 64) as usize
    }

    pub fn normal(&mut self, deviation: f32) -> f32 {
        let standard: f32 = StandardNormal.sample(&mut self.0);
        deviation * standard
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.up_to(last)));
    }
}
