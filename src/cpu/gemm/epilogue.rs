//! The epilogue: what the float32 kernels do to each sum before and just after they store it.

use super::tail::Tail;
use crate::cpu::View;
use crate::cpu::gate::Gate;
use crate::cpu::simd::{Vector, prefetch};
use crate::cpu::view::Ptr;

/// A function that is cheap enough to be applied in registers. `S` holds a number for each channel.
#[derive(Clone, Copy)]
pub enum Activation<S> {
    /// The smallest and the largest result.
    Clamp(f32, f32),
    /// The factor of negative numbers.
    Leaky(f32),
    LeakyByChannel(S),
    /// One that `is_hard`.
    Gate(Gate),
}

/// The steps apply in the order of the fields, and all but the last in registers.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One factor for each channel. It needs a shift.
    pub scale: Option<View<'a>>,
    /// One addend for each channel.
    pub shift: Option<View<'a>>,
    /// An addend whose elements are spaced as the output's are.
    pub residual: Option<View<'a>>,
    /// One with a vector needs a shift too.
    pub activation: Option<Activation<View<'a>>>,
    pub tail: Option<Tail<'a>>,
}

impl<'a> Epilogue<'a> {
    pub fn fits(&self, out: View, channels: usize) -> bool {
        let lies_alike = |residual: View| {
            let layout = residual.layout().reshape(out.shape());
            layout.is_some_and(|layout| layout.has_arrangement_of(out.layout()))
        };
        let slopes = match self.activation {
            Some(Activation::LeakyByChannel(slopes)) => Some(slopes),
            _ => None,
        };
        [self.scale, self.shift, slopes]
            .iter()
            .flatten()
            .all(|vector| vector.as_slice::<f32>().len() == channels)
            && (self.scale.or(slopes).is_none() || self.shift.is_some())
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
            activation: self.activation.map(|activation| match activation {
                Activation::Clamp(min, max) => Activation::Clamp(min, max),
                Activation::Leaky(slope) => Activation::Leaky(slope),
                Activation::LeakyByChannel(slopes) => Activation::LeakyByChannel(slopes.ptr()),
                Activation::Gate(gate) => Activation::Gate(gate),
            }),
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
    activation: Option<Activation<Ptr<f32>>>,
    /// With the output's first element.
    tail: Option<(Tail<'a>, Ptr<f32>)>,
    pub pixel_stride: usize,
}

impl Finisher<'_> {
    /// Asks for what `store` will touch: `width` channels from `column` in each row.
    #[inline(always)]
    pub fn fetch<const N: usize>(&self, rows: [*mut f32; N], column: usize, width: usize) {
        for row in rows {
            for line in 0..width.div_ceil(16) {
                prefetch(row.wrapping_add(column + 16 * line));
            }
        }
        if let Some(distance) = self.residual_distance {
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
        sums: [V; N],
        places: [*mut f32; N],
        used: usize,
        channel: usize,
        count: usize,
    ) {
        // SAFETY: by the contract above.
        unsafe {
            let results = self.finish::<V, N, false>(sums, places, channel, count);
            for (i, (result, place)) in results.into_iter().zip(places).enumerate() {
                if i < used {
                    result.store_up_to(place, count);
                }
            }
        }
    }

    /// Finishes and stores `N` whole vectors of consecutive channels.
    ///
    /// # Safety
    /// Those channels must exist at `start`, which lies in the output that `fits`.
    #[inline(always)]
    pub unsafe fn store_row<V: Vector, const N: usize>(
        &self,
        sums: [V; N],
        start: *mut f32,
        channel: usize,
    ) {
        let mut places = [start; N];
        // SAFETY: by the contract above.
        unsafe {
            for (i, place) in places.iter_mut().enumerate() {
                *place = start.add(i * V::LANES);
            }
            let results = self.finish::<V, N, true>(sums, places, channel, V::LANES);
            for (result, place) in results.into_iter().zip(places) {
                result.store(place);
            }
        }
    }

    /// In a `ROW`, each vector has the channels after those of the one before.
    ///
    /// # Safety
    /// As for `store`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
    unsafe fn finish<V: Vector, const N: usize, const ROW: bool>(
        &self,
        mut sums: [V; N],
        places: [*mut f32; N],
        channel: usize,
        count: usize,
    ) -> [V; N] {
        /// Replaces each sum, with the channels' numbers from the vectors that are named.
        macro_rules! each {
            (|$sum:ident $(, $vector:ident)*| $result:expr) => {{
                $(let $vector = ($vector.at(channel), V::load_up_to($vector.at(channel).get(), count));)*
                for i in 0..N {
                    $(let $vector = if ROW { V::load($vector.0.at(i * V::LANES).get()) } else { $vector.1 };)*
                    let $sum = sums[i];
                    sums[i] = $result;
                }
            }};
        }
        // SAFETY: by the contract above.
        unsafe {
            match (self.scale, self.shift) {
                (Some(scale), Some(shift)) => each!(|x, scale, shift| x.mul_add(scale, shift)),
                (None, Some(shift)) => each!(|x, shift| x + shift),
                (_, None) => {}
            }
            if let Some(distance) = self.residual_distance {
                for i in 0..N {
                    let residual =
                        std::ptr::with_exposed_provenance(places[i].addr().wrapping_add(distance));
                    sums[i] = sums[i] + V::load_up_to(residual, count);
                }
            }
            match self.activation {
                None => {}
                Some(Activation::Clamp(min, max)) => {
                    each!(|x| V::splat(max).min(V::splat(min).max(x)))
                }
                Some(Activation::Leaky(slope)) => {
                    each!(|x| V::zero().if_less(x, x, x * V::splat(slope)))
                }
                Some(Activation::LeakyByChannel(slope)) => {
                    each!(|x, slope| V::zero().if_less(x, x, x * slope))
                }
                Some(Activation::Gate(gate)) if gate.passes_input => {
                    each!(|x| gate.hard_share(x) * x)
                }
                Some(Activation::Gate(gate)) => each!(|x| gate.hard_share(x)),
            }
        }
        sums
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
