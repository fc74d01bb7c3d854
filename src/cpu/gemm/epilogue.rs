//! The epilogue: what the float32 kernels do to each sum before and just after they store it.

use super::tail::Tail;
use crate::cpu::View;
use crate::cpu::simd::{Vector, prefetch};
use crate::cpu::view::Ptr;

/// The steps apply in the order of the fields, and all but the last in registers.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One factor for each channel. It needs a shift.
    pub scale: Option<View<'a>>,
    /// One addend for each channel.
    pub shift: Option<View<'a>>,
    /// An addend whose elements are spaced as the output's are.
    pub residual: Option<View<'a>>,
    /// The smallest and the largest result.
    pub clamp: Option<(f32, f32)>,
    pub tail: Option<Tail<'a>>,
}

impl<'a> Epilogue<'a> {
    pub fn fits(&self, out: View, channels: usize) -> bool {
        let lies_alike = |residual: View| {
            let layout = residual.layout().reshape(out.shape());
            layout.is_some_and(|layout| layout.has_arrangement_of(out.layout()))
        };
        [self.scale, self.shift]
            .iter()
            .flatten()
            .all(|vector| vector.as_slice::<f32>().len() == channels)
            && (self.scale.is_none() || self.shift.is_some())
            && self.residual.is_none_or(lies_alike)
            && self.tail.is_none_or(|tail| tail.fits(out, channels))
    }

    /// For the output whose first element is at `out`, and whose pixels lie so many floats apart.
    pub fn for_output(&self, out: Ptr<f32>, pixel_stride: usize) -> Finisher<'a> {
        Finisher {
            scale: self.scale.map(|vector| vector.ptr()),
            shift: self.shift.map(|vector| vector.ptr()),
            residual_distance: self.residual.map(|residual| {
                residual.ptr::<f32>().get().expose_provenance().wrapping_sub(out.get().addr())
            }),
            clamp: self.clamp,
            tail: self.tail.map(|tail| (tail, out)),
            pixel_stride,
        }
    }
}

/// An epilogue that is bound to the memory of one output.
#[derive(Clone, Copy, Default)]
pub struct Finisher<'a> {
    scale: Option<Ptr<f32>>,
    shift: Option<Ptr<f32>>,
    /// Bytes from an output to its residual.
    residual_distance: Option<usize>,
    clamp: Option<(f32, f32)>,
    /// With the output's first element.
    tail: Option<(Tail<'a>, Ptr<f32>)>,
    pub pixel_stride: usize,
}

impl Finisher<'_> {
    /// Asks for what `store` will touch: `width` channels from `column` in each row.
    #[inline(always)]
    pub fn fetch<const N: usize>(&self, rows: [*mut f32; N], column: usize, width: usize) {
        for distance in [Some(0), self.residual_distance].into_iter().flatten() {
            for row in rows {
                for line in 0..width.div_ceil(16) {
                    prefetch(row.wrapping_add(column + 16 * line).wrapping_byte_add(distance));
                }
            }
        }
    }

    /// Finishes one vector of channels for each of `N` places, and stores those before `used`.
    /// `count` channels remain from `channel`; it may be more than a vector.
    ///
    /// # Safety
    /// Those channels must exist at each of the `N` places, which lie in the output that `fits`.
    #[inline(always)]
    pub unsafe fn store<V: Vector, const N: usize>(
        &self,
        mut sums: [V; N],
        places: [*mut f32; N],
        used: usize,
        channel: usize,
        count: usize,
    ) {
        // SAFETY: by the contract above.
        unsafe {
            if let Some(shift) = self.shift {
                let shift = V::load_up_to(shift.at(channel).get(), count);
                let scale = match self.scale {
                    Some(scale) => V::load_up_to(scale.at(channel).get(), count),
                    None => V::splat(1.0),
                };
                for sum in &mut sums {
                    *sum = sum.mul_add(scale, shift);
                }
            }
            if let Some(distance) = self.residual_distance {
                for (sum, place) in sums.iter_mut().zip(places) {
                    let residual =
                        std::ptr::with_exposed_provenance(place.addr().wrapping_add(distance));
                    *sum = *sum + V::load_up_to(residual, count);
                }
            }
            if let Some((min, max)) = self.clamp {
                for sum in &mut sums {
                    *sum = V::splat(max).min(V::splat(min).max(*sum));
                }
            }
            for (i, (sum, place)) in sums.into_iter().zip(places).enumerate() {
                if i < used {
                    sum.store_up_to(place, count);
                }
            }
        }
    }

    /// Applies the tail to what was just stored: so many channels from `start`, in so many pixels.
    ///
    /// # Safety
    /// Those must lie in the output that `fits`, and be this thread's alone.
    #[inline(always)]
    pub unsafe fn complete(&self, start: Ptr<f32>, pixels: usize, channels: usize) {
        if let Some((tail, out)) = &self.tail {
            let position = (start.get().addr() - out.get().addr()) / size_of::<f32>();
            // SAFETY: by the contract above.
            unsafe { tail.apply(start, position, [pixels, channels], self.pixel_stride) };
        }
    }
}
