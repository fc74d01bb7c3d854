//! Convolution and its transpose, in one to three dimensions. Images are `[N, C, spatial...]` with
//! any strides, though channels-last ones need no rearranging.

mod frames;
mod gradient;
mod host;
mod low_precision;
mod phases;
mod planes;
mod scatter;

use super::gpu::{Direction, convolve_by_library};
use super::{PostOp, Tensor, Weights};
use crate::base::{DType, Layout, Result, Shape};
use crate::cpu::conv::Slide;
use phases::Phases;
use smallvec::SmallVec;

/// How a kernel moves over an image. Each list has one entry per spatial axis.
#[derive(Clone, Debug)]
pub struct Window {
    pub stride: Shape,
    pub dilation: Shape,
    /// The zeros before the first element. Those after the last follow from the output's extent.
    pub padding: Shape,
    pub groups: usize,
    pub weights: Weights,
}

/// A convolution as an operator asks for it.
#[derive(Clone, Debug)]
pub struct ConvSpec {
    pub window: Window,
    pub is_transposed: bool,
    /// The channels of the data, the weights and the result are their last axis, not their second.
    pub channels_last: bool,
}

impl ConvSpec {
    pub fn channel_axis(&self, rank: usize) -> usize {
        if self.channels_last { rank - 1 } else { 1 }
    }
}

type Slides = SmallVec<[Slide; 3]>;

impl Window {
    pub(super) fn slides(&self, kernel: &[usize]) -> Slides {
        let slide = |i: usize| Slide {
            kernel: kernel[i],
            stride: self.stride[i],
            dilation: self.dilation[i],
            padding: self.padding[i] as isize,
        };
        (0..kernel.len()).map(slide).collect()
    }
}

/// A one-dimensional convolution is a two-dimensional one of a single row.
const ONE_ROW: Slide = Slide { kernel: 1, stride: 1, dilation: 1, padding: 0 };

impl Tensor {
    pub fn conv(&self, spec: &ConvSpec, [x, weights]: [&Self; 2], post: &[PostOp]) -> Result<()> {
        let primitive = if spec.is_transposed { Self::deconvolve } else { Self::convolve };
        if !spec.channels_last {
            return primitive(self, x, weights, &spec.window, post);
        }
        let arrange = |tensor: &Self| tensor.move_axis(tensor.rank() - 1, 1);
        let post = PostOp::rearrange(post, self.shape(), |all| Ok(arrange(&all)))?;
        primitive(&arrange(self), &arrange(x), &arrange(weights), &spec.window, &post)
    }

    /// `weights` is `[O, C / groups, kernel...]`.
    pub fn convolve(
        &self,
        x: &Self,
        weights: &Self,
        window: &Window,
        post: &[PostOp],
    ) -> Result<()> {
        if convolve_by_library(Direction::Result, [x, weights, self], window)? {
            return self.apply(post, 1);
        }
        self.convolve_grouped(
            x,
            &weights.split_first_axis(window.groups),
            &window.slides(&weights.shape()[2..]),
            window.weights,
            post,
        )
    }

    /// The transpose of `convolve`. `weights` is `[C, O / groups, kernel...]`.
    ///
    /// The outputs that lie a whole stride apart draw on the same few taps, so each such phase is an
    /// ordinary convolution of stride 1, and runs on the same kernels.
    pub fn deconvolve(
        &self,
        x: &Self,
        weights: &Self,
        window: &Window,
        post: &[PostOp],
    ) -> Result<()> {
        if convolve_by_library(Direction::Image, [self, weights, x], window)? {
            return self.apply(post, 1);
        }
        let slides = window.slides(&weights.shape()[2..]);
        let has_work = x.len() > 0 && weights.len() > 0;
        if has_work && scatter::pays_off(self, x, window.groups, &slides) {
            self.deconvolve_by_scatter(x, weights, window.groups, &slides)?;
            return self.apply(post, 1);
        }
        let [out, image] = [self, x].map(Self::channels_last);
        // Phases would be spread over planes one number at a time, and rearrange the input each time.
        if self.has_packed_kernels()
            && !out.has_contiguous_rows()
            && slides.iter().any(|slide| slide.stride > 1)
            && self.shape()[1] >= 8
        {
            let second = |all: &Self| all.move_axis(all.rank() - 1, 1);
            let image = second(&image.with_f32_rows()?);
            return out.write_through_plain(DType::F32, |out| {
                second(out).deconvolve(&image, weights, window, post)
            });
        }
        if let Some(phases) = Phases::of(&image, &out, &slides, window.groups).filter(|_| has_work)
            && phases.spreading_pays_off(window.weights)
        {
            phases.deconvolve(weights, window.weights)?;
            return self.apply(post, 1);
        }
        let weights = weights.split_first_axis(window.groups).move_axis(2, 1);
        let phase_counts: Shape = slides
            .iter()
            .zip(&self.shape()[2..])
            .map(|(slide, &extent)| slide.stride.min(extent))
            .collect();
        for mut number in 0..phase_counts.iter().product() {
            let (mut firsts, mut taps, mut phase_slides) =
                (Shape::new(), weights.layout.clone(), Slides::new());
            for (axis, (slide, &count)) in slides.iter().zip(&phase_counts).enumerate() {
                let first = number % count;
                number /= count;
                firsts.push(first);
                // Output `first` takes input `(reach - k * dilation) / stride` through tap `k`.
                let reach =
                    |k: usize| first as isize + slide.padding - (k * slide.dilation) as isize;
                let used: Vec<_> = (0..slide.kernel)
                    .rev()
                    .filter(|&k| reach(k) % slide.stride as isize == 0)
                    .collect();
                let (last, step) = (
                    used.first().copied().unwrap_or(0),
                    used.get(1).map_or(0, |next| used[0] - next),
                );
                taps = taps.slice(3 + axis, last, used.len(), -(step as isize));
                let dilation = (step * slide.dilation / slide.stride).max(1);
                phase_slides.push(Slide {
                    kernel: used.len(),
                    stride: 1,
                    dilation,
                    padding: -reach(last) / slide.stride as isize,
                });
            }
            let phase_of = |all: &Self| {
                let every = |layout: Layout, (axis, (slide, &first)): (usize, (&Slide, &usize))| {
                    let count = (layout.shape[axis] - first).div_ceil(slide.stride);
                    layout.slice(axis, first, count, slide.stride as isize)
                };
                all.with_layout(
                    (2..).zip(slides.iter().zip(&firsts)).fold(all.layout.clone(), every),
                )
            };
            let post = PostOp::rearrange(post, self.shape(), |all| Ok(phase_of(&all)))?;
            let weights = weights.with_layout(taps);
            phase_of(self).convolve_grouped(x, &weights, &phase_slides, window.weights, &post)?;
        }
        Ok(())
    }

    pub(super) fn split_first_axis(&self, parts: usize) -> Self {
        let mut layout = self.layout.insert_axis(0);
        layout.shape[1] /= parts;
        (layout.shape[0], layout.strides[0]) =
            (parts, layout.strides[1] * layout.shape[1] as isize);
        self.with_layout(layout)
    }

    pub(super) fn channels_last(&self) -> Self {
        self.move_axis(1, self.rank() - 1)
    }

    /// `weights` is `[groups, O / groups, C / groups, kernel...]`.
    fn convolve_grouped(
        &self,
        x: &Self,
        weights: &Self,
        slides: &[Slide],
        life: Weights,
        post: &[PostOp],
    ) -> Result<()> {
        if weights.len() == 0 || x.len() == 0 {
            self.fill(0.0)?;
            return self.apply(post, 1);
        }
        if self.has_packed_kernels() && self.is_best_in_planes(x, weights, slides, life) {
            return self.convolve_planes(x, weights, slides, life, post);
        }
        let (out, x, groups) = (self.channels_last(), x.channels_last(), weights.shape()[0]);
        if !self.has_packed_kernels() && !x.dtype.is_byte() {
            let taps_then_channels = weights.move_axis(2, weights.rank() - 1);
            out.convolve_by_im2col(&x.windows(out.shape(), slides, groups)?, &taps_then_channels)?;
            return self.apply(post, 1);
        }
        let post = PostOp::rearrange(post, self.shape(), |all| Ok(all.channels_last()))?;
        let convolve =
            if x.dtype.is_byte() { Self::convolve_bytes } else { Self::convolve_on_host };
        let &[across] = slides else {
            return convolve(&out, &x, weights, slides, life, &post);
        };
        let post = PostOp::rearrange(&post, out.shape(), |all| Ok(all.insert_axis(1)))?;
        let (out, x, weights) = (out.insert_axis(1), x.insert_axis(1), weights.insert_axis(3));
        convolve(&out, &x, &weights, &[ONE_ROW, across], life, &post)
    }

    /// This channels-last image as `[groups, N, output..., kernel..., C / groups]`, in the compute
    /// type, for an output of this shape. It is a view of this image if it can be, or of a padded copy.
    pub(super) fn windows(&self, out: &[usize], slides: &[Slide], groups: usize) -> Result<Self> {
        self.windows_as(self.dtype.compute_type(), out, slides, groups)
    }

    fn windows_as(
        &self,
        dtype: DType,
        out: &[usize],
        slides: &[Slide],
        groups: usize,
    ) -> Result<Self> {
        let last = self.rank() - 1;
        let (mut reached, mut inside, mut starts) =
            (Shape::from(self.shape()), self.clone(), Shape::new());
        for (axis, slide) in (1..).zip(slides) {
            reached[axis] = slide.reach(out[axis]);
            let clamp = |at: isize, extent: usize| at.clamp(0, extent as isize) as usize;
            let [from, to] =
                [0, reached[axis] as isize].map(|at| clamp(at - slide.padding, self.shape()[axis]));
            inside = inside.narrow(axis, from, to - from);
            starts.push(clamp(slide.padding, reached[axis]));
        }
        let image = if inside.shape() == &reached[..]
            && (self.is_on_gpu() || self.dtype == dtype && self.has_contiguous_rows())
        {
            inside
        } else {
            let padded = self.scratch(&reached, dtype)?;
            let mut middle = padded.clone();
            // On a GPU one launch costs less than one for each border.
            if self.is_on_gpu() {
                padded.fill(0.0)?;
            }
            for (axis, start) in (1..).zip(starts) {
                let end = start + inside.shape()[axis];
                for (from, to) in [(0, start), (end, reached[axis])]
                    .into_iter()
                    .filter(|(from, to)| from < to && !self.is_on_gpu())
                {
                    middle.narrow(axis, from, to - from).fill(0.0)?;
                }
                middle = middle.narrow(axis, start, end - start);
            }
            middle.assign(&inside)?;
            padded
        };
        let (strides, group_channels) = (&image.layout.strides, self.shape()[last] / groups);
        let spatial = || (1..).zip(slides);
        let axes =
            [(groups, group_channels as isize * strides[last]), (self.shape()[0], strides[0])]
                .into_iter()
                .chain(
                    spatial()
                        .map(|(axis, slide)| (out[axis], slide.stride as isize * strides[axis])),
                )
                .chain(
                    spatial().map(|(axis, slide)| {
                        (slide.kernel, slide.dilation as isize * strides[axis])
                    }),
                )
                .chain([(group_channels, strides[last])]);
        let (shape, strides) = axes.unzip();
        Ok(image.with_layout(Layout { offset: image.layout.offset, shape, strides }))
    }

    /// The plain way: copy each image's windows into a matrix, and multiply. A GPU reads them in place.
    pub(super) fn convolve_by_im2col(&self, windows: &Self, weights: &Self) -> Result<()> {
        let (groups, filters) = (weights.shape()[0], weights.shape()[1]);
        if self.is_on_gpu() {
            let by_group = self.move_axis(self.rank() - 1, 0).split_first_axis(groups);
            return by_group.move_axis(1, self.rank()).contract(
                "convolution",
                [windows, weights],
                1.0,
            );
        }
        let (depth, pixels) =
            (weights.len() / (groups * filters), self.select(0, 0).len() / (groups * filters));
        let weights = weights.reshape(&[groups, filters, depth])?.permute(&[0, 2, 1]);
        (0..self.shape()[0]).try_for_each(|n| {
            let columns = windows.select(1, n).reshape(&[groups, pixels, depth])?;
            self.select(0, n).write_through_plain(self.dtype, |out| {
                out.reshape(&[pixels, groups, filters])?.move_axis(1, 0).matmul(&columns, &weights)
            })
        })
    }
}
