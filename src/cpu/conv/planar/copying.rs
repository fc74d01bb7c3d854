//! Copies the inputs of a band: padded, and with each row sorted into the phases of the stride.

use crate::base::Layout;
use crate::base::room::CollectLarge;
use crate::cpu::View;
use crate::cpu::conv::Slide;
use crate::cpu::simd::{Vector, vectorized};
use crate::cpu::transpose::Transposition;
use crate::cpu::view::Ptr;

/// How the inputs of a band lie in its copy.
pub(super) struct Copying<'a> {
    image: View<'a>,
    slides: [Slide; 3],
    /// `[taps along the first axis, channels of a group, rows, phases, columns]`.
    pub layout: Layout,
}

impl<'a> Copying<'a> {
    /// For bands of at most so many outputs down and across, in a group of so many channels.
    pub fn new(
        image: View<'a>,
        slides: [Slide; 3],
        channels: usize,
        [rows, columns]: [usize; 2],
    ) -> Self {
        let ([deep, down, across], strides) = (slides, &image.layout().strides);
        assert!(strides[4] == 1 || (strides[1], across.stride) == (1, 1));
        let phase_len = across.reach(columns).div_ceil(across.stride);
        let shape = [deep.kernel, channels, down.reach(rows), across.stride, phase_len];
        Self { image, slides, layout: Layout::plain(&shape) }
    }

    /// Where each weight of a filter finds its input, from the corner of the window.
    pub fn distances(&self) -> Vec<usize> {
        let ([_, down, across], strides) = (self.slides, &self.layout.strides);
        let (planes, taps) =
            (self.layout.shape[0] * self.layout.shape[1], down.kernel * across.kernel);
        let distance = |step: usize| {
            let (y, x) = (step % down.kernel, step % taps / down.kernel * across.dilation);
            let at = [step / taps, y * down.dilation, x % across.stride, x / across.stride];
            at.iter().zip(&strides[1..]).map(|(at, &stride)| at * stride as usize).sum()
        };
        (0..planes * taps).map(distance).collect_large()
    }

    /// For the band whose first output is at `corner`. Frames outside the image are left out.
    pub fn fill(&self, copy: &mut [f32], [sample, group]: [usize; 2], corner: [usize; 3]) {
        let (shape, strides) = (self.image.shape(), &self.image.layout().strides);
        let [_, channels, rows, phases, columns] = self.layout.shape[..] else {
            unreachable!("a copy has five axes")
        };
        let [z, y, x] = [0, 1, 2].map(|axis| self.slides[axis].origin(corner[axis]));
        let first = sample as isize * strides[0] + (group * channels) as isize * strides[1];
        let plane_len = rows * phases * columns;
        for tap in self.slides[0].taps_inside(corner[0], shape[2]) {
            let z = z + (tap * self.slides[0].dilation) as isize;
            let copy = &mut copy[tap * channels * plane_len..][..channels * plane_len];
            let mut plane = Plane {
                start: self.image.ptr::<f32>().offset(first + z * strides[2]),
                row_stride: strides[3],
                extents: [shape[3], shape[4]],
            };
            if strides[4] != 1 {
                // SAFETY: it is the first of so many channels of the image.
                unsafe { copy_pixels(copy, plane, strides[4], [y, x], [rows, columns]) };
                continue;
            }
            for copy in copy.chunks_exact_mut(plane_len) {
                // SAFETY: it is a plane of the image.
                unsafe { copy_rows(copy, plane, [y, x], [phases, columns]) };
                plane.start = plane.start.offset(strides[1]);
            }
        }
    }
}

/// Fills `out` with planes of so many `rows` and `columns`, from an image with its channels last.
///
/// # Safety
/// The image must have a channel for each plane, from that of `first` on.
unsafe fn copy_pixels(
    out: &mut [f32],
    first: Plane,
    pixel_stride: isize,
    [y, x]: [isize; 2],
    [rows, columns]: [usize; 2],
) {
    let inside = |origin: isize, extent: usize, len: usize| {
        let [start, end] =
            [0, extent as isize].map(|at| (at - origin).clamp(0, len as isize) as usize);
        start..end
    };
    let (ys, xs) = (inside(y, first.extents[0], rows), inside(x, first.extents[1], columns));
    if ys.len() < rows || xs.len() < columns {
        out.fill(0.0);
    }
    for row in ys.filter(|_| !xs.is_empty()) {
        let corner = (y + row as isize) * first.row_stride + (x + xs.start as isize) * pixel_stride;
        let block = Transposition {
            to: Ptr(out.as_mut_ptr()).at(row * columns + xs.start),
            to_stride: (rows * columns) as isize,
            from: first.start.offset(corner),
            from_stride: pixel_stride,
            rows: out.len() / (rows * columns),
            columns: xs.len(),
        };
        // SAFETY: these pixels lie inside the image, and have their places in the planes.
        unsafe { block.run() };
    }
}

#[derive(Clone, Copy)]
struct Plane {
    start: Ptr<f32>,
    row_stride: isize,
    extents: [usize; 2],
}

vectorized! {
    /// Fills `out` with padded rows from a `corner` on. Each is so many `phases` of some length.
    ///
    /// # Safety
    /// The plane must be readable.
    unsafe fn copy_rows<V>(out: &mut [f32], plane: Plane, corner: [isize; 2], phases: [usize; 2]) {
        // SAFETY: by the contract above.
        unsafe {
            match phases {
                [1, len] => copy_phases::<V>(out, plane, corner, [1, len]),
                [2, len] => copy_phases::<V>(out, plane, corner, [2, len]),
                [4, len] => copy_phases::<V>(out, plane, corner, [4, len]),
                _ => copy_phases::<V>(out, plane, corner, phases),
            }
        }
    }
}

/// # Safety
/// As for `copy_rows`.
#[inline(always)]
unsafe fn copy_phases<V: Vector>(
    out: &mut [f32],
    plane: Plane,
    [y, x]: [isize; 2],
    [stride, len]: [usize; 2],
) {
    let [height, width] = plane.extents;
    for (phase, x) in (x..).take(stride).enumerate() {
        let before = |column: isize| ((column - x).max(0) as usize).div_ceil(stride).min(len);
        let (first, end) = (before(0), before(width as isize));
        for (y, out) in (y..).zip(out.chunks_exact_mut(stride * len)) {
            let out = &mut out[phase * len..][..len];
            if y as usize >= height {
                out.fill(0.0);
                continue;
            }
            // Thin margins take a store each, most of which the row then overwrites.
            if first.max(len - end) <= V::LANES {
                V::zero().write(out);
                V::zero().write(&mut out[len.saturating_sub(V::LANES)..]);
            } else {
                out.fill(0.0);
            }
            let from = plane.start.offset(y * plane.row_stride + x + (first * stride) as isize);
            let out = &mut out[first..end];
            // SAFETY: these are the columns that lie inside the row.
            unsafe {
                if stride == 1 && out.len() >= V::LANES {
                    for at in (0..out.len()).step_by(V::LANES) {
                        let at = at.min(out.len() - V::LANES);
                        V::load(from.at(at).get()).store(out.as_mut_ptr().add(at));
                    }
                } else {
                    for (index, value) in out.iter_mut().enumerate() {
                        *value = *from.at(index * stride).get();
                    }
                }
            }
        }
    }
}
