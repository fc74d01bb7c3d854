//! The dot products of 64-bit Arm. They are `asm!`, so that the left operand is used where it was
//! loaded, in the first lane. They are not `pure`, since the compiler would then load far ahead and run
//! out of registers.

use super::super::neon::Neon;
use super::{Dot, DotKernel};
use std::arch::aarch64::*;
use std::arch::asm;

#[inline(always)]
fn floats_of(sums: Neon) -> Neon {
    // SAFETY: the processor has NEON.
    Neon(unsafe { vcvtq_f32_s32(vreinterpretq_s32_f32(sums.0)) })
}

pub struct SignedBytes;

impl SignedBytes {
    /// # Safety
    /// The processor must have the feature, and the kernel's own contract must hold.
    #[target_feature(enable = "dotprod")]
    #[inline(never)]
    pub unsafe fn enter(kernel: impl DotKernel) {
        // SAFETY: by the contract above.
        unsafe { kernel.run::<Self>() }
    }

    #[target_feature(enable = "dotprod")]
    #[inline]
    fn add(mut sums: float32x4_t, a: f32, b: float32x4_t) -> float32x4_t {
        // SAFETY: it changes only the register that it names.
        unsafe {
            asm!("sdot {:v}.4s, {:v}.16b, {:v}.4b[0]", inout(vreg) sums, in(vreg) b, in(vreg) a,
                options(nomem, nostack, preserves_flags))
        };
        sums
    }
}

impl Dot for SignedBytes {
    type V = Neon;

    #[inline(always)]
    fn add_products(sums: Neon, a: f32, b: Neon) -> Neon {
        // SAFETY: only `enter` names this type to a kernel.
        Neon(unsafe { Self::add(sums.0, a, b.0) })
    }

    #[inline(always)]
    fn to_floats(sums: Neon) -> Neon {
        floats_of(sums)
    }
}

/// For processors before Armv8.2.
pub struct Shorts;

impl Dot for Shorts {
    type V = Neon;

    /// The first number of each lane goes to the lower half, and the second to the upper.
    #[inline(always)]
    fn arrange(b: Neon) -> Neon {
        const ORDER: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15];
        // SAFETY: the processor has NEON, and the order is one vector long.
        Neon(unsafe {
            vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(b.0), vld1q_u8(ORDER.as_ptr())))
        })
    }

    #[inline(always)]
    fn add_products(Neon(mut sums): Neon, a: f32, b: Neon) -> Neon {
        // SAFETY: it changes only the register that it names.
        unsafe {
            asm!("smlal {0:v}.4s, {1:v}.4h, {2:v}.h[0]", "smlal2 {0:v}.4s, {1:v}.8h, {2:v}.h[1]",
                inout(vreg) sums, in(vreg) b.0, in(vreg_low16) a, options(nomem, nostack, preserves_flags))
        };
        Neon(sums)
    }

    #[inline(always)]
    fn to_floats(sums: Neon) -> Neon {
        floats_of(sums)
    }
}
