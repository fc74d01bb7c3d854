//! Chooses among the CPU's float32 methods of convolution. Images here have their channels last.

use super::frames::Frames;
use super::phases::Phases;
use crate::base::{DType, Result, settings};
use crate::cpu::conv::winograd::Square;
use crate::cpu::conv::{Slide, depthwise, direct, winograd};
use crate::cpu::gemm::{Epilogue, Packed};
use crate::engine::{threads_at_hand, try_parallel_for};
use crate::tensor::matmul::{Form, THIN};
use crate::tensor::{PostOp, Tensor, Weights};
use once_cell::sync::Lazy;
use std::sync::Arc;

static WINOGRAD: Lazy<bool> = Lazy::new(|| settings::get::<u8>("REMX_WINOGRAD") != Some(0));

/// From so many channels to an output of this shape.
pub(super) fn winograd_pays_off(
    square: Square,
    out: &[usize],
    channels: usize,
    life: Weights,
) -> bool {
    out.try_into().is_ok_and(|out| square.pays_off(out, channels, life == Weights::Lasting))
        && *WINOGRAD
}

type Kernel<'a> = dyn Fn(&Tensor, &Tensor, Epilogue) -> Result<()> + Sync + 'a;

impl Tensor {
    /// `weights` is `[groups, O / groups, C / groups, kernel...]`, and nothing is empty.
    pub(super) fn convolve_on_host(
        &self,
        x: &Self,
        weights: &Self,
        slides: &[Slide],
        life: Weights,
        post: &[PostOp],
    ) -> Result<()> {
        let (groups, channels, last) = (weights.shape()[0], weights.shape()[2], self.rank() - 1);
        if let &[down, across] = slides
            && let Some((weights, copies)) = weights.as_depthwise()
        {
            let filters = weights.depthwise_filters(life)?;
            return self.write_images(x, post, &|out, x, epilogue| {
                depthwise::convolve(
                    out.view(),
                    x.with_channels_repeated(copies)?.view(),
                    &filters,
                    [down, across],
                    epilogue,
                );
                Ok(())
            });
        }
        let filters = weights.shape()[1];
        if let (Some(square), &[count, height, width, _]) = (Square::of(slides), self.shape())
            && winograd_pays_off(square, &[count, height, width, filters], channels, life)
        {
            return (0..groups).try_for_each(|group| {
                let post = PostOp::narrow_channels(post, self.shape(), group * filters, filters)?;
                let (x, weights) =
                    (x.narrow(last, group * channels, channels), weights.select(0, group));
                let out = self.narrow(last, group * filters, filters);
                out.convolve_by_winograd(&x, (&weights, 1), square, life, &post)
            });
        }
        if let Some(frames) = Frames::of(self, x, slides, groups).filter(|all| all.pays_off(life)) {
            return frames.convolve(&weights.select(0, 0), life, post);
        }
        if let Some(phases) =
            Phases::of(self, x, slides, groups).filter(|all| all.gathering_pays_off(life))
        {
            return phases.convolve(&weights.select(0, 0), life, post);
        }
        if x.multiplies_halves(weights, weights.shape()[2..].iter().product(), life) {
            return self.convolve_halves(x, weights, slides, life, post);
        }
        if Slide::are_pointwise(slides)
            && groups == 1
            && x.shape()[..last] == self.shape()[..last]
            && self.multiply_pixels(x, weights, life, post)?
        {
            return Ok(());
        }
        life.as_operand(weights, self.len() / self.shape()[last], |weights| {
            self.write_images(x, post, &|out, x, epilogue| {
                let is_inside = |(axis, slide): (usize, &Slide)| {
                    slide.padding <= 0
                        && slide.reach(out.shape()[axis]) as isize - slide.padding
                            <= x.shape()[axis] as isize
                };
                let is_ready = x.has_contiguous_rows() && (1..).zip(slides).all(is_inside);
                match slides {
                    &[down, across]
                        if !is_ready && x.dtype == DType::F32 && direct::can_pad(&x.layout) =>
                    {
                        direct::with_padding(
                            out.view(),
                            x.view(),
                            weights,
                            [down, across],
                            epilogue,
                        )
                    }
                    _ => direct::of_windows(
                        out.view(),
                        x.windows(out.shape(), slides, groups)?.view(),
                        weights,
                        epilogue,
                    ),
                }
            })
        })
    }

    /// These weights as the depthwise kernels take them, and how often that needs each channel.
    pub(super) fn as_depthwise(&self) -> Option<(Self, usize)> {
        let &[groups @ (2..), filters @ ..=8, 1, rows, columns] = self.shape() else {
            return depthwise::Filters::suit(self.shape()).then(|| (self.clone(), 1));
        };
        let layout = self.layout.reshape(&[groups * filters, 1, 1, rows, columns])?;
        depthwise::Filters::suit(&layout.shape).then(|| (self.with_layout(layout), filters))
    }

    /// These are weights that `as_depthwise` has given.
    pub(super) fn depthwise_filters(&self, life: Weights) -> Result<Arc<depthwise::Filters>> {
        life.in_form(self, Form::Depthwise, || {
            let filters = depthwise::Filters::new(self.to_dtype(DType::F32)?.view())?;
            let bytes = filters.byte_len();
            Ok((filters, bytes))
        })
    }

    /// These images in float32, with so many copies of each channel side by side.
    pub(super) fn with_channels_repeated(&self, copies: usize) -> Result<Self> {
        let (pixels, channels) = self.shape().split_at(3);
        let all = self
            .with_f32_rows()?
            .insert_axis(4)
            .broadcast_to(&[self.shape(), &[copies]].concat())?;
        all.reshape(&[pixels, &[channels[0] * copies]].concat())?.with_f32_rows()
    }

    /// A pointwise convolution as a product of matrices as they lie. Returns false
    /// where that would be slower.
    fn multiply_pixels(
        &self,
        x: &Self,
        weights: &Self,
        life: Weights,
        post: &[PostOp],
    ) -> Result<bool> {
        let as_matrices = |all: &Self, count: usize| {
            let shape = [count, all.len() / count / all.shape()[3], all.shape()[3]];
            Some(all.with_layout(all.layout.reshape(&shape)?))
        };
        let (count, has_planes) =
            (self.shape()[0], |all: &Self| all.layout.strides[1] == 1 && all.shape()[1] >= 32);
        let matrix = || weights.reshape(&weights.shape()[..3]);
        if x.layout.strides[2] == 1
            && let (Some(out), Some(x)) = (
                as_matrices(self, count).filter(has_planes),
                as_matrices(x, count).filter(has_planes),
            )
        {
            let weights =
                matrix()?.broadcast_to(&[count, weights.shape()[1], weights.shape()[2]])?;
            out.permute(&[0, 2, 1]).matmul(&weights, &x.permute(&[0, 2, 1]))?;
            return self.apply(post, 3).map(|()| true);
        }
        // Weights that are kept are worth packing, unless each is used only once or twice.
        if life == Weights::Lasting && self.len() / self.shape()[3] > THIN {
            return Ok(false);
        }
        let (Some(out), Some(x)) = (as_matrices(self, 1).filter(Self::is_plain), as_matrices(x, 1))
        else {
            return Ok(false);
        };
        let post = PostOp::rearrange(post, self.shape(), |all| all.reshape(out.shape()))?;
        out.linear(&x, &matrix()?.select(0, 0), life, &post).map(|()| true)
    }

    /// `weights` is `[O..., C..., kernel, kernel]`, with so many axes of `O`.
    pub(super) fn convolve_by_winograd(
        &self,
        x: &Self,
        (weights, out_axes): (&Self, usize),
        square: Square,
        life: Weights,
        post: &[PostOp],
    ) -> Result<()> {
        let taps = square.size.pow(2);
        let filters = life.packed(weights, Form::Winograd, || {
            winograd::transform_filters(weights.to_dtype(DType::F32)?.view(), out_axes)
        })?;
        let plain_filters = || {
            life.packed(weights, Form::WinogradPanels, || {
                let matrix = weights.reshape(&[1, filters.columns, filters.depth, taps])?;
                Packed::new(matrix.move_axis(2, 3).view())
            })
        };
        self.write_images(x, post, &|out, x, epilogue| {
            let x = x.with_f32_rows()?;
            winograd::convolve(out.view(), x.view(), (&filters, &plain_filters), square, epilogue)
        })
    }

    /// Has `kernel(out, x, epilogue)` write this tensor. Images that must be rearranged for it go a
    /// few at a time, so that the copies stay in the cache.
    fn write_images(&self, x: &Self, post: &[PostOp], kernel: &Kernel) -> Result<()> {
        const MIN_PIXELS: usize = 196;
        const MIN_LEN: usize = 1 << 15;
        let (count, pixels) =
            (self.shape()[0], self.shape()[1..self.rank() - 1].iter().product::<usize>());
        let samples = MIN_LEN.div_ceil((self.len() + x.len()) / count);
        let (slices, threads) = (count.div_ceil(samples), threads_at_hand());
        let is_rearranged = self.dtype != DType::F32 || self.layout.row_stride().is_none();
        let goes_round = slices > 1 && (slices.is_multiple_of(threads) || slices >= 4 * threads);
        if !is_rearranged || !goes_round || pixels < MIN_PIXELS {
            return self.write_fused(post, |out, epilogue| kernel(out, x, epilogue));
        }
        try_parallel_for(slices, &|slice| {
            let cut =
                |all: &Self| all.narrow(0, slice * samples, samples.min(count - slice * samples));
            let post = PostOp::rearrange(post, self.shape(), |all| Ok(cut(&all)))?;
            cut(self).write_fused(&post, |out, epilogue| kernel(out, &cut(x), epilogue))
        })
    }
}
