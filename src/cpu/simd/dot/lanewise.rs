//! Dot products of `Word::Bytes` in which each lane has a left word of its own.

use super::super::portable::Portable;
use super::super::{Isa, isa};
use super::{Dot, PortableBytes};

pub trait Lanewise: Dot {
    /// Lane `i` gets byte `i` of each row as its first three bytes, and zero as its last.
    ///
    /// # Safety
    /// Each row must have a byte for each lane.
    unsafe fn words_of(rows: [*const u8; 3]) -> Self::V;

    /// Changes the top bit of every byte, which adds 128 to a signed one and makes it unsigned.
    fn without_signs(words: Self::V) -> Self::V;

    /// Adds the dot product of the same lane of `a` and `b` to each lane of `sums`.
    fn add_lanewise(sums: Self::V, a: Self::V, b: Self::V) -> Self::V;
}

/// Code that `run` compiles for each instruction set.
pub trait LanewiseKernel {
    /// It must be `#[inline(always)]`, as must all that it calls.
    ///
    /// # Safety
    /// Each implementation gives its own terms.
    unsafe fn run<D: Lanewise>(self);
}

/// # Safety
/// `Word::Bytes` must be supported, and the kernel's own contract must hold.
#[inline(always)]
pub unsafe fn run(kernel: impl LanewiseKernel) {
    #[inline(never)]
    unsafe fn portable(kernel: impl LanewiseKernel) {
        // SAFETY: by the contract above.
        unsafe { kernel.run::<PortableBytes>() }
    }

    // SAFETY: by the contract above.
    unsafe {
        match isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => x86::enter_avx512(kernel),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => x86::enter_avx2(kernel),
            Isa::Portable16 => portable(kernel),
            _ => unreachable!("this instruction set has no such word"),
        }
    }
}

impl Lanewise for PortableBytes {
    #[inline(always)]
    unsafe fn words_of(rows: [*const u8; 3]) -> Self::V {
        // SAFETY: by the trait's contract.
        let [a, b, c] = rows.map(|row| unsafe { row.cast::<[u8; 16]>().read() });
        Portable(std::array::from_fn(|i| f32::from_le_bytes([a[i], b[i], c[i], 0])))
    }

    #[inline(always)]
    fn without_signs(words: Self::V) -> Self::V {
        Portable(words.0.map(|word| f32::from_bits(word.to_bits() ^ 0x8080_8080)))
    }

    #[inline(never)]
    fn add_lanewise(sums: Self::V, a: Self::V, b: Self::V) -> Self::V {
        Portable(std::array::from_fn(|i| {
            f32::from_bits(super::add_bytes(
                sums.0[i].to_bits(),
                a.0[i].to_bits(),
                b.0[i].to_bits(),
            ))
        }))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::super::super::x86::{Avx2, Avx512};
    use super::super::x86::{Avx2Bytes, Avx512Bytes};
    use super::{Lanewise, LanewiseKernel};
    use std::arch::x86_64::*;

    /// # Safety
    /// As for `run`.
    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni,avx2,fma")]
    #[inline(never)]
    pub unsafe fn enter_avx512(kernel: impl LanewiseKernel) {
        // SAFETY: by the contract above.
        unsafe { kernel.run::<Avx512Bytes>() }
    }

    /// # Safety
    /// As for `run`.
    #[target_feature(enable = "avx2,fma,avxvnni")]
    #[inline(never)]
    pub unsafe fn enter_avx2(kernel: impl LanewiseKernel) {
        // SAFETY: by the contract above.
        unsafe { kernel.run::<Avx2Bytes>() }
    }

    /// A shuffle of bytes stays within 128 bits, so each row is loaded into every such part.
    impl Lanewise for Avx512Bytes {
        #[inline(always)]
        unsafe fn words_of(rows: [*const u8; 3]) -> Avx512 {
            const FIRST_BYTES: u64 = 0x1111_1111_1111_1111;
            static OWN_LANE: [u8; 64] = {
                let (mut picks, mut i) = ([0; 64], 0);
                while i < 64 {
                    (picks[i], i) = (i as u8 / 4, i + 1);
                }
                picks
            };
            // SAFETY: by the trait's contract, and only `enter_avx512` names this type to a kernel.
            unsafe {
                let (picks, mut words) =
                    (_mm512_loadu_si512(OWN_LANE.as_ptr().cast()), _mm512_setzero_si512());
                for (byte, row) in rows.into_iter().enumerate() {
                    let row = _mm512_broadcast_i32x4(_mm_loadu_si128(row.cast()));
                    words = _mm512_mask_shuffle_epi8(words, FIRST_BYTES << byte, row, picks);
                }
                Avx512(_mm512_castsi512_ps(words))
            }
        }

        #[inline(always)]
        fn without_signs(words: Avx512) -> Avx512 {
            // SAFETY: as above.
            Avx512(unsafe {
                let bits = _mm512_castps_si512(words.0);
                _mm512_castsi512_ps(_mm512_xor_si512(bits, _mm512_set1_epi8(i8::MIN)))
            })
        }

        #[inline(always)]
        fn add_lanewise(sums: Avx512, a: Avx512, b: Avx512) -> Avx512 {
            // SAFETY: as above.
            Avx512(unsafe { Self::add(sums.0, a.0, b.0) })
        }
    }

    impl Lanewise for Avx2Bytes {
        #[inline(always)]
        unsafe fn words_of([a, b, c]: [*const u8; 3]) -> Avx2 {
            // SAFETY: by the trait's contract, and only `enter_avx2` names this type to a kernel.
            unsafe {
                let (a, b, c) = (
                    _mm256_broadcastq_epi64(_mm_loadl_epi64(a.cast())),
                    _mm256_broadcastq_epi64(_mm_loadl_epi64(b.cast())),
                    _mm256_cvtepu8_epi32(_mm_loadl_epi64(c.cast())),
                );
                let picks = _mm256_setr_epi8(
                    0, 8, -1, -1, 1, 9, -1, -1, 2, 10, -1, -1, 3, 11, -1, -1, //
                    4, 12, -1, -1, 5, 13, -1, -1, 6, 14, -1, -1, 7, 15, -1, -1,
                );
                let pairs = _mm256_shuffle_epi8(_mm256_blend_epi32::<0b1100_1100>(a, b), picks);
                Avx2(_mm256_castsi256_ps(_mm256_or_si256(pairs, _mm256_slli_epi32::<16>(c))))
            }
        }

        #[inline(always)]
        fn without_signs(words: Avx2) -> Avx2 {
            // SAFETY: as above.
            Avx2(unsafe { _mm256_xor_ps(words.0, _mm256_castsi256_ps(_mm256_set1_epi8(i8::MIN))) })
        }

        #[inline(always)]
        fn add_lanewise(sums: Avx2, a: Avx2, b: Avx2) -> Avx2 {
            // SAFETY: as above.
            Avx2(unsafe { Self::add(sums.0, a.0, b.0) })
        }
    }
}
