//! A few vectors that go through a calculation in step.
//!
//! Each operation of a polynomial waits for the one before it, and a processor looks too short a way
//! ahead to find the next vector's. With their operations interleaved it is kept busy.

use super::{Math, Vector};
use std::ops::{Add, Div, Mul, Sub};

const COUNT: usize = 3;

#[derive(Clone, Copy)]
pub struct Several<V>(pub [V; COUNT]);

/// The value whose vector `$i` is `$value`.
macro_rules! each {
    (|$i:ident| $value:expr) => {
        Several([
            {
                let $i = 0;
                $value
            },
            {
                let $i = 1;
                $value
            },
            {
                let $i = 2;
                $value
            },
        ])
    };
}

impl<V: Vector> Several<V> {
    pub const LANES: usize = COUNT * V::LANES;

    /// # Safety
    /// As for `Vector::load_up_to`.
    #[inline(always)]
    pub unsafe fn load_up_to(from: *const f32, count: usize) -> Self {
        // SAFETY: by the contract above.
        unsafe {
            if count >= Self::LANES {
                return each!(|i| V::load(from.add(i * V::LANES)));
            }
            each!(|i| if i * V::LANES < count {
                V::load_up_to(from.add(i * V::LANES), count - i * V::LANES)
            } else {
                V::zero()
            })
        }
    }

    /// # Safety
    /// As for `Vector::store_up_to`.
    #[inline(always)]
    pub unsafe fn store_up_to(self, to: *mut f32, count: usize) {
        for (at, vector) in (0..).step_by(V::LANES).zip(self.0) {
            // SAFETY: by the contract above.
            unsafe {
                if count >= Self::LANES {
                    vector.store(to.add(at));
                } else if at < count {
                    vector.store_up_to(to.add(at), count - at);
                }
            }
        }
    }
}

macro_rules! methods {
    ($($name:ident($($argument:ident),*))*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> Self {
            each!(|i| self.0[i].$name($($argument.0[i]),*))
        }
    )*};
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident),*) => {$(
        impl<V: Math> $trait for Several<V> {
            type Output = Self;
            methods!($method(other));
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector> Math for Several<V> {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([V::splat(value); COUNT])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(V::in_step(each!(|i| self.0[i].mul_add(factor.0[i], addend.0[i])).0))
    }

    methods! {
        max(other) min(other) abs() sqrt() times_sign_of(other)
        if_less(other, then, otherwise) exp2_of_whole()
    }

    #[inline(always)]
    fn exponent_and_mantissa(self) -> [Self; 2] {
        let both = each!(|i| self.0[i].exponent_and_mantissa());
        [each!(|i| both.0[i][0]), each!(|i| both.0[i][1])]
    }
}
