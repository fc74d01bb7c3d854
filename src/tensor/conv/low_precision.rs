//! Convolutions and dense layers of 8-bit integers, and those of bfloat16 where the processor
//! multiplies that itself. Images here have their channels last.

use super::ONE_ROW;
use crate::base::math::LONG_SUM;
use crate::base::{DType, Result};
use crate::cpu::conv::Slide;
use crate::cpu::conv::depthwise::{self, words};
use crate::cpu::low_precision::{
    self, Ending, MAX_DEPTH, MAX_FLOAT_DEPTH, Panels, bands, winograd,
};
use crate::cpu::simd::dot::Word;
use crate::tensor::matmul::Form;
use crate::tensor::quantized::InRegisters;
use crate::tensor::{PostOp, Tensor, Weights};
use std::sync::Arc;

/// `weights` is `[groups, O / groups, C / groups, kernel...]`, here and below.
fn depth_of(weights: &Tensor) -> usize {
    weights.shape()[2..].iter().product()
}

/// Each `run` of numbers along the depth is filled up to whole words.
fn panels_of(weights: &Tensor, word: Word, run: usize, life: Weights) -> Result<Arc<Panels>> {
    let (depth, padded_run) = (depth_of(weights), run.next_multiple_of(word.len()));
    // The data and its shape choose between these.
    let form = match word {
        Word::BytePairs => Form::BytePairs,
        Word::SignedPairs => Form::SignedPairs,
        _ if run < depth && run < padded_run => Form::PaddedLines,
        _ => Form::Panels,
    };
    life.in_form(weights, form, || {
        let ([groups, columns], runs) = ([0, 1].map(|axis| weights.shape()[axis]), depth / run);
        let mut all = weights.move_axis(2, weights.rank() - 1).to_plain(weights.dtype)?;
        if matches!(form, Form::PaddedLines) {
            let padded = all.scratch(&[groups, columns, runs, padded_run], all.dtype)?;
            padded.fill(0.0)?;
            padded.narrow(3, 0, run).assign(&all.reshape(&[groups, columns, runs, run])?)?;
            all = padded;
        }
        let matrices = all.reshape(&[groups, columns, all.len() / (groups * columns)])?;
        let panels = Panels::new(matrices.view(), word)?;
        let bytes = panels.byte_len();
        Ok((panels, bytes))
    })
}

/// The data and the weights of a convolution, as a kernel takes them.
struct Operands {
    /// An image if there are slides, and else its windows, with so many axes of taps.
    data: Tensor,
    slides: Option<[Slide; 2]>,
    tap_axes: usize,
    panels: Arc<Panels>,
}

impl Operands {
    fn new(
        out: &[usize],
        x: &Tensor,
        weights: &Tensor,
        slides: &[Slide],
        life: Weights,
    ) -> Result<Self> {
        let (tap_axes, &[groups, filters, channels, ..]) = (slides.len(), weights.shape()) else {
            unreachable!("weights have three axes or more")
        };
        let x = if x.has_contiguous_rows() { x.clone() } else { x.to_plain(x.dtype)? };
        let word = match x.dtype {
            DType::BF16 => Word::Halves,
            _ => low_precision::word_for(x.insert_axis(0).view(), filters * depth_of(weights)),
        };
        let (data, slides, run) = match *slides {
            [down, across] if bands::suit(word, out, [down, across], channels) => {
                (x, Some([down, across]), bands::run_len(across, channels))
            }
            _ => (x.windows_as(x.dtype, out, slides, groups)?, None, depth_of(weights)),
        };
        Ok(Self { data, slides, tap_axes, panels: panels_of(weights, word, run, life)? })
    }

    fn multiply(&self, out: &Tensor, ending: Ending) -> Result<()> {
        let (out, data) = (out.view(), self.data.view());
        match self.slides {
            Some(slides) => bands::convolve(out, data, slides, &self.panels, ending),
            None => low_precision::multiply(out, data, self.tap_axes, &self.panels, ending),
        }
    }
}

impl Tensor {
    /// Whether `convolve_halves` takes these, which have so many numbers for each sum.
    pub(in crate::tensor) fn multiplies_halves(
        &self,
        weights: &Self,
        depth: usize,
        life: Weights,
    ) -> bool {
        [self.dtype, weights.dtype] == [DType::BF16; 2]
            && life == Weights::Lasting
            && depth <= LONG_SUM
            && !self.is_on_gpu()
            && Word::Halves.is_supported()
    }

    /// `linear` for bytes, and for what `multiplies_halves`.
    pub(in crate::tensor) fn low_precision_linear(
        &self,
        x: &Self,
        weights: &Self,
        life: Weights,
        post: &[PostOp],
    ) -> Result<()> {
        let shape = [1, x.shape()[1], weights.shape()[1]];
        let (out, weights) = (self.reshape(&shape)?, weights.insert_axis(3));
        let post = PostOp::rearrange(post, self.shape(), |all| all.reshape(&shape))?;
        let convolve = if x.dtype.is_byte() { Self::convolve_bytes } else { Self::convolve_halves };
        convolve(&out, x, &weights, &[ONE_ROW], life, &post)
    }

    pub(super) fn convolve_halves(
        &self,
        x: &Self,
        weights: &Self,
        slides: &[Slide],
        life: Weights,
        post: &[PostOp],
    ) -> Result<()> {
        let operands = Operands::new(self.shape(), x, weights, slides, life)?;
        self.write_fused(post, |out, epilogue| operands.multiply(out, Ending::Floats(epilogue)))
    }

    /// The weights are int8. The sums are exact, and this tensor is int32, float32 or bytes.
    pub(super) fn convolve_bytes(
        &self,
        x: &Self,
        weights: &Self,
        slides: &[Slide],
        life: Weights,
        post: &[PostOp],
    ) -> Result<()> {
        let (groups, depth, word) = (weights.shape()[0], depth_of(weights), Word::for_bytes());
        if self.is_on_gpu() || depth > MAX_DEPTH {
            return self.convolve_bytes_as_float64(x, weights, slides, post);
        }
        if let &[down, across] = slides
            && let Some((filters, copies)) =
                weights.as_depthwise().filter(|_| depth <= MAX_FLOAT_DEPTH)
        {
            if let Some(method) =
                words::Method::of(self.shape(), x.view(), filters.shape(), [down, across])
            {
                let filters = life.in_form(&filters, Form::DepthwiseWords, || {
                    let filters = words::Filters::new(filters.to_plain(DType::I8)?.view())?;
                    let bytes = filters.byte_len();
                    Ok((filters, bytes))
                })?;
                return self.write_sums(post, &|out, ending| {
                    method.convolve(out.view(), x.view(), &filters, [down, across], ending);
                    Ok(())
                });
            }
            let reads_bytes = copies == 1 && x.has_contiguous_rows();
            let Some(steps) = InRegisters::of(self, post)?.filter(|_| reads_bytes) else {
                return self.write_through_floats(post, |floats, post| {
                    floats.convolve_on_host(x, weights, slides, life, post)
                });
            };
            let filters = filters.depthwise_filters(life)?;
            depthwise::convolve_bytes(
                self.view(),
                x.view(),
                &filters,
                [down, across],
                steps.requantization(),
            );
            return Ok(());
        }
        if let (&[down, across], Ok(shape)) = (slides, self.shape().try_into())
            && slides.iter().all(|slide| (slide.kernel, slide.stride, slide.dilation) == (3, 1, 1))
            && (word, groups, life) == (Word::Shorts, 1, Weights::Lasting)
            && winograd::pays_off(shape, weights.shape()[2])
        {
            let filters = life.in_form(weights, Form::Winograd, || {
                let filters = winograd::transform_filters(
                    weights.select(0, 0).move_axis(1, 3).to_plain(DType::I8)?.view(),
                )?;
                let bytes = filters.byte_len();
                Ok((filters, bytes))
            })?;
            let patches = [down, across].map(|slide| Slide { kernel: 4, stride: 2, ..slide });
            let tiles = [shape[0], shape[1].div_ceil(2), shape[2].div_ceil(2)];
            let patches = x.windows_as(x.dtype, &tiles, &patches, 1)?;
            return self.write_sums(post, &|out, ending| {
                winograd::convolve(out.view(), patches.view(), &filters, ending)
            });
        }
        let operands = Operands::new(self.shape(), x, weights, slides, life)?;
        self.write_sums(post, &|out, ending| operands.multiply(out, ending))
    }

    /// Float64 holds every such sum exactly, on any device.
    fn convolve_bytes_as_float64(
        &self,
        x: &Self,
        weights: &Self,
        slides: &[Slide],
        post: &[PostOp],
    ) -> Result<()> {
        let (sums, last) = (self.scratch(self.shape(), DType::F64)?, self.rank() - 1);
        let windows = x.to_dtype(DType::F64)?.windows(self.shape(), slides, weights.shape()[0])?;
        sums.convolve_by_im2col(
            &windows,
            &weights.move_axis(2, weights.rank() - 1).to_dtype(DType::F64)?,
        )?;
        if self.dtype == DType::I32 {
            return self.assign(&sums).and_then(|()| self.apply(post, last));
        }
        self.write_through_floats(post, |floats, post| {
            floats.assign(&sums).and_then(|()| floats.apply(post, last))
        })
    }
}
