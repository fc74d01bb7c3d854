//! AVX2 and AVX-512 vectors. Only `vectorized!` names these types, after checking the processor.

use super::{MAX_LANES, Math, ROOT_HALF_BITS, Vector};
use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy)]
pub struct Avx2(pub(super) __m256);

#[derive(Clone, Copy)]
pub struct Avx512(pub(super) __m512);

/// Methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($($($keyword:ident)+ ($($args:tt)*) $(-> $result:ty)? => $body:expr;)*) => {$(
        #[inline(always)]
        $($keyword)+($($args)*) $(-> $result)? {
            // SAFETY: the processor has the instructions, and callers vouch for any pointer.
            unsafe { $body }
        }
    )*};
}

macro_rules! arithmetic {
    ($type:ident: $($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl $trait for $type {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self => Self($intrinsic(self.0, other.0)); }
        }
    )*};
}

/// Transposes the 4x4 squares that the four vectors from each `$first` form, 128 bits at a time.
macro_rules! interleaved {
    ($rows:ident, $($first:literal)*, $low:ident, $high:ident) => {{
        let mut result = $rows;
        $(
            let (a, b, c, d) = ($rows[$first].0, $rows[$first + 1].0, $rows[$first + 2].0, $rows[$first + 3].0);
            let (low_ac, high_ac, low_bd, high_bd) = ($low(a, c), $high(a, c), $low(b, d), $high(b, d));
            result[$first] = Self($low(low_ac, low_bd));
            result[$first + 1] = Self($high(low_ac, low_bd));
            result[$first + 2] = Self($low(high_ac, high_bd));
            result[$first + 3] = Self($high(high_ac, high_bd));
        )*
        result
    }};
}

/// An empty instruction that claims to change all three registers.
macro_rules! in_step {
    ($register:ty, $class:ident, $feature:literal) => {
        #[inline(always)]
        fn in_step(vectors: [Self; 3]) -> [Self; 3] {
            #[inline]
            #[target_feature(enable = $feature)]
            fn tie([mut a, mut b, mut c]: [$register; 3]) -> [$register; 3] {
                // SAFETY: it does nothing.
                unsafe {
                    asm!("/* {} {} {} */", inout($class) a, inout($class) b, inout($class) c, options(pure, nomem, nostack, preserves_flags))
                };
                [a, b, c]
            }
            // SAFETY: the processor has the registers.
            let [a, b, c] = unsafe { tie([vectors[0].0, vectors[1].0, vectors[2].0]) };
            [Self(a), Self(b), Self(c)]
        }
    };
}

arithmetic!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps);
arithmetic!(Avx2: Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
arithmetic!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps);
arithmetic!(Avx512: Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Avx2 {
    intrinsics! {
        fn first(count: usize) -> __m256i =>
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    }
}

impl Math for Avx2 {
    intrinsics! {
        fn splat(value: f32) -> Self => Self(_mm256_set1_ps(value));
        fn sqrt(self) -> Self => Self(_mm256_sqrt_ps(self.0));
        fn times_sign_of(self, other: Self) -> Self =>
            Self(_mm256_xor_ps(self.0, _mm256_and_ps(other.0, _mm256_set1_ps(-0.0))));
        fn exponent_and_mantissa(self) -> [Self; 2] => {
            let bits = _mm256_castps_si256(self.0);
            let exponent = _mm256_srai_epi32::<23>(_mm256_sub_epi32(bits, _mm256_set1_epi32(ROOT_HALF_BITS)));
            let mantissa = _mm256_sub_epi32(bits, _mm256_slli_epi32::<23>(exponent));
            [Self(_mm256_cvtepi32_ps(exponent)), Self(_mm256_castsi256_ps(mantissa))]
        };
        fn mul_add(self, factor: Self, addend: Self) -> Self =>
            Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self => Self(_mm256_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self => Self(_mm256_min_ps(self.0, other.0));
        fn abs(self) -> Self => Self(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0));
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =>
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)));
        fn exp2_of_whole(self) -> Self => {
            let biased = _mm256_add_epi32(_mm256_cvtps_epi32(self.0), _mm256_set1_epi32(127));
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(biased)))
        };
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;

    in_step!(__m256, ymm_reg, "avx");

    intrinsics! {
        unsafe fn load(from: *const f32) -> Self => Self(_mm256_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) => _mm256_storeu_ps(to, self.0);
        unsafe fn load_first(from: *const f32, count: usize) -> Self =>
            Self(_mm256_maskload_ps(from, Self::first(count)));
        // In pieces, since a masked store takes AMD's processors dozens of cycles.
        unsafe fn store_first(self, to: *mut f32, count: usize) => {
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                rest = _mm256_extractf128_ps::<1>(self.0);
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.add(count & 4).cast(), _mm_castps_si128(rest));
                rest = _mm_movehl_ps(rest, rest);
            }
            if count & 1 != 0 {
                _mm_store_ss(to.add(count & 6), rest);
            }
        };
        unsafe fn load_unsigned(from: *const u8) -> Self =>
            Self(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))));
        unsafe fn load_signed(from: *const i8) -> Self =>
            Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))));
        unsafe fn store_bytes(self, to: *mut u8) => {
            // Each half gathers its four low bytes, and the two are then joined.
            let picks = _mm256_setr_epi32(0x0c08_0400, -1, -1, -1, -1, 0x0c08_0400, -1, -1);
            let halves = _mm256_shuffle_epi8(_mm256_cvtps_epi32(self.0), picks);
            _mm_storel_epi64(to.cast(), _mm_or_si128(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves)))
        };
        fn add_as_integers(self, other: Self) -> Self =>
            Self(_mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self.0), _mm256_castps_si256(other.0))));
        fn sub_as_integers(self, other: Self) -> Self =>
            Self(_mm256_castsi256_ps(_mm256_sub_epi32(_mm256_castps_si256(self.0), _mm256_castps_si256(other.0))));
        fn quarter_as_integers(self) -> Self =>
            Self(_mm256_castsi256_ps(_mm256_srai_epi32::<2>(_mm256_castps_si256(self.0))));
        fn nonzero_lanes(self) -> u32 => {
            let mut bits = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, _mm256_setzero_ps()));
            // The compiler would join the masks of several vectors by slow shuffles.
            asm!("/* {:e} */", inout(reg) bits, options(pure, nomem, nostack, preserves_flags));
            bits as u32
        };
        fn swapped(self, pattern: usize) -> Self => {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            Self(_mm256_permutevar8x32_ps(self.0, _mm256_xor_si256(lanes, _mm256_set1_epi32(pattern as i32))))
        };
        fn transposed(rows: [Self; MAX_LANES]) -> [Self; MAX_LANES] => {
            let rows = interleaved!(rows, 0 4, _mm256_unpacklo_ps, _mm256_unpackhi_ps);
            let mut columns = rows;
            for i in 0..4 {
                columns[i] = Self(_mm256_permute2f128_ps::<0x20>(rows[i].0, rows[i + 4].0));
                columns[i + 4] = Self(_mm256_permute2f128_ps::<0x31>(rows[i].0, rows[i + 4].0));
            }
            columns
        };
    }
}

impl Avx512 {
    #[inline(always)]
    fn first(count: usize) -> __mmask16 {
        ((1u32 << count) - 1) as __mmask16
    }
}

impl Math for Avx512 {
    intrinsics! {
        fn splat(value: f32) -> Self => Self(_mm512_set1_ps(value));
        fn mul_add(self, factor: Self, addend: Self) -> Self =>
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self => Self(_mm512_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self => Self(_mm512_min_ps(self.0, other.0));
        fn abs(self) -> Self => Self(_mm512_abs_ps(self.0));
        fn sqrt(self) -> Self => Self(_mm512_sqrt_ps(self.0));
        fn times_sign_of(self, other: Self) -> Self => {
            let sign = _mm512_and_si512(_mm512_castps_si512(other.0), _mm512_set1_epi32(i32::MIN));
            Self(_mm512_castsi512_ps(_mm512_xor_si512(_mm512_castps_si512(self.0), sign)))
        };
        fn exponent_and_mantissa(self) -> [Self; 2] => {
            let bits = _mm512_castps_si512(self.0);
            let exponent = _mm512_srai_epi32::<23>(_mm512_sub_epi32(bits, _mm512_set1_epi32(ROOT_HALF_BITS)));
            let mantissa = _mm512_sub_epi32(bits, _mm512_slli_epi32::<23>(exponent));
            [Self(_mm512_cvtepi32_ps(exponent)), Self(_mm512_castsi512_ps(mantissa))]
        };
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self => {
            let less = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
            Self(_mm512_mask_blend_ps(less, otherwise.0, then.0))
        };
        fn exp2_of_whole(self) -> Self => {
            let biased = _mm512_add_epi32(_mm512_cvtps_epi32(self.0), _mm512_set1_epi32(127));
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(biased)))
        };
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;

    in_step!(__m512, zmm_reg, "avx512f");

    intrinsics! {
        unsafe fn load(from: *const f32) -> Self => Self(_mm512_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) => _mm512_storeu_ps(to, self.0);
        // Half a vector is common, and a masked load of it waits for a masked store to its neighbour.
        unsafe fn load_first(from: *const f32, count: usize) -> Self => match count {
            8 => Self(_mm512_zextps256_ps512(_mm256_loadu_ps(from))),
            _ => Self(_mm512_maskz_loadu_ps(Self::first(count), from)),
        };
        unsafe fn store_first(self, to: *mut f32, count: usize) => match count {
            8 => _mm256_storeu_ps(to, _mm512_castps512_ps256(self.0)),
            _ => _mm512_mask_storeu_ps(to, Self::first(count), self.0),
        };
        unsafe fn load_unsigned(from: *const u8) -> Self =>
            Self(_mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))));
        unsafe fn load_signed(from: *const i8) -> Self =>
            Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))));
        unsafe fn store_bytes(self, to: *mut u8) =>
            _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(self.0)));
        unsafe fn load_first_bytes(from: *const u8, count: usize, are_signed: bool) -> Self => {
            let bytes = _mm_maskz_loadu_epi8(Self::first(count), from.cast());
            Self(_mm512_cvtepi32_ps(if are_signed { _mm512_cvtepi8_epi32(bytes) } else { _mm512_cvtepu8_epi32(bytes) }))
        };
        unsafe fn store_first_bytes(self, to: *mut u8, count: usize) =>
            _mm_mask_storeu_epi8(to.cast(), Self::first(count), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(self.0)));
        fn add_as_integers(self, other: Self) -> Self =>
            Self(_mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))));
        fn sub_as_integers(self, other: Self) -> Self =>
            Self(_mm512_castsi512_ps(_mm512_sub_epi32(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))));
        fn quarter_as_integers(self) -> Self =>
            Self(_mm512_castsi512_ps(_mm512_srai_epi32::<2>(_mm512_castps_si512(self.0))));
        fn nonzero_lanes(self) -> u32 =>
            _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self.0, _mm512_setzero_ps()).into();
        fn swapped(self, pattern: usize) -> Self => {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            Self(_mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(pattern as i32)), self.0))
        };
        fn transposed(rows: [Self; MAX_LANES]) -> [Self; MAX_LANES] => {
            let rows = interleaved!(rows, 0 4 8 12, _mm512_unpacklo_ps, _mm512_unpackhi_ps);
            let mut columns = rows;
            for i in 0..4 {
                let (a, b, c, d) = (rows[i].0, rows[i + 4].0, rows[i + 8].0, rows[i + 12].0);
                let (even_ab, odd_ab) = (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b));
                let (even_cd, odd_cd) = (_mm512_shuffle_f32x4::<0x88>(c, d), _mm512_shuffle_f32x4::<0xdd>(c, d));
                columns[i] = Self(_mm512_shuffle_f32x4::<0x88>(even_ab, even_cd));
                columns[i + 4] = Self(_mm512_shuffle_f32x4::<0x88>(odd_ab, odd_cd));
                columns[i + 8] = Self(_mm512_shuffle_f32x4::<0xdd>(even_ab, even_cd));
                columns[i + 12] = Self(_mm512_shuffle_f32x4::<0xdd>(odd_ab, odd_cd));
            }
            columns
        };
    }
}
