//! NEON vectors, which every 64-bit Arm processor has.

use super::{MAX_LANES, Math, ROOT_HALF_BITS, Vector};
use std::arch::aarch64::*;
use std::arch::asm;
use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy)]
pub struct Neon(pub(super) float32x4_t);

macro_rules! intrinsics {
    ($($($word:ident)+($($arguments:tt)*) $(-> $result:ty)? => $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($word)+($($arguments)*) $(-> $result)? {
            // SAFETY: the processor has NEON, and pointers are as the trait's contract says.
            unsafe { $body }
        }
    )*};
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl $trait for Neon {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self => Self($intrinsic(self.0, other.0)); }
        }
    )*};
}

arithmetic!(Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Neon {
    intrinsics! {
        fn bits(self) -> int32x4_t => vreinterpretq_s32_f32(self.0);
        fn from_bits(bits: int32x4_t) -> Self => Self(vreinterpretq_f32_s32(bits));
        unsafe fn four_bytes(from: *const u8) -> uint32x2_t => vdup_n_u32(from.cast::<u32>().read_unaligned());
    }
}

impl Math for Neon {
    intrinsics! {
        fn splat(value: f32) -> Self => Self(vdupq_n_f32(value));
        fn mul_add(self, factor: Self, addend: Self) -> Self => Self(vfmaq_f32(addend.0, self.0, factor.0));
        // NEON's own maxima and minima treat NaN in other ways.
        fn max(self, other: Self) -> Self => other.if_less(self, self, other);
        fn min(self, other: Self) -> Self => self.if_less(other, self, other);
        fn abs(self) -> Self => Self(vabsq_f32(self.0));
        fn sqrt(self) -> Self => Self(vsqrtq_f32(self.0));
        fn times_sign_of(self, other: Self) -> Self =>
            Self::from_bits(veorq_s32(self.bits(), vandq_s32(other.bits(), vdupq_n_s32(i32::MIN))));
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =>
            Self(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0));
        fn exp2_of_whole(self) -> Self =>
            Self::from_bits(vshlq_n_s32::<23>(vaddq_s32(vcvtnq_s32_f32(self.0), vdupq_n_s32(127))));
        fn exponent_and_mantissa(self) -> [Self; 2] => {
            let exponent = vshrq_n_s32::<23>(vsubq_s32(self.bits(), vdupq_n_s32(ROOT_HALF_BITS)));
            let mantissa = vsubq_s32(self.bits(), vshlq_n_s32::<23>(exponent));
            [Self(vcvtq_f32_s32(exponent)), Self::from_bits(mantissa)]
        };
    }
}

impl Vector for Neon {
    const LANES: usize = 4;

    intrinsics! {
        unsafe fn load(from: *const f32) -> Self => Self(vld1q_f32(from));
        unsafe fn store(self, to: *mut f32) => vst1q_f32(to, self.0);
        unsafe fn load_first(from: *const f32, count: usize) -> Self => match count {
            0 => Self::zero(),
            1 => Self(vld1q_lane_f32::<0>(from, vdupq_n_f32(0.0))),
            2 => Self(vcombine_f32(vld1_f32(from), vdup_n_f32(0.0))),
            3 => Self(vld1q_lane_f32::<2>(from.add(2), vcombine_f32(vld1_f32(from), vdup_n_f32(0.0)))),
            _ => Self::load(from),
        };
        unsafe fn store_first(self, to: *mut f32, count: usize) => {
            if count & 2 != 0 {
                vst1_f32(to, vget_low_f32(self.0));
            }
            match count {
                1 => vst1q_lane_f32::<0>(to, self.0),
                3 => vst1q_lane_f32::<2>(to.add(2), self.0),
                _ => {}
            }
        };
        unsafe fn load_unsigned(from: *const u8) -> Self => {
            let shorts = vmovl_u8(vreinterpret_u8_u32(Self::four_bytes(from)));
            Self(vcvtq_f32_u32(vmovl_u16(vget_low_u16(shorts))))
        };
        unsafe fn load_signed(from: *const i8) -> Self => {
            let shorts = vmovl_s8(vreinterpret_s8_u32(Self::four_bytes(from.cast())));
            Self(vcvtq_f32_s32(vmovl_s16(vget_low_s16(shorts))))
        };
        unsafe fn store_bytes(self, to: *mut u8) => {
            let shorts = vmovn_s32(vcvtnq_s32_f32(self.0));
            let bytes = vreinterpret_u32_s8(vmovn_s16(vcombine_s16(shorts, shorts)));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(bytes))
        };
        fn add_as_integers(self, other: Self) -> Self => Self::from_bits(vaddq_s32(self.bits(), other.bits()));
        fn sub_as_integers(self, other: Self) -> Self => Self::from_bits(vsubq_s32(self.bits(), other.bits()));
        fn quarter_as_integers(self) -> Self => Self::from_bits(vshrq_n_s32::<2>(self.bits()));
        // The compiler would copy the factor to every lane, which takes a turn of the multipliers.
        // It is not `pure`, since the compiler would then load far ahead and run out of registers.
        fn add_multiple(self, of: Self, factor: f32) -> Self => {
            let mut sum = self.0;
            asm!("fmla {:v}.4s, {:v}.4s, {:v}.s[0]", inout(vreg) sum, in(vreg) of.0, in(vreg) factor,
                options(nomem, nostack, preserves_flags));
            Self(sum)
        };
        fn in_step(vectors: [Self; 3]) -> [Self; 3] => {
            let [Self(mut a), Self(mut b), Self(mut c)] = vectors;
            asm!("/* {:v} {:v} {:v} */", inout(vreg) a, inout(vreg) b, inout(vreg) c,
                options(pure, nomem, nostack, preserves_flags));
            [Self(a), Self(b), Self(c)]
        };
        fn nonzero_lanes(self) -> u32 =>
            vaddvq_u32(vbicq_u32(vld1q_u32([1, 2, 4, 8].as_ptr()), vceqzq_f32(self.0)));
        fn swapped(self, pattern: usize) -> Self => {
            let pairs = if pattern & 1 != 0 { vrev64q_f32(self.0) } else { self.0 };
            Self(if pattern & 2 != 0 { vextq_f32::<2>(pairs, pairs) } else { pairs })
        };
        fn transposed(rows: [Self; MAX_LANES]) -> [Self; MAX_LANES] => {
            let ([Self(a), Self(b), Self(c), Self(d), ..], mut columns) = (rows, rows);
            let (low, high) = ([vzip1q_f32(a, c), vzip1q_f32(b, d)], [vzip2q_f32(a, c), vzip2q_f32(b, d)]);
            [columns[0], columns[1]] = [Self(vzip1q_f32(low[0], low[1])), Self(vzip2q_f32(low[0], low[1]))];
            [columns[2], columns[3]] = [Self(vzip1q_f32(high[0], high[1])), Self(vzip2q_f32(high[0], high[1]))];
            columns
        };
    }
}
