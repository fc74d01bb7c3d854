//! The dot products of AVX2 and AVX-512.

use super::super::Math;
use super::super::x86::{Avx2, Avx512};
use super::{Dot, DotKernel};
use std::arch::asm;
use std::arch::x86_64::*;

/// Sixteen-bit ones, for adding neighbouring lanes. They are read from memory, since the sums of AVX2
/// leave no register for them.
#[repr(align(64))]
struct Ones(#[allow(dead_code)] [i16; 32]);

static ONES: Ones = Ones([1; 32]);

macro_rules! in_order {
    ($a:literal, $b:literal) => {
        concat!($a, ", ", $b)
    };
}

macro_rules! exchanged {
    ($a:literal, $b:literal) => {
        concat!($b, ", ", $a)
    };
}

/// The sums are added by `asm!`, since the compiler would regroup a chain of integer additions
/// and run out of registers.
///
/// Without a single instruction for it, `$multiply` and `$widen` make the products. Those of two
/// vectors go in step, which shares them out better among the ports of a core.
macro_rules! dot {
    ($name:ident: $vector:ident($register:ty, $class:ident), $features:literal, $float:expr,
        $(in one: $add:literal)? $(in steps: $multiply:literal $order:ident $(then $widen:literal)?)?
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
            pub(super) fn add(mut sums: $register, a: $register, b: $register) -> $register {
                // SAFETY: it reads only the ones, and changes only the registers that it names.
                unsafe {
                    $(asm!(concat!($add, " {}, {}, {}"), inout($class) sums, in($class) a, in($class) b,
                        options(pure, nomem, nostack, preserves_flags));)?
                    // With no type, LLVM gives the product a register that does not exist.
                    $(let _product: $register;
                    asm!(concat!($multiply, " {product}, ", $order!("{a}", "{b}")),
                        $(concat!($widen, " {product}, {product}, [{ones}]"),)?
                        "vpaddd {sums}, {sums}, {product}",
                        sums = inout($class) sums, a = in($class) a, b = in($class) b, product = lateout($class) _product,
                        $(ones = in(reg) { let _ = $widen; &ONES },)? options(pure, readonly, nostack, preserves_flags));)?
                };
                sums
            }

            $(
                #[target_feature(enable = $features)]
                #[inline]
                fn add_to_two([mut first, mut second]: [$register; 2], a: $register, b: [$register; 2]) -> [$register; 2] {
                    let _product: $register;
                    // SAFETY: as above.
                    unsafe {
                        asm!(concat!($multiply, " {product}, ", $order!("{a}", "{b0}")),
                            concat!($multiply, " {a}, ", $order!("{a}", "{b1}")),
                            $(concat!($widen, " {product}, {product}, [{ones}]"), concat!($widen, " {a}, {a}, [{ones}]"),)?
                            "vpaddd {first}, {first}, {product}", "vpaddd {second}, {second}, {a}",
                            first = inout($class) first, second = inout($class) second, a = inout($class) a => _,
                            b0 = in($class) b[0], b1 = in($class) b[1], product = out($class) _product,
                            $(ones = in(reg) { let _ = $widen; &ONES },)? options(pure, readonly, nostack, preserves_flags))
                    };
                    [first, second]
                }
            )?
        }

        impl Dot for $name {
            type V = $vector;

            #[inline(always)]
            fn add_products(sums: $vector, a: f32, b: $vector) -> $vector {
                // SAFETY: only `enter` names this type to a kernel.
                $vector(unsafe { Self::add(sums.0, $vector::splat(a).0, b.0) })
            }

            $(
                const CAN_SATURATE: bool = matches!($multiply.as_bytes(), b"vpmaddubsw");

                #[inline(always)]
                fn add_products_to_two(sums: [$vector; 2], a: f32, b: [$vector; 2]) -> [$vector; 2] {
                    // SAFETY: as above.
                    let [first, second] = unsafe { Self::add_to_two([sums[0].0, sums[1].0], $vector::splat(a).0, [b[0].0, b[1].0]) };
                    [$vector(first), $vector(second)]
                }
            )?

            #[inline(always)]
            fn to_floats(sums: $vector) -> $vector {
                // SAFETY: as above.
                #[allow(unused_unsafe)]
                $vector(unsafe { $float(sums.0) })
            }
        }
    };
}

#[inline(always)]
unsafe fn floats_256(sums: __m256) -> __m256 {
    // SAFETY: the caller has checked the processor.
    unsafe { _mm256_cvtepi32_ps(_mm256_castps_si256(sums)) }
}

#[inline(always)]
unsafe fn floats_512(sums: __m512) -> __m512 {
    // SAFETY: the caller has checked the processor.
    unsafe { _mm512_cvtepi32_ps(_mm512_castps_si512(sums)) }
}

dot!(Avx2Shorts: Avx2(__m256, ymm_reg), "avx2,fma", floats_256, in steps: "vpmaddwd" in_order);
dot!(Avx2BytePairs: Avx2(__m256, ymm_reg), "avx2,fma", floats_256,
    in steps: "vpmaddubsw" in_order then "vpmaddwd");
dot!(Avx2SignedPairs: Avx2(__m256, ymm_reg), "avx2,fma", floats_256,
    in steps: "vpmaddubsw" exchanged then "vpmaddwd");
dot!(Avx2Bytes: Avx2(__m256, ymm_reg), "avx2,fma,avxvnni", floats_256, in one: "{{vex}} vpdpbusd");
dot!(Avx512Shorts: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx512vl,avx2,fma", floats_512,
    in steps: "vpmaddwd" in_order);
dot!(Avx512BytePairs: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx512vl,avx2,fma", floats_512,
    in steps: "vpmaddubsw" in_order then "vpmaddwd");
dot!(Avx512SignedPairs: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx512vl,avx2,fma", floats_512,
    in steps: "vpmaddubsw" exchanged then "vpmaddwd");
dot!(Avx512Bytes: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx512vl,avx512vnni,avx2,fma", floats_512,
    in one: "vpdpbusd");
dot!(Avx512Halves: Avx512(__m512, zmm_reg), "avx512f,avx512bw,avx512vl,avx512bf16,avx2,fma",
    std::convert::identity, in one: "vdpbf16ps");
