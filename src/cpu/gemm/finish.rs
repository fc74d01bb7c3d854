//! The epilogue, as the float32 kernels apply it.

use crate::base::math::Unary;
use crate::cpu::simd::{Vector, prefetch};
use crate::cpu::view::Ptr;
use crate::cpu::{View, unary};

/// `activation(sum * scale + shift + residual)`.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    /// The scale and the shift of each channel.
    pub affine: Option<(&'a [f32], &'a [f32])>,
    /// It has the output's shape and strides.
    pub residual: Option<View<'a>>,
    pub activation: Option<Unary>,
}

impl Finish<'_> {
    pub fn fits(&self, out: View, channels: usize) -> bool {
        self.affine.is_none_or(|(scale, shift)| scale.len() == channels && shift.len() == channels)
            && self
                .residual
                .is_none_or(|residual| residual.layout().has_arrangement_of(out.layout()))
    }

    /// For the output whose first element is at `out`.
    pub fn for_output(&self, out: Ptr<f32>) -> Finisher {
        let clamp = match self.activation {
            Some(Unary::Relu) => Some((0.0, f32::INFINITY)),
            Some(Unary::Clip(min, max)) if min <= max => Some((min, max)),
            _ => None,
        };
        let pointer = |values: &[f32]| Ptr(values.as_ptr().cast_mut());
        Finisher {
            affine: self.affine.map(|(scale, shift)| (pointer(scale), pointer(shift))),
            residual_distance: self.residual.map(|residual| {
                residual.ptr::<f32>().get().expose_provenance().wrapping_sub(out.get().addr())
            }),
            clamp,
            other_activation: self.activation.filter(|_| clamp.is_none()),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Finisher {
    affine: Option<(Ptr<f32>, Ptr<f32>)>,
    /// Bytes from an output to its residual.
    residual_distance: Option<usize>,
    clamp: Option<(f32, f32)>,
    other_activation: Option<Unary>,
}

impl Finisher {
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
            if let Some((scale, shift)) = self.affine {
                let scale = V::load_up_to(scale.at(channel).get(), count);
                let shift = V::load_up_to(shift.at(channel).get(), count);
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

    /// Applies an activation that is too large for registers to a run that was just stored.
    ///
    /// # Safety
    /// The run must be this thread's alone.
    #[inline(always)]
    pub unsafe fn activate(&self, start: Ptr<f32>, len: usize) {
        if let Some(function) = self.other_activation {
            // SAFETY: by the contract above.
            unary::map_in_place(function, unsafe { start.slice_mut(len) });
        }
    }
}
