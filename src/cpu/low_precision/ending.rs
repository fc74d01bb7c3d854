//! What becomes of the sums: 32-bit integers, floats or bytes.

use crate::base::DType;
use crate::cpu::View;
use crate::cpu::gemm::{Epilogue, Finisher};
use crate::cpu::rounding::Rounding;
use crate::cpu::simd::Vector;
use crate::cpu::simd::dot::Dot;
use crate::cpu::view::Ptr;

/// An epilogue that ends in bytes. The steps apply in the order of the fields, all in registers.
#[derive(Clone, Copy)]
pub struct Requantization<'a> {
    /// One float32 factor for each channel.
    pub scale: Option<View<'a>>,
    /// One float32 addend for each channel.
    pub shift: Option<View<'a>>,
    /// Bytes that are spaced as the output's are, and what one unit of them adds.
    pub residual: Option<(View<'a>, f32)>,
    /// The factor of negative numbers.
    pub slope: Option<f32>,
    pub rounding: Rounding,
}

impl Requantization<'_> {
    pub fn for_output(&self, out: View) -> Requantizer {
        let (channels, start) = (out.shape()[out.shape().len() - 1], out.ptr_mut::<u8>());
        let vector = |vector: View| {
            assert!(vector.as_slice::<f32>().len() == channels);
            vector.ptr()
        };
        let residual = |(bytes, step): (View, f32)| {
            assert!(bytes.dtype().is_byte() && bytes.layout().has_arrangement_of(out.layout()));
            Residual {
                distance: bytes
                    .ptr::<u8>()
                    .get()
                    .expose_provenance()
                    .wrapping_sub(start.get().addr()),
                is_signed: bytes.dtype() == DType::I8,
                factor: step * self.rounding.factor,
            }
        };
        assert!(out.dtype().is_byte());
        Requantizer {
            scale: self.scale.map(vector),
            shift: self.shift.map(vector),
            residual: self.residual.map(residual),
            slope: self.slope,
            rounding: self.rounding,
        }
    }
}

#[derive(Clone, Copy)]
struct Residual {
    /// Bytes from an output to its residual.
    distance: usize,
    is_signed: bool,
    factor: f32,
}

/// A requantization that is bound to the memory of one output.
#[derive(Clone, Copy)]
pub struct Requantizer {
    scale: Option<Ptr<f32>>,
    shift: Option<Ptr<f32>>,
    residual: Option<Residual>,
    slope: Option<f32>,
    rounding: Rounding,
}

impl Requantizer {
    /// Like `Finisher::store`.
    ///
    /// # Safety
    /// Those channels must exist at each of the `N` places, which lie in its output.
    #[inline(always)]
    pub unsafe fn store<V: Vector, const N: usize>(
        &self,
        mut sums: [V; N],
        places: [*mut u8; N],
        used: usize,
        channel: usize,
        count: usize,
    ) {
        let factor = V::splat(self.rounding.factor);
        // SAFETY: by the contract above.
        unsafe {
            let scale = match self.scale {
                Some(scale) => V::load_up_to(scale.at(channel).get(), count) * factor,
                None => factor,
            };
            let shift = match self.shift {
                Some(shift) => V::load_up_to(shift.at(channel).get(), count) * factor,
                None => V::zero(),
            };
            for sum in &mut sums {
                *sum = sum.mul_add(scale, shift);
            }
            if let Some(Residual { distance, is_signed, factor }) = self.residual {
                for (sum, place) in sums.iter_mut().zip(places) {
                    let residual =
                        std::ptr::with_exposed_provenance(place.addr().wrapping_add(distance));
                    *sum = V::load_bytes_up_to(residual, count, is_signed)
                        .mul_add(V::splat(factor), *sum);
                }
            }
            if let Some(slope) = self.slope {
                for sum in &mut sums {
                    *sum = V::zero().if_less(*sum, *sum, *sum * V::splat(slope));
                }
            }
            for (i, (sum, place)) in sums.into_iter().zip(places).enumerate() {
                if i < used {
                    self.rounding.clamp(sum).store_bytes_up_to(place, count);
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Ending<'a> {
    /// The sums themselves, as int32.
    Exact,
    Floats(Epilogue<'a>),
    Bytes(Requantization<'a>),
}

/// An ending that is bound to the memory of one output.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    Exact,
    Floats(Finisher<'a>),
    Bytes(Requantizer),
}

/// Where results go: evenly spaced rows of channels.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    pub start: Ptr<u8>,
    /// In bytes, as is the next.
    pub row_stride: usize,
    pub element_size: usize,
    pub sink: Sink<'a>,
}

impl<'a> Output<'a> {
    pub fn new(out: View, ending: Ending<'a>) -> Self {
        let stride = out.layout().row_stride().expect("the rows of an output are evenly spaced");
        let sink = match ending {
            Ending::Exact => {
                assert!(out.dtype() == DType::I32);
                Sink::Exact
            }
            Ending::Floats(epilogue) => {
                assert!(
                    out.dtype() == DType::F32
                        && epilogue.fits(out, out.shape()[out.shape().len() - 1])
                );
                Sink::Floats(epilogue.for_output(out.ptr_mut(), stride))
            }
            Ending::Bytes(requantization) => Sink::Bytes(requantization.for_output(out)),
        };
        let element_size = out.dtype().size();
        Self { start: out.ptr_mut(), row_stride: stride * element_size, element_size, sink }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> *mut u8 {
        self.start.at(row * self.row_stride).get()
    }

    /// Stores one vector of channels in each of `N` rows. `count` channels remain from `channel`.
    ///
    /// # Safety
    /// Those channels must exist in each row, and be this thread's alone.
    #[inline(always)]
    pub unsafe fn store<D: Dot, const N: usize>(
        &self,
        mut sums: [D::V; N],
        mut rows: [*mut u8; N],
        channel: usize,
        count: usize,
    ) {
        let mut places = [std::ptr::null_mut::<f32>(); N];
        for i in 0..N {
            rows[i] = rows[i].wrapping_add(channel * self.element_size);
            places[i] = rows[i].cast();
        }
        if !matches!(self.sink, Sink::Exact) {
            for sum in &mut sums {
                *sum = D::to_floats(*sum);
            }
        }
        // SAFETY: by the contract above.
        unsafe {
            match &self.sink {
                Sink::Exact => Finisher::default().store(sums, places, N, channel, count),
                Sink::Floats(finisher) => finisher.store(sums, places, N, channel, count),
                Sink::Bytes(requantizer) => requantizer.store(sums, rows, N, channel, count),
            }
        }
    }

    /// Applies the tail of a float32 epilogue to these channels of these rows.
    ///
    /// # Safety
    /// They must have been stored, and be this thread's alone.
    pub unsafe fn complete(&self, rows: std::ops::Range<usize>, channels: std::ops::Range<usize>) {
        if let Sink::Floats(finisher) = &self.sink {
            let first = Ptr(self.row(rows.start).cast::<f32>()).at(channels.start);
            // SAFETY: by the contract above.
            unsafe { finisher.complete(first, rows.len(), channels.len()) };
        }
    }
}
