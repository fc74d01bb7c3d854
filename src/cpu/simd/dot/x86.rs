//! The dot products of AVX2 and AVX-512.

use super::super::Math;
use super::super::x86::{Avx2, Avx512};
use super::{Dot, DotKernel};
use std::arch::asm;
use std::arch::x86_64::*;

/// The sums are added by `asm!`, since the compiler would regroup a chain of integer additions
/// and run out of registers.
macro_rules! dot {
    ($name:ident: $vector:ident($register:ty, $class:ident), $features:literal,
        [$($line:literal),+] $(with $product:ident)?, |$sums:ident| $float:expr
    ) => {
        pub struct $name;

        impl $name {
            /// # Safety
            /// The processor must have the features, and the kernel's own contract must hold.
            #[target_feature(enable = $features)]
            #[inline(never)]
            pub unsafe fn enter(kernel: impl DotKernel) {
                // SAFETY: by the contract above.
                unsafe { kernel.run::<Self>() }
            }

            #[target_feature(enable = $features)]
            #[inline]
            fn add(mut sums: $register, a: $register, b: $register) -> $register {
                // SAFETY: it changes only the registers that it names.
                unsafe {
                    asm!($($line),+, sums = inout($class) sums, a = in($class) a, b = in($class) b,
                        $($product = lateout($class) _,)? options(pure, nomem, nostack, preserves_flags))
                };
                sums
            }
        }

        impl Dot for $name {
            type V = $vector;

            #[inline(always)]
            fn add_products(sums: $vector, a: f32, b: $vector) -> $vector {
                // SAFETY: only `enter` names this type to a kernel.
                $vector(unsafe { Self::add(sums.0, $vector::splat(a).0, b.0) })
            }

            #[inline(always)]
            fn to_floats($vector($sums): $vector) -> $vector {
                // SAFETY: as above.
                #[allow(unused_unsafe)]
                $vector(unsafe { $float })
            }
        }
    };
}

dot!(Avx2Shorts: Avx2(__m256, ymm_reg), "avx2,fma",
    ["vpmaddwd {product}, {a}, {b}", "vpaddd {sums}, {sums}, {product}"] with product,
    |sums| _mm256_cvtepi32_ps(_mm256_castps_si256(sums)));
dot!(Avx2Bytes: Avx2(__m256, ymm_reg), "avx2,fma,avxvnni",
    ["{{vex}} vpdpbusd {sums}, {a}, {b}"],
    |sums| _mm256_cvtepi32_ps(_mm256_castps_si256(sums)));
dot!(Avx512Shorts: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx2,fma",
    ["vpmaddwd {product}, {a}, {b}", "vpaddd {sums}, {sums}, {product}"] with product,
    |sums| _mm512_cvtepi32_ps(_mm512_castps_si512(sums)));
dot!(Avx512Bytes: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx512vnni,avx2,fma",
    ["vpdpbusd {sums}, {a}, {b}"],
    |sums| _mm512_cvtepi32_ps(_mm512_castps_si512(sums)));
dot!(Avx512Halves: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx512bf16,avx2,fma",
    ["vdpbf16ps {sums}, {a}, {b}"],
    |sums| sums);
