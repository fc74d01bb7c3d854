//! Float32 vectors. A kernel is written once over `Vector`, and `vectorized!` compiles it for each
//! instruction set and picks one at run time.

pub mod dot;
pub mod lanes;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;
pub mod several;
pub mod table;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use super::view::Ptr;
use crate::base::settings;
use once_cell::sync::Lazy;
use std::ops::{Add, Div, Mul, Sub};

/// The widest vector of any instruction set.
pub const MAX_LANES: usize = 16;

/// Subtracting these bits from a float's leaves the exponent of `exponent_and_mantissa` in its place.
const ROOT_HALF_BITS: i32 = std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Avx512,
    Avx2,
    Neon,
    Portable,
    /// The vector width and tile shapes of AVX-512 in plain Rust, so that any machine tests them.
    Portable16,
}

impl Isa {
    const BEST_FIRST: [Self; 5] =
        [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable, Self::Portable16];

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
            Self::Portable16 => "portable16",
        }
    }

    pub fn lanes(self) -> usize {
        match self {
            Self::Avx512 | Self::Portable16 => 16,
            Self::Avx2 => 8,
            Self::Neon | Self::Portable => 4,
        }
    }

    fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512vl")
                    && Self::Avx2.is_supported()
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
            Self::Neon => cfg!(target_arch = "aarch64"),
            other => matches!(other, Self::Portable | Self::Portable16),
        }
    }
}

/// The best instruction set of this machine, or the one that `REMX_ISA` names. It never changes.
pub fn isa() -> Isa {
    static CHOSEN: Lazy<Isa> = Lazy::new(|| {
        let supported = || Isa::BEST_FIRST.into_iter().filter(|isa| isa.is_supported());
        let best = supported().next().unwrap_or(Isa::Portable);
        let Some(wanted) = settings::get::<String>("REMX_ISA") else { return best };
        supported().find(|isa| isa.name().eq_ignore_ascii_case(&wanted)).unwrap_or_else(|| {
            let choices: Vec<_> = supported().map(Isa::name).collect();
            settings::warn(&format!("ignoring REMX_ISA={wanted}: this machine has {choices:?}"));
            best
        })
    });
    *CHOSEN
}

/// Arithmetic on some float32 numbers at once, each by itself.
pub trait Math:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    fn splat(value: f32) -> Self;
    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Gives `other` where either is NaN.
    fn max(self, other: Self) -> Self;
    /// Gives `other` where either is NaN.
    fn min(self, other: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// This number, negated where `other` has its sign bit set.
    fn times_sign_of(self, other: Self) -> Self;
    /// `then` where `self < other`, and `otherwise` elsewhere, NaN included.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// `2^self`, for whole numbers in `-126..=127`. 128 gives infinity.
    fn exp2_of_whole(self) -> Self;
    /// `[n, m]` such that `self` is `2^n * m`, with `m` from √½ to √2. It must be positive and normal.
    fn exponent_and_mantissa(self) -> [Self; 2];

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }
}

/// Name the implementations only through `vectorized!`, which checks the processor. Everything that
/// a kernel calls must be `#[inline(always)]`, closures included, or it loses the instruction set.
pub trait Vector: Math {
    const LANES: usize;
    /// Whether it is one register, so that unrolling by hand is worth its code.
    const IS_NATIVE: bool = true;

    /// # Safety
    /// `LANES` floats must be readable at `from`.
    unsafe fn load(from: *const f32) -> Self;
    /// # Safety
    /// `LANES` floats must be writable at `to`.
    unsafe fn store(self, to: *mut f32);
    /// Loads the first `count` lanes, and zeroes the others.
    /// # Safety
    /// `count <= LANES` floats must be readable at `from`.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    /// # Safety
    /// `count < LANES` floats must be writable at `to`.
    unsafe fn store_first(self, to: *mut f32, count: usize);

    /// # Safety
    /// `LANES` bytes must be readable at `from`.
    unsafe fn load_unsigned(from: *const u8) -> Self;
    /// # Safety
    /// `LANES` bytes must be readable at `from`.
    unsafe fn load_signed(from: *const i8) -> Self;
    /// Rounds numbers from -128 to 255, halves to even, and stores their low bytes. NaN gives 0.
    /// # Safety
    /// `LANES` bytes must be writable at `to`.
    unsafe fn store_bytes(self, to: *mut u8);

    /// The bits of each lane as an integer, added with wrapping.
    fn add_as_integers(self, other: Self) -> Self;
    fn sub_as_integers(self, other: Self) -> Self;
    /// The bits of each lane as a signed integer, divided by four and rounded down.
    fn quarter_as_integers(self) -> Self;

    /// `self + of * factor`, the step of a matrix product.
    #[inline(always)]
    fn add_multiple(self, of: Self, factor: f32) -> Self {
        Self::splat(factor).mul_add(of, self)
    }

    /// The same vectors. The compiler must compute all three before it goes on with any.
    #[inline(always)]
    fn in_step(vectors: [Self; 3]) -> [Self; 3] {
        vectors
    }

    /// A bit for each lane that is not zero, NaN included.
    fn nonzero_lanes(self) -> u32;
    /// Lane `i` of the result is lane `i ^ pattern`, where `pattern < LANES`.
    fn swapped(self, pattern: usize) -> Self;
    /// Transposes the square of the first `LANES` vectors. Every bit is kept.
    fn transposed(rows: [Self; MAX_LANES]) -> [Self; MAX_LANES];

    /// # Safety
    /// So many floats, or a whole vector if that is less, must be readable at `from`.
    #[inline(always)]
    unsafe fn load_up_to(from: *const f32, count: usize) -> Self {
        // SAFETY: by the contract above.
        unsafe {
            if count >= Self::LANES { Self::load(from) } else { Self::load_first(from, count) }
        }
    }

    /// # Safety
    /// So many floats, or a whole vector if that is less, must be writable at `to`.
    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut f32, count: usize) {
        // SAFETY: by the contract above.
        unsafe { if count >= Self::LANES { self.store(to) } else { self.store_first(to, count) } }
    }

    /// # Safety
    /// `count < LANES` bytes must be readable at `from`.
    #[inline(always)]
    unsafe fn load_first_bytes(from: *const u8, count: usize, are_signed: bool) -> Self {
        let mut room = [0; MAX_LANES];
        // SAFETY: by the contract above, and the room holds any vector.
        unsafe {
            copy_few(room.as_mut_ptr(), from, count);
            Self::load_bytes(room.as_ptr(), are_signed)
        }
    }

    /// # Safety
    /// `count < LANES` bytes must be writable at `to`.
    #[inline(always)]
    unsafe fn store_first_bytes(self, to: *mut u8, count: usize) {
        let mut room = [0; MAX_LANES];
        // SAFETY: by the contract above, and the room holds any vector.
        unsafe {
            self.store_bytes(room.as_mut_ptr());
            copy_few(to, room.as_ptr(), count);
        }
    }

    /// # Safety
    /// `LANES` bytes must be readable at `from`.
    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, are_signed: bool) -> Self {
        // SAFETY: by the contract above.
        unsafe {
            if are_signed { Self::load_signed(from.cast()) } else { Self::load_unsigned(from) }
        }
    }

    /// # Safety
    /// So many bytes, or `LANES` if that is less, must be readable at `from`.
    #[inline(always)]
    unsafe fn load_bytes_up_to(from: *const u8, count: usize, are_signed: bool) -> Self {
        // SAFETY: by the contract above.
        unsafe {
            match count >= Self::LANES {
                true => Self::load_bytes(from, are_signed),
                false => Self::load_first_bytes(from, count, are_signed),
            }
        }
    }

    /// # Safety
    /// So many bytes, or `LANES` if that is less, must be writable at `to`.
    #[inline(always)]
    unsafe fn store_bytes_up_to(self, to: *mut u8, count: usize) {
        // SAFETY: by the contract above.
        unsafe {
            if count >= Self::LANES {
                self.store_bytes(to)
            } else {
                self.store_first_bytes(to, count)
            }
        }
    }

    /// Multiplying by a subnormal number takes some processors a hundred times as long.
    #[inline(always)]
    fn without_subnormals(self) -> Self {
        self.abs().if_less(Self::splat(f32::MIN_POSITIVE), Self::zero(), self)
    }

    /// The first `LANES` values of a slice, padded with zeros.
    #[inline(always)]
    fn read(from: &[f32]) -> Self {
        // SAFETY: no more than the slice is read.
        unsafe { Self::load_up_to(from.as_ptr(), from.len()) }
    }

    /// Stores as many lanes as fit.
    #[inline(always)]
    fn write(self, to: &mut [f32]) {
        // SAFETY: no more than the slice is written.
        unsafe { self.store_up_to(to.as_mut_ptr(), to.len()) }
    }
}

/// Copies without a call, which would drive a kernel's sums out of their registers.
///
/// # Safety
/// `count < 16` bytes must be valid at both pointers.
#[inline(always)]
unsafe fn copy_few(to: *mut u8, from: *const u8, count: usize) {
    for size in [8, 4, 2, 1] {
        if count & size != 0 {
            let done = count & !(2 * size - 1);
            // SAFETY: by the contract above.
            unsafe { to.add(done).copy_from_nonoverlapping(from.add(done), size) };
        }
    }
}

/// Defines `fn $name(args)`, which runs the body with `$V` as the chosen instruction set's vector.
/// Plain loops in the body are auto-vectorised for that instruction set too.
macro_rules! vectorized {
    ($(#[$meta:meta])* $vis:vis fn $($rest:tt)*) => {
        $crate::cpu::simd::vectorized! { @[$(#[$meta])* $vis] $($rest)* }
    };
    ($(#[$meta:meta])* $vis:vis unsafe fn $($rest:tt)*) => {
        $crate::cpu::simd::vectorized! { @[$(#[$meta])* $vis unsafe] $($rest)* }
    };
    (@[$($head:tt)*] $name:ident<$V:ident $(, $T:ident: $bound:path)?>($($arg:ident: $type:ty),* $(,)?)
        $(-> $result:ty)? $body:block
    ) => {
        $($head)* fn $name<$($T: $bound)?>($($arg: $type),*) $(-> $result)? {
            use $crate::cpu::simd::{self, Isa, portable::Portable};

            #[inline(always)]
            #[allow(clippy::extra_unused_type_parameters)]
            fn generic<$V: simd::Vector $(, $T: $bound)?>($($arg: $type),*) $(-> $result)? $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx2,fma")]
            fn avx512<$($T: $bound)?>($($arg: $type),*) $(-> $result)? {
                generic::<simd::x86::Avx512 $(, $T)?>($($arg),*)
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma")]
            fn avx2<$($T: $bound)?>($($arg: $type),*) $(-> $result)? {
                generic::<simd::x86::Avx2 $(, $T)?>($($arg),*)
            }

            #[cfg(target_arch = "aarch64")]
            #[inline(never)]
            fn neon<$($T: $bound)?>($($arg: $type),*) $(-> $result)? {
                generic::<simd::neon::Neon $(, $T)?>($($arg),*)
            }

            #[inline(never)]
            fn portable<const LANES: usize $(, $T: $bound)?>($($arg: $type),*) $(-> $result)? {
                generic::<Portable<LANES> $(, $T)?>($($arg),*)
            }

            match simd::isa() {
                // SAFETY: `isa` only names what the processor supports.
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 => unsafe { avx512::<$($T)?>($($arg),*) },
                // SAFETY: as above.
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 => unsafe { avx2::<$($T)?>($($arg),*) },
                #[cfg(target_arch = "aarch64")]
                Isa::Neon => neon::<$($T)?>($($arg),*),
                Isa::Portable16 => portable::<16 $(, $T)?>($($arg),*),
                _ => portable::<4 $(, $T)?>($($arg),*),
            }
        }
    };
}

pub(crate) use vectorized;

/// Reads a square of `rows` by `columns` whose rows lie `stride` apart, and gives its columns,
/// padded with zeros. Counts above the lanes mean all of them.
///
/// # Safety
/// That much must be readable at `from`.
#[inline(always)]
pub unsafe fn load_columns<V: Vector>(
    from: *const f32,
    stride: isize,
    rows: usize,
    columns: usize,
) -> [V; MAX_LANES] {
    let mut square = [V::zero(); MAX_LANES];
    for (i, row) in square.iter_mut().enumerate().take(V::LANES) {
        if i < rows {
            // SAFETY: by the contract above.
            *row = unsafe { V::load_up_to(from.offset(i as isize * stride), columns) };
        }
    }
    V::transposed(square)
}

/// Asks for the cache line at `address`, which need not be valid, to be brought to the second level.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has the instruction.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch(address.cast(), _MM_HINT_T1);
    }
    #[cfg(target_arch = "aarch64")]
    #[allow(clippy::pointers_in_nomem_asm_block)]
    // SAFETY: a prefetch never faults, and reads nothing that the program can see.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Runs `body`, which must be `#[inline(always)]`, with its plain loops compiled for the chosen
/// instruction set. It serves code that is generic over its elements.
#[inline(always)]
pub fn with_vector_instructions<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    fn avx2<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    match isa() {
        // SAFETY: `isa` only names what the processor supports.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx2 => unsafe { avx2(body) },
        _ => body(),
    }
}

/// Hides where a pointer comes from. The compiler would otherwise keep one pointer for each tap,
/// which is more than there are registers.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block)] // Nothing is read through it.
pub fn opaque<T>(Ptr(mut pointer): Ptr<T>) -> Ptr<T> {
    // SAFETY: it does nothing.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) pointer, options(pure, nomem, nostack, preserves_flags))
    };
    Ptr(pointer)
}
