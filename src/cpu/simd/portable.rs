//! Vectors as plain arrays, for any processor.

use super::{MAX_LANES, Math, ROOT_HALF_BITS, Vector};
use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy)]
pub struct Portable<const LANES: usize>(pub(super) [f32; LANES]);

/// The vector whose lane `$i` is `$value`.
macro_rules! lanes {
    (|$i:ident| $value:expr) => {{
        let mut result = [0.0; LANES];
        let mut $i = 0;
        while $i < LANES {
            result[$i] = $value;
            $i += 1;
        }
        Portable(result)
    }};
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $op:tt),*) => {$(
        impl<const LANES: usize> $trait for Portable<LANES> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                lanes!(|i| self.0[i] $op other.0[i])
            }
        }
    )*};
}

arithmetic!(Add add +, Sub sub -, Mul mul *, Div div /);

impl<const LANES: usize> Math for Portable<LANES> {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    /// Not fused: without the instruction, a fused multiply-add is a slow library call.
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        other.if_less(self, self, other)
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.if_less(other, self, other)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        lanes!(|i| self.0[i].abs())
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        lanes!(|i| self.0[i].sqrt())
    }

    #[inline(always)]
    fn times_sign_of(self, other: Self) -> Self {
        lanes!(|i| f32::from_bits(self.0[i].to_bits() ^ other.0[i].to_bits() & 1 << 31))
    }

    #[inline(always)]
    fn exponent_and_mantissa(self) -> [Self; 2] {
        let exponent = |x: f32| (x.to_bits() as i32).wrapping_sub(ROOT_HALF_BITS) >> 23;
        let mantissa =
            |x: f32| f32::from_bits(x.to_bits().wrapping_sub((exponent(x) << 23) as u32));
        [lanes!(|i| exponent(self.0[i]) as f32), lanes!(|i| mantissa(self.0[i]))]
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanes!(|i| if self.0[i] < other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline(always)]
    fn exp2_of_whole(self) -> Self {
        // Adding 2^23 leaves the biased exponent in the low bits.
        lanes!(|i| f32::from_bits((self.0[i] + (127.0 + 8_388_608.0)).to_bits() << 23))
    }
}

impl<const LANES: usize> Vector for Portable<LANES> {
    const LANES: usize = LANES;
    const IS_NATIVE: bool = false;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: by the trait's contract.
        Self(unsafe { from.cast::<[f32; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: by the trait's contract.
        unsafe { to.cast::<[f32; LANES]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        let mut lanes = [0.0; LANES];
        // SAFETY: by the trait's contract.
        unsafe { from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count) };
        Self(lanes)
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: by the trait's contract.
        unsafe { to.copy_from_nonoverlapping(self.0.as_ptr(), count) }
    }

    #[inline(always)]
    unsafe fn load_unsigned(from: *const u8) -> Self {
        // SAFETY: by the trait's contract.
        let bytes = unsafe { from.cast::<[u8; LANES]>().read() };
        lanes!(|i| f32::from(bytes[i]))
    }

    #[inline(always)]
    unsafe fn load_signed(from: *const i8) -> Self {
        // SAFETY: by the trait's contract.
        let bytes = unsafe { from.cast::<[i8; LANES]>().read() };
        lanes!(|i| f32::from(bytes[i]))
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8) {
        // A float of this size has no bits for a fraction, so adding to it rounds.
        let shift = Self::splat(12_582_912.0);
        let bytes = ((self + shift) - shift).0.map(|whole| whole as i32 as u8);
        // SAFETY: by the trait's contract.
        unsafe { to.cast::<[u8; LANES]>().write(bytes) }
    }

    #[inline(always)]
    fn add_as_integers(self, other: Self) -> Self {
        lanes!(|i| f32::from_bits(self.0[i].to_bits().wrapping_add(other.0[i].to_bits())))
    }

    #[inline(always)]
    fn sub_as_integers(self, other: Self) -> Self {
        lanes!(|i| f32::from_bits(self.0[i].to_bits().wrapping_sub(other.0[i].to_bits())))
    }

    #[inline(always)]
    fn quarter_as_integers(self) -> Self {
        lanes!(|i| f32::from_bits((self.0[i].to_bits() as i32 >> 2) as u32))
    }

    #[inline(always)]
    fn nonzero_lanes(self) -> u32 {
        (0..LANES).fold(0, |bits, i| bits | u32::from(self.0[i] != 0.0) << i)
    }

    #[inline(always)]
    fn swapped(self, pattern: usize) -> Self {
        lanes!(|i| self.0[(i ^ pattern) % LANES])
    }

    #[inline(always)]
    fn transposed(rows: [Self; MAX_LANES]) -> [Self; MAX_LANES] {
        let mut columns = rows;
        for (j, column) in columns.iter_mut().enumerate().take(LANES) {
            *column = lanes!(|i| rows[i].0[j]);
        }
        columns
    }
}
