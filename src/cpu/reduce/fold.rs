//! The ways of folding values into one, on scalars and on vectors.

use crate::cpu::binary::Arithmetic;
use crate::cpu::elementwise::BLOCK;
use crate::cpu::simd::{MAX_LANES, Vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Sum,
    SumOfMagnitudes,
    /// Of the distances from a centre.
    SumOfSquares,
    /// NaN if any value is.
    Max,
    /// NaN if any value is.
    Min,
    /// Passes over NaN, as do the others named so.
    MaxOfNumbers,
    SumOfNumbers,
    Product,
    ProductOfNumbers,
}

/// Evaluates `$body` with `$fold` as a constant out of the listed ones, so that the loops in it
/// are compiled for each without a branch.
macro_rules! with_constant_fold {
    ($fold:ident in [$($variant:ident),*] => $body:expr) => {
        match $fold {
            $(Fold::$variant => {
                let $fold = Fold::$variant;
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("this kernel cannot do {other:?}"),
        }
    };
}

pub(crate) use with_constant_fold;

#[inline(always)]
#[allow(clippy::eq_op)] // The test for NaN that integers pass too.
pub fn is_nan<T: PartialEq + Copy>(value: T) -> bool {
    value != value
}

impl Fold {
    pub fn has_vector_form(self) -> bool {
        !matches!(self, Self::SumOfNumbers | Self::Product | Self::ProductOfNumbers)
    }

    /// The result for no values.
    #[inline(always)]
    pub fn start<T: Arithmetic>(self) -> T {
        T::from_f64(match self {
            Self::Max | Self::MaxOfNumbers => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
            Self::Product | Self::ProductOfNumbers => 1.0,
            _ => 0.0,
        })
    }

    /// The fold that joins partial results of this one.
    #[inline(always)]
    pub fn of_partials(self) -> Self {
        match self {
            Self::SumOfMagnitudes | Self::SumOfSquares | Self::SumOfNumbers => Self::Sum,
            Self::ProductOfNumbers => Self::Product,
            other => other,
        }
    }

    #[inline(always)]
    pub fn step<T: Arithmetic>(self, total: T, x: T, centre: T) -> T {
        match self {
            Self::SumOfNumbers | Self::ProductOfNumbers if is_nan(x) => total,
            Self::SumOfMagnitudes if x < T::default() => total.minus(x),
            Self::Sum | Self::SumOfNumbers | Self::SumOfMagnitudes => total.plus(x),
            Self::SumOfSquares => total.plus(x.minus(centre).times(x.minus(centre))),
            Self::Product | Self::ProductOfNumbers => total.times(x),
            Self::Max if x > total || is_nan(x) => x,
            Self::Min if x < total || is_nan(x) => x,
            Self::MaxOfNumbers if x > total => x,
            Self::Max | Self::Min | Self::MaxOfNumbers => total,
        }
    }

    #[inline(always)]
    pub fn join<T: Arithmetic>(self, a: T, b: T) -> T {
        self.of_partials().step(a, b, T::default())
    }

    #[inline(always)]
    pub fn step_lanes<V: Vector>(self, total: V, x: V, centre: V) -> V {
        match self {
            Self::Sum => total + x,
            Self::SumOfMagnitudes => total + x.abs(),
            Self::SumOfSquares => (x - centre).mul_add(x - centre, total),
            // Only the magnitude of NaN is not above -1.
            Self::Max => V::splat(-1.0).if_less(x.abs(), x.max(total), x),
            Self::Min => V::splat(-1.0).if_less(x.abs(), x.min(total), x),
            Self::MaxOfNumbers => x.max(total),
            _ => unreachable!("the fold has no vector form"),
        }
    }

    /// Joins the lanes of a vector of partial results.
    #[inline(always)]
    pub fn join_lanes<V: Vector>(self, partials: V) -> f32 {
        let mut lanes = [0.0; MAX_LANES];
        partials.write(&mut lanes);
        let mut half = V::LANES / 2;
        while half > 0 {
            for lane in 0..half {
                lanes[lane] = self.join(lanes[lane], lanes[lane + half]);
            }
            half /= 2;
        }
        lanes[0]
    }

    /// Folds values that are few enough to be added up in float32.
    #[inline(always)]
    pub fn block<V: Vector>(self, values: &[f32], centre: f32) -> f32 {
        let (mut total, centre) = (V::splat(self.start()), V::splat(centre));
        let mut fours = values.chunks_exact(4 * V::LANES);
        if fours.len() > 0 {
            // Four chains, to hide the latency of a step.
            let mut totals = [total; 4];
            for four in &mut fours {
                for (chain, total) in totals.iter_mut().enumerate() {
                    *total = self.step_lanes(*total, V::read(&four[chain * V::LANES..]), centre);
                }
            }
            let (join, [a, b, c, d]) = (self.of_partials(), totals);
            let (left, right) = (join.step_lanes(a, b, centre), join.step_lanes(c, d, centre));
            total = join.step_lanes(left, right, centre);
        }
        let mut ones = fours.remainder().chunks_exact(V::LANES);
        for one in &mut ones {
            total = self.step_lanes(total, V::read(one), centre);
        }
        let tail = ones.remainder();
        if !tail.is_empty() {
            total = first_lanes(tail.len(), self.step_lanes(total, V::read(tail), centre), total);
        }
        self.join_lanes(total)
    }

    /// Folds any number of values accurately.
    #[inline(always)]
    pub fn row<V: Vector>(self, values: &[f32], centre: f32) -> f64 {
        let mut total = self.start();
        for block in values.chunks(BLOCK) {
            total = self.join(total, self.block::<V>(block, centre).into());
        }
        total
    }
}

/// The first `count` lanes of `first`, and the others of `rest`.
#[inline(always)]
pub fn first_lanes<V: Vector>(count: usize, first: V, rest: V) -> V {
    const NUMBERS: [f32; MAX_LANES] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    V::read(&NUMBERS).if_less(V::splat(count.min(MAX_LANES) as i32 as f32), first, rest)
}
