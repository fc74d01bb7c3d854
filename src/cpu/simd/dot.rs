//! Dot products within the 32-bit lanes of a vector, of numbers that are narrower than a lane.
//!
//! A `Vector` here only carries bits. Integer sums are exact: no instruction that saturates is used.

use super::portable::Portable;
use super::{Isa, Vector, isa};

/// What a lane of an operand holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// Four bytes, unsigned on the left and signed on the right.
    Bytes,
    /// Two signed integers of 16 bits.
    Shorts,
    /// Two bfloat16 numbers. Their sums are float32.
    Halves,
}

impl Word {
    /// The numbers in one.
    pub fn len(self) -> usize {
        if self == Self::Bytes { 4 } else { 2 }
    }

    pub fn is_supported(self) -> bool {
        match (isa(), self) {
            (Isa::Portable16, _) | (_, Self::Shorts) => true,
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, Self::Bytes) => is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, Self::Halves) => is_x86_feature_detected!("avx512bf16"),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, Self::Bytes) => is_x86_feature_detected!("avxvnni"),
            _ => false,
        }
    }

    /// The fastest for products of bytes.
    pub fn for_bytes() -> Self {
        if Self::Bytes.is_supported() { Self::Bytes } else { Self::Shorts }
    }

    /// # Safety
    /// The word must be supported, and the kernel's own contract must hold.
    #[inline(always)]
    pub unsafe fn run(self, kernel: impl DotKernel) {
        // SAFETY: by the contract above.
        unsafe {
            match (isa(), self) {
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx512, Self::Bytes) => x86::Avx512Bytes::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx512, Self::Shorts) => x86::Avx512Shorts::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx512, Self::Halves) => x86::Avx512Halves::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx2, Self::Bytes) => x86::Avx2Bytes::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx2, _) => x86::Avx2Shorts::enter(kernel),
                (Isa::Portable16, Self::Bytes) => apart::<PortableBytes>(kernel),
                (Isa::Portable16, Self::Shorts) => apart::<PortableShorts<16>>(kernel),
                (Isa::Portable16, Self::Halves) => apart::<PortableHalves>(kernel),
                _ => apart::<PortableShorts<4>>(kernel),
            }
        }
    }
}

pub trait Dot {
    type V: Vector;

    /// Adds the dot product of each lane of `a` and `b` to that lane of `sums`.
    fn add_products(sums: Self::V, a: Self::V, b: Self::V) -> Self::V;
    fn to_floats(sums: Self::V) -> Self::V;
}

/// Code that `Word::run` compiles for each kind of dot product.
pub trait DotKernel {
    /// It must be `#[inline(always)]`, as must all that it calls.
    ///
    /// # Safety
    /// Each implementation gives its own terms.
    unsafe fn run<D: Dot>(self);
}

/// # Safety
/// As for the kernel.
#[inline(never)]
unsafe fn apart<D: Dot>(kernel: impl DotKernel) {
    // SAFETY: by the contract above.
    unsafe { kernel.run::<D>() }
}

/// Both functions take and give the bits of one lane.
macro_rules! portable {
    ($name:ty $(where $param:ident)?, $lanes:tt, $add:expr, $float:expr) => {
        impl$(<const $param: usize>)? Dot for $name {
            type V = Portable<$lanes>;

            #[inline(always)]
            fn add_products(mut sums: Self::V, a: Self::V, b: Self::V) -> Self::V {
                let add: fn(u32, u32, u32) -> u32 = $add;
                for i in 0..$lanes {
                    sums.0[i] = f32::from_bits(add(sums.0[i].to_bits(), a.0[i].to_bits(), b.0[i].to_bits()));
                }
                sums
            }

            #[inline(always)]
            fn to_floats(sums: Self::V) -> Self::V {
                let float: fn(u32) -> f32 = $float;
                Portable(sums.0.map(|sum| float(sum.to_bits())))
            }
        }
    };
}

struct PortableShorts<const LANES: usize>;
/// This and the next stand in for instructions of AVX-512, so that any machine tests their layouts.
struct PortableBytes;
struct PortableHalves;

portable!(
    PortableShorts<LANES> where LANES, LANES,
    |sum, a, b| {
        let product = |shift: u32| i32::from((a >> shift) as i16) * i32::from((b >> shift) as i16);
        sum.wrapping_add_signed(product(0)).wrapping_add_signed(product(16))
    },
    |sum| sum as i32 as f32
);
portable!(
    PortableBytes,
    16,
    |sum, a, b| {
        let product = |shift: u32| i32::from((a >> shift) as u8) * i32::from((b >> shift) as i8);
        sum.wrapping_add_signed(product(0) + product(8) + product(16) + product(24))
    },
    |sum| sum as i32 as f32
);
portable!(
    PortableHalves,
    16,
    |sum, a, b| {
        let product =
            |shift: u32| f32::from_bits(a >> shift << 16) * f32::from_bits(b >> shift << 16);
        (f32::from_bits(sum) + product(16) + product(0)).to_bits()
    },
    f32::from_bits
);

#[cfg(target_arch = "x86_64")]
mod x86 {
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
                fn add_products(sums: $vector, a: $vector, b: $vector) -> $vector {
                    // SAFETY: only `enter` names this type to a kernel.
                    $vector(unsafe { Self::add(sums.0, a.0, b.0) })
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
}
