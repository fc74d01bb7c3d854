//! Dot products within the 32-bit lanes of a vector, of numbers that are narrower than a lane.
//!
//! A `Vector` here only carries bits. Integer sums are exact, under the terms of their `Word`.

pub mod lanewise;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::portable::Portable;
use super::{Isa, Vector, isa};
use crate::base::DType;

/// What a lane of an operand holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// Four bytes, unsigned on the left and signed on the right.
    Bytes,
    /// Like `Bytes`, but two neighbouring products are first added in 16 bits. So the first two bytes
    /// on the left must add up to 256 at most, and so must the other two.
    BytePairs,
    /// The same with the sides exchanged. The signed pairs on the left must add up to ±128 at most.
    SignedPairs,
    /// Four bytes, signed on both sides.
    SignedBytes,
    /// Two signed integers of 16 bits.
    Shorts,
    /// Two bfloat16 numbers. Their sums are float32.
    Halves,
}

impl Word {
    /// The numbers in one.
    pub fn len(self) -> usize {
        if self.byte_type().is_some() { 4 } else { 2 }
    }

    /// The dtype of the bytes on the left, if it holds bytes.
    pub fn byte_type(self) -> Option<DType> {
        match self {
            Self::Bytes | Self::BytePairs => Some(DType::U8),
            Self::SignedBytes | Self::SignedPairs => Some(DType::I8),
            Self::Shorts | Self::Halves => None,
        }
    }

    pub fn has_pairs(self) -> bool {
        matches!(self, Self::BytePairs | Self::SignedPairs)
    }

    pub fn is_supported(self) -> bool {
        match (isa(), self) {
            (isa, Self::BytePairs | Self::SignedPairs) => matches!(isa, Isa::Avx512 | Isa::Avx2),
            (Isa::Portable16, _) | (_, Self::Shorts) => true,
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, Self::Bytes) => is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx512, Self::Halves) => is_x86_feature_detected!("avx512bf16"),
            #[cfg(target_arch = "x86_64")]
            (Isa::Avx2, Self::Bytes) => is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "aarch64")]
            (Isa::Neon, Self::SignedBytes) => std::arch::is_aarch64_feature_detected!("dotprod"),
            _ => false,
        }
    }

    /// The fastest for products of any bytes.
    pub fn for_bytes() -> Self {
        let mut bytes = [Self::Bytes, Self::SignedBytes].into_iter();
        bytes.find(|word| word.is_supported()).unwrap_or(Self::Shorts)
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
                (Isa::Avx512, Self::BytePairs) => x86::Avx512BytePairs::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx2, Self::BytePairs) => x86::Avx2BytePairs::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx512, Self::SignedPairs) => x86::Avx512SignedPairs::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx2, Self::SignedPairs) => x86::Avx2SignedPairs::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx2, Self::Bytes) => x86::Avx2Bytes::enter(kernel),
                #[cfg(target_arch = "x86_64")]
                (Isa::Avx2, _) => x86::Avx2Shorts::enter(kernel),
                #[cfg(target_arch = "aarch64")]
                (Isa::Neon, Self::SignedBytes) => neon::SignedBytes::enter(kernel),
                #[cfg(target_arch = "aarch64")]
                (Isa::Neon, _) => apart::<neon::Shorts>(kernel),
                (Isa::Portable16, Self::SignedBytes) => apart::<PortableSignedBytes>(kernel),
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
    /// Whether its word `has_pairs`.
    const CAN_SATURATE: bool = false;

    /// Brings a vector of the right operand into the order that `add_products` takes.
    #[inline(always)]
    fn arrange(b: Self::V) -> Self::V {
        b
    }

    /// Adds the dot product of the word `a` and each lane of `b` to that lane of `sums`.
    fn add_products(sums: Self::V, a: f32, b: Self::V) -> Self::V;

    /// The same for two vectors.
    #[inline(always)]
    fn add_products_to_two(sums: [Self::V; 2], a: f32, b: [Self::V; 2]) -> [Self::V; 2] {
        [Self::add_products(sums[0], a, b[0]), Self::add_products(sums[1], a, b[1])]
    }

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
            fn add_products(mut sums: Self::V, a: f32, b: Self::V) -> Self::V {
                let add: fn(u32, u32, u32) -> u32 = $add;
                for i in 0..$lanes {
                    sums.0[i] = f32::from_bits(add(sums.0[i].to_bits(), a.to_bits(), b.0[i].to_bits()));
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
/// These three stand in for instructions of AVX-512 and Arm, so that any machine tests their layouts.
struct PortableBytes;
struct PortableSignedBytes;
struct PortableHalves;

#[inline(always)]
fn add_bytes(sum: u32, a: u32, b: u32) -> u32 {
    let product = |shift: u32| i32::from((a >> shift) as u8) * i32::from((b >> shift) as i8);
    sum.wrapping_add_signed(product(0) + product(8) + product(16) + product(24))
}

portable!(
    PortableShorts<LANES> where LANES, LANES,
    |sum, a, b| {
        let product = |shift: u32| i32::from((a >> shift) as i16) * i32::from((b >> shift) as i16);
        sum.wrapping_add_signed(product(0)).wrapping_add_signed(product(16))
    },
    |sum| sum as i32 as f32
);
portable!(PortableBytes, 16, add_bytes, |sum| sum as i32 as f32);
portable!(
    PortableSignedBytes,
    16,
    |sum, a, b| {
        let product = |shift: u32| i32::from((a >> shift) as i8) * i32::from((b >> shift) as i8);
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
