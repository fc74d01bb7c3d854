//! AVX2 and AVX-512 vectors. Only `vectorized!` names these types, after checking the processor.

use super::Vector;
use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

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

impl Vector for Avx2 {
    const LANES: usize = 8;

    intrinsics! {
        fn splat(value: f32) -> Self => Self(_mm256_set1_ps(value));
        unsafe fn load(from: *const f32) -> Self => Self(_mm256_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) => _mm256_storeu_ps(to, self.0);
        unsafe fn load_first(from: *const f32, count: usize) -> Self =>
            Self(_mm256_maskload_ps(from, Self::first(count)));
        unsafe fn store_first(self, to: *mut f32, count: usize) =>
            _mm256_maskstore_ps(to, Self::first(count), self.0);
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

impl Avx512 {
    #[inline(always)]
    fn first(count: usize) -> __mmask16 {
        ((1u32 << count) - 1) as __mmask16
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;

    intrinsics! {
        fn splat(value: f32) -> Self => Self(_mm512_set1_ps(value));
        unsafe fn load(from: *const f32) -> Self => Self(_mm512_loadu_ps(from));
        unsafe fn store(self, to: *mut f32) => _mm512_storeu_ps(to, self.0);
        unsafe fn load_first(from: *const f32, count: usize) -> Self =>
            Self(_mm512_maskz_loadu_ps(Self::first(count), from));
        unsafe fn store_first(self, to: *mut f32, count: usize) =>
            _mm512_mask_storeu_ps(to, Self::first(count), self.0);
        fn mul_add(self, factor: Self, addend: Self) -> Self =>
            Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn max(self, other: Self) -> Self => Self(_mm512_max_ps(self.0, other.0));
        fn min(self, other: Self) -> Self => Self(_mm512_min_ps(self.0, other.0));
        fn abs(self) -> Self => Self(_mm512_abs_ps(self.0));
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
