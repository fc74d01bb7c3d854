//! The gradient of a convolution's weights.

use super::frames::Frames;
use super::host::winograd_pays_off;
use super::phases::Phases;
use super::planes::are_few;
use super::{ONE_ROW, Slides, Window};
use crate::base::{DType, Layout, Result, Shape};
use crate::cpu::conv::winograd::Square;
use crate::cpu::conv::{Slide, depthwise, direct, winograd};
use crate::cpu::gemm::unpacked::{self, Ending};
use crate::cpu::gemm::{Epilogue, Operand, Packed};
use crate::tensor::gpu::{Direction, convolve_by_library};
use crate::tensor::{Tensor, Weights};

impl Tensor {
    /// This tensor is `[O, C / groups, kernel...]`, and `head` is the gradient of the output.
    pub fn convolution_weight_gradient(
        &self,
        x: &Self,
        head: &Self,
        window: &Window,
    ) -> Result<()> {
        if x.len() == 0 || head.len() == 0 {
            return self.fill(0.0);
        }
        if convolve_by_library(Direction::Weights, [x, self, head], window)? {
            return Ok(());
        }
        let slides = window.slides(&self.shape()[2..]);
        if !self.has_packed_kernels() {
            return self.sum_by_convolution(x, head, &slides, window.groups);
        }
        self.write_through_plain(DType::F32, |out| {
            let (out, x, head) =
                (out.split_first_axis(window.groups), x.channels_last(), head.channels_last());
            let &[across] = &slides[..] else { return out.sum_on_host(&x, &head, &slides) };
            out.insert_axis(3).sum_on_host(
                &x.insert_axis(1),
                &head.insert_axis(1),
                &[ONE_ROW, across],
            )
        })
    }

    /// This tensor is float32 `[groups, O / groups, C / groups, kernel...]`, and the images have their
    /// channels last.
    fn sum_on_host(&self, x: &Self, head: &Self, slides: &[Slide]) -> Result<()> {
        let (groups, channels, last) = (self.shape()[0], self.shape()[2], x.rank() - 1);
        if groups == 1
            && are_few(self.shape()[1])
            && !are_few(channels)
            && self.len() > self.shape()[1] * channels
            && slides.iter().all(|slide| slide.stride == 1)
        {
            return self.sum_with_roles_swapped(x, head, slides);
        }
        let has_rows = head.dtype == DType::F32 && head.layout.row_stride().is_some();
        let head = &if has_rows { head.clone() } else { head.copy_as(DType::F32)? };
        if let &[down, across] = slides
            && let Some((out, copies)) = self.as_depthwise()
        {
            let x = x.with_channels_repeated(copies)?;
            return depthwise::weight_gradient(out.view(), x.view(), head.view(), [down, across]);
        }
        if let Some(square) = Square::of(slides).filter(|_| groups == 1)
            && winograd_pays_off(square, head.shape(), channels, Weights::Changing)
            && self.select(0, 0).sum_by_winograd(x, head, square)?
        {
            return Ok(());
        }
        if let Some(frames) =
            Frames::of(head, x, slides, groups).filter(|all| all.pays_off(Weights::Changing))
            && self.select(0, 0).move_axis(2, 1).sum_by_winograd(
                &frames.stacked()?,
                &head.reshape(&frames.images())?,
                frames.square,
            )?
        {
            return Ok(());
        }
        if let Some(phases) = Phases::of(head, x, slides, groups)
            && phases.gathering_pays_off(Weights::Changing)
            && phases.by_cell(&self.select(0, 0))?.sum_by_winograd(
                &phases.cells()?,
                head,
                phases.square(),
            )?
        {
            return Ok(());
        }
        if let [deep, flat @ ..] = slides
            && flat.len() == 2
            && self.select(3, 0).as_depthwise().is_some()
        {
            return self.sum_frame_by_frame(x, head, *deep, flat);
        }
        let across = slides[slides.len() - 1];
        let joins_taps = groups == 1 && across.dilation == 1 && channels < 32;
        if channels * if joins_taps { across.kernel } else { 1 } < 4 {
            let out = self.reshape(&[&[groups * self.shape()[1]], &self.shape()[2..]].concat())?;
            return out.sum_by_convolution(
                &x.move_axis(last, 1),
                &head.move_axis(last, 1),
                slides,
                groups,
            );
        }
        self.sum_by_products(&x.windows(head.shape(), slides, groups)?, head, joins_taps)
    }

    /// Vectors run along the filters, and these are few. With a stride of 1, the head may as well be
    /// the image and the image the head, if the kernel is reversed.
    fn sum_with_roles_swapped(&self, x: &Self, head: &Self, slides: &[Slide]) -> Result<()> {
        let (mut layout, mut reversed) = (self.layout.move_axis(2, 1), Slides::from(slides));
        for (axis, slide) in (3..).zip(&mut reversed) {
            layout = layout.slice(axis, slide.kernel - 1, slide.kernel, -1);
            slide.padding = slide.reach(1) as isize - 1 - slide.padding;
        }
        self.with_layout(layout)
            .write_through_plain(DType::F32, |out| out.sum_on_host(head, x, &reversed))
    }

    /// This tensor is `[O, C..., kernel, kernel]`. Returns false if the method does not suit the data.
    fn sum_by_winograd(&self, x: &Self, head: &Self, square: Square) -> Result<bool> {
        let (out, kernel) = (self.move_axis(0, self.rank() - 1), square.size);
        let sums = self.scratch(&[x.shape()[3], kernel, kernel, head.shape()[3]], DType::F32)?;
        let is_done =
            winograd::weight_gradient(sums.view(), x.with_f32_rows()?.view(), head.view(), square)?;
        if is_done {
            out.assign(&sums.reshape(out.shape())?)?;
        }
        Ok(is_done)
    }

    /// Three dimensions by way of two: for each tap along the first, the frames are the samples.
    fn sum_frame_by_frame(&self, x: &Self, head: &Self, deep: Slide, flat: &[Slide]) -> Result<()> {
        for tap in 0..deep.kernel {
            let origin = (tap * deep.dilation) as isize - deep.padding;
            let before = |at: isize| {
                ((at - origin).max(0) as usize).div_ceil(deep.stride).min(head.shape()[1])
            };
            let (first, end, out) = (before(0), before(x.shape()[1] as isize), self.select(3, tap));
            if first >= end {
                out.fill(0.0)?;
                continue;
            }
            let start = (origin + (first * deep.stride) as isize) as usize;
            let frames = x.with_layout(x.layout.slice(1, start, end - first, deep.stride as isize));
            let [frames, heads] = [frames, head.narrow(1, first, end - first)].map(|all| {
                all.reshape(&[&[all.shape()[0] * all.shape()[1]], &all.shape()[2..]].concat())
            });
            out.sum_on_host(&frames?, &heads?, flat)?;
        }
        Ok(())
    }

    /// For each group and tap, the product of the pixels that the tap meets and the heads. With
    /// `joins_taps`, a whole row of the kernel is one product, which suits few channels.
    fn sum_by_products(&self, windows: &Self, head: &Self, joins_taps: bool) -> Result<()> {
        let (groups, filters, axes) = (self.shape()[0], self.shape()[1], self.rank() - 3);
        // From [groups, pixels..., kernel..., C] to [groups, kernel..., C, pixels...].
        let (pixels, inner) = (1..axes + 2, axes + 2..windows.rank());
        let mut x = windows.permute(&Shape::from_iter([0].into_iter().chain(inner).chain(pixels)));
        let by_filter = head.move_axis(axes + 1, 0).split_first_axis(groups);
        let out = self.move_axis(2, axes + 2).move_axis(1, axes + 2);
        let multiply = |sums: &Self, a: &Self, b: &Self| {
            unpacked::multiply(sums.view(), a.view(), b.view(), Ending::Store)
        };
        // This way needs no transpose of the sums, but the other can skip the zeros of the image.
        let has_few_pixels = head.len() / (groups * filters) < 512 || filters < 64;
        if self.shape()[3..].iter().all(|&taps| taps == 1)
            && self.shape()[2] >= filters.min(64)
            && has_few_pixels
        {
            let x = (0..axes).fold(x, |all, _| all.select(1, 0));
            return multiply(&self.reshape(&self.shape()[..3])?, &by_filter, &x);
        }
        // With the filters innermost, the weights are a plain transpose of the sums.
        let by_channel = self.move_axis(1, axes + 2);
        let (mut sums, mut batch_rank) =
            (self.scratch(by_channel.shape(), DType::F32)?.move_axis(1, axes + 1), axes + 1);
        let mut joined = Shape::from(x.shape());
        let channels = joined.remove(axes + 1);
        joined[axes] *= channels;
        let all_sums = match x.layout.reshape(&joined).filter(|_| joins_taps) {
            Some(layout) if layout.strides[axes] == 1 => {
                let all = sums.with_layout(Layout::plain(out.shape()));
                (x, batch_rank) = (x.with_layout(layout), axes);
                sums = all.reshape(&[&joined[..=axes], &[filters]].concat())?;
                all
            }
            _ => sums.clone(),
        };
        let heads = (1..batch_rank).fold(by_filter, |all, axis| all.insert_axis(axis));
        let heads = heads
            .broadcast_to(&[&x.shape()[..batch_rank], &heads.shape()[batch_rank..]].concat())?;
        multiply(&sums, &x, &heads)?;
        out.assign(&all_sums)
    }

    /// The gradient is itself a convolution, of the image by the head, with the batch in the place of
    /// the channels and the stride in that of the dilation. So it runs on the forward kernel.
    fn sum_by_convolution(
        &self,
        x: &Self,
        head: &Self,
        slides: &[Slide],
        groups: usize,
    ) -> Result<()> {
        let swap = |(slide, &extent): (&Slide, &usize)| Slide {
            kernel: extent,
            stride: slide.dilation,
            dilation: slide.stride,
            padding: slide.padding,
        };
        let swapped: Vec<_> = slides.iter().zip(&head.shape()[2..]).map(swap).collect();
        let (last, out) = (self.rank() - 1, self.move_axis(0, self.rank() - 1));
        let windows = x
            .move_axis(0, last)
            .windows(out.shape(), &swapped, 1)?
            .select(0, 0)
            .split_first_axis(groups);
        let filters = head.move_axis(0, last).split_first_axis(groups);
        if !self.has_packed_kernels() {
            return out.convolve_by_im2col(&windows, &filters);
        }
        out.write_through_plain(DType::F32, |out| {
            let packed = Packed::new(filters.view())?;
            direct::of_windows(
                out.view(),
                windows.view(),
                Operand::Packed(&packed),
                Epilogue::default(),
            )
        })
    }
}
