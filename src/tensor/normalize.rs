//! The primitives of normalisation layers. They take floats, and work in the output's memory order.

use super::pool::{Pool, Windows};
use super::reduce::place_of;
use super::{Binary, Formula, PostOp, Tensor, Unary};
use crate::base::shape::show;
use crate::base::{DType, Result, Shape, ensure};
use crate::cpu;

pub use crate::cpu::normalize::LocalResponse;

/// `(x - centre) * scale + shift`. `centre` and `shift` broadcast to the shape of `scale`, which
/// has the rank of `x` and broadcasts to its shape.
pub struct Rescaling<'a> {
    pub centre: &'a Tensor,
    pub scale: &'a Tensor,
    pub shift: &'a Tensor,
    /// Whether negative results become zero.
    pub rectify: bool,
}

impl Tensor {
    /// Runs `kernel(out, x)` on plain tensors of the compute type, with their axes in `order`.
    pub(super) fn write_in_order(
        &self,
        x: &Self,
        order: &[usize],
        kernel: impl FnOnce(&Self, &Self) -> Result<()>,
    ) -> Result<()> {
        ensure!(x.dtype.is_float(), "only floating-point types are supported, not {}", x.dtype);
        if self.len() == 0 {
            return Ok(());
        }
        let x = x.permute(order).to_plain(x.dtype.compute_type())?;
        self.permute(order).write_through_plain(x.dtype, |out| kernel(out, &x))
    }

    /// One pass over `x`, which may be the very same view as the output.
    pub fn rescale(&self, x: &Self, by: Rescaling) -> Result<()> {
        let shape = by.scale.shape();
        ensure!(shape.len() == x.rank(), "a scale of shape {} has the wrong rank", show(shape));
        by.scale.layout.broadcast_to(x.shape())?;
        let floor = if by.rectify { 0.0 } else { f64::NEG_INFINITY };
        if self.is_on_gpu() && x.dtype.is_float() {
            let arguments = [x, by.centre, by.scale, by.shift].map(Into::into);
            return self.launch("rescale", x.dtype.compute_type(), &arguments, &[floor.into()]);
        }
        let order = self.memory_order();
        self.write_in_order(x, &order, |out, x| {
            let resolution = cpu::slabs::resolution(x.shape(), by.scale.permute(&order).shape());
            let arrange = |all: &Self| {
                all.broadcast_to(shape)?
                    .permute(&order)
                    .broadcast_to(&resolution)?
                    .to_plain(x.dtype)
            };
            let coefficients = [arrange(by.centre)?, arrange(by.scale)?, arrange(by.shift)?];
            let coefficients = coefficients.each_ref().map(Self::view);
            cpu::normalize::rescale(out.view(), x.view(), coefficients, floor);
            Ok(())
        })
    }

    /// `rescale` by vectors along `axis`, and then steps for a result whose channels lie there.
    pub fn rescale_then(
        &self,
        x: &Self,
        [centre, scale, shift]: [&Self; 3],
        (post, axis): (&[PostOp], usize),
    ) -> Result<()> {
        // Channels-last maps, and such slices of a concatenation, take one pass where they lie.
        let order = self.memory_order();
        let [out, pixels] = [self, x].map(|all| all.permute(&order));
        let has_rows = |all: &Self| all.dtype == DType::F32 && all.layout.row_stride().is_some();
        if order.last() == Some(&axis)
            && !self.is_on_gpu()
            && scale.len() > 1
            && x.len() > 0
            && has_rows(&out)
            && has_rows(&pixels)
        {
            let [centre, scale, shift] = [centre, scale, shift].map(|all| all.to_plain(DType::F32));
            let vectors = [centre?, scale?, shift?];
            let post = PostOp::rearrange(post, self.shape(), |all| Ok(all.permute(&order)))?;
            return out.write_fused(&post, |out, epilogue| {
                let vectors = vectors.each_ref().map(Self::view);
                cpu::normalize::rescale_pixels(out.view(), pixels.view(), vectors, epilogue);
                Ok(())
            });
        }
        let [centre, scale, shift] =
            &[centre, scale, shift].map(|vector| vector.along_axis(axis, x.rank()));
        if self.is_on_gpu() {
            let centring =
                PostOp::Map(Formula::binary(Binary::Sub).into(), [centre.clone()].into());
            let steps =
                [&[centring, PostOp::Affine([scale.clone(), shift.clone()])], post].concat();
            return self.apply_to(x, &steps, axis);
        }
        let rectify = post.first().and_then(PostOp::as_unary) == Some(Unary::Relu);
        self.rescale(x, Rescaling { centre, scale, shift, rectify })?;
        self.apply(&post[usize::from(rectify)..], axis)
    }

    /// The mean and `sqrt(variance + epsilon)` of this tensor, reduced to `shape`.
    pub fn mean_and_deviation(&self, shape: &[usize], epsilon: f64) -> Result<[Self; 2]> {
        let dtype = self.dtype.compute_type();
        let (mean, deviation) = (self.scratch(shape, dtype)?, self.scratch(shape, dtype)?);
        mean.moments(&deviation, self)?;
        deviation.zip(Binary::Add, &deviation, &deviation.constant(epsilon)?)?;
        deviation.map(Unary::Sqrt, &deviation)?;
        Ok([mean, deviation])
    }

    /// This vector as a tensor of the given rank, lying along `axis`.
    pub fn along_axis(&self, axis: usize, rank: usize) -> Self {
        (0..rank).filter(|&other| other != axis).fold(self.clone(), |all, at| all.insert_axis(at))
    }

    /// Standardises `x` along `axis`, then applies the vectors `gamma` and `beta` along it.
    /// Returns what `mean_and_deviation` would.
    pub fn layer_norm(
        &self,
        x: &Self,
        axis: usize,
        [gamma, beta]: [&Self; 2],
        epsilon: f32,
    ) -> Result<[Self; 2]> {
        let mut kept = Shape::from(x.shape());
        kept[axis] = 1;
        if self.is_on_gpu() && x.len() > 0 && x.dtype.is_float() {
            return self.layer_norm_on_gpu(x, (axis, &kept), [gamma, beta], epsilon);
        }
        let mut order = self.memory_order();
        let inside = order.drain(place_of(axis, &order)..).skip(1).collect::<Shape>();
        let is_innermost = inside.iter().all(|&inner| x.shape()[inner] == 1);
        if is_innermost && x.dtype.compute_type() == DType::F32 && x.len() > 0 {
            order.extend(inside.into_iter().chain([axis]));
            let shape: Shape = order.iter().map(|&axis| kept[axis]).chain([2]).collect();
            let statistics = self.scratch(&shape, DType::F32)?;
            let affine = [gamma.to_plain(DType::F32)?, beta.to_plain(DType::F32)?];
            self.write_in_order(x, &order, |out, x| {
                let (statistics, affine) = (statistics.view(), affine.each_ref().map(Self::view));
                cpu::normalize::standardize_rows(out.view(), statistics, x.view(), affine, epsilon);
                Ok(())
            })?;
            return Ok([0, 1].map(|which| statistics.select(x.rank(), which).unpermute(&order)));
        }
        let [mean, deviation] = x.mean_and_deviation(&kept, epsilon.into())?;
        let (scale, zero) = (mean.scratch(&kept, mean.dtype)?, &mean.constant(0.0)?);
        scale.map(Unary::Reciprocal, &deviation)?;
        let [gamma, beta] = [gamma, beta].map(|vector| vector.along_axis(axis, x.rank()));
        let is_wide_enough = self.dtype == mean.dtype;
        let standard = if is_wide_enough { self } else { &self.scratch(x.shape(), mean.dtype)? };
        standard
            .rescale(x, Rescaling { centre: &mean, scale: &scale, shift: zero, rectify: false })?;
        self.rescale(
            standard,
            Rescaling { centre: zero, scale: &gamma, shift: &beta, rectify: false },
        )?;
        Ok([mean, deviation])
    }

    /// For each element of `x`, the sum over the channels that are at most `reach` from its own.
    pub fn sum_nearby_channels(&self, reach: usize, x: &Self) -> Result<()> {
        if x.len() == 0 {
            return Ok(());
        }
        // The channels are the rows of an image, which is pooled.
        let [samples, channels] = [0, 1].map(|axis| x.shape()[axis]);
        let as_image = [samples, 1, channels, x.len() / (samples * channels)];
        let along =
            |pad| Windows::Sliding { size: 2 * pad + 1, stride: 1, pad, counts_padding: true };
        let windows = [along(reach.min(channels)), along(0)];
        self.write_through_plain(self.dtype, |out| {
            out.reshape(&as_image)?.pool(Pool::Sum, &windows, &x.reshape(&as_image)?)
        })
    }

    /// The channels lie on axis 1.
    pub fn local_response(&self, response: LocalResponse, x: &Self) -> Result<()> {
        if self.is_on_gpu() {
            return self.local_response_on_gpu(response, x);
        }
        let order = self.memory_order();
        self.write_in_order(x, &order, |out, x| {
            let x = x.around_axis(place_of(1, &order))?;
            cpu::normalize::local_response(response, out.view(), x.view());
            Ok(())
        })
    }
}
