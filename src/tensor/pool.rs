//! Pooling of tensors of shape `batch x channels x ...`, with one to three spatial axes.

use super::reduce::Fold;
use super::{Binary, Tensor};
use crate::base::math::LONG_SUM;
use crate::base::{DType, Result, Shape, ensure};
use crate::cpu;
use crate::cpu::pool::{Axis, Geometry};

pub use crate::cpu::pool::{Pool, Windows};

impl Tensor {
    /// `windows` has one entry for each spatial axis. A window that holds no data gives zero, or
    /// as a maximum the lowest finite number.
    pub fn pool(&self, pool: Pool, windows: &[Windows], x: &Self) -> Result<()> {
        let axes = axes_of(windows, x, self)?;
        if self.len() == 0 {
            return Ok(());
        }
        let is_whole =
            |axis: &Axis| axis.out_extent == 1 && axis.window(0) == (0..axis.extent, axis.extent);
        match pool {
            Pool::Max if x.len() == 0 => self.fill(f64::NEG_INFINITY)?,
            _ if x.len() == 0 => self.fill(0.0)?,
            _ if !axes.iter().all(is_whole) => self.pool_windows(pool, axes, x)?,
            _ if x.is_small_image_of_floats() => self.pool_whole_images(pool, axes, x)?,
            Pool::Max => self.reduce(Fold::MaxOfNumbers, x)?,
            Pool::Sum => self.reduce(Fold::Sum, x)?,
            Pool::Mean => self.mean(x)?,
        }
        let has_empty_window =
            |axis: &Axis| [0, axis.out_extent - 1].iter().any(|&end| axis.window(end).0.is_empty());
        if pool == Pool::Max && axes.iter().any(has_empty_window) {
            self.zip(Binary::Maximum, self, &self.constant(lowest(self.dtype))?)?;
        }
        Ok(())
    }

    /// Whether it has its channels last, and rows and columns that float32 can add up.
    fn is_small_image_of_floats(&self) -> bool {
        matches!(self.shape(), [_, (8..), (..=128), (..=128)])
            && self.layout.strides[1] == 1
            && self.dtype == DType::F32
            && !self.is_on_gpu()
            && self.channels_last().is_plain()
    }

    /// The rows of a larger image go first, each on the thread that has it in its cache.
    fn pool_whole_images(
        &self,
        pool: Pool,
        [depth, height, width]: [Axis; 3],
        x: &Self,
    ) -> Result<()> {
        if height.extent * width.extent <= 128 {
            return self.pool_windows(pool, [depth, height, width], x);
        }
        let shape = [x.shape()[0], height.extent, 1, x.shape()[1]];
        let rows = self.scratch(&shape, DType::F32)?.move_axis(3, 1);
        let each_row = Axis { extent: height.extent, out_extent: height.extent, ..Axis::SINGLE };
        rows.pool_windows(pool, [depth, each_row, width], x)?;
        self.pool_windows(pool, [depth, height, Axis::SINGLE], &rows)
    }

    fn pool_windows(&self, pool: Pool, axes: [Axis; 3], x: &Self) -> Result<()> {
        if self.is_on_gpu() && x.dtype.is_float() {
            return self.pool_on_gpu(pool, axes, x, None);
        }
        let (order, channels) = x.pooling_order();
        if pool == Pool::Max && x.dtype.is_byte() {
            if self.is_on_gpu() {
                let x = x.to_dtype(DType::F32)?;
                return self
                    .write_through_plain(DType::F32, |out| out.pool_windows(pool, axes, &x));
            }
            let x = x.permute(&order).to_plain(x.dtype)?;
            return self.permute(&order).write_through_plain(x.dtype, |out| {
                cpu::pool::pool(&Geometry { pool, axes, channels }, out.view(), x.view());
                Ok(())
            });
        }
        let terms =
            axes.iter().map(|axis| if pool == Pool::Max { 1 } else { axis.widest_window() });
        self.write_in_order(&x.fit_for_sums_of(terms)?, &order, |out, x| {
            cpu::pool::pool(&Geometry { pool, axes, channels }, out.view(), x.view());
            Ok(())
        })
    }

    /// The gradient of the input of `pool`. A maximum needs `forward`: its input and its result.
    pub fn pool_gradient(
        &self,
        pool: Pool,
        windows: &[Windows],
        head: &Self,
        forward: Option<[&Self; 2]>,
    ) -> Result<()> {
        let axes = axes_of(windows, self, head)?;
        if head.len() == 0 {
            return self.fill(0.0);
        }
        if self.is_on_gpu() && self.len() > 0 {
            // Only a maximum reads these two.
            let [x, y] = forward.unwrap_or([self, head]);
            return self.pool_on_gpu(pool, axes, x, Some([head, y]));
        }
        let (order, channels) = self.pooling_order();
        let head = head.fit_for_sums_of(axes.iter().map(Axis::most_windows_over_a_position))?;
        self.write_in_order(&head, &order, |out, head| {
            let arrange = |all: &Self| all.permute(&order).to_plain(head.dtype);
            let forward = match forward {
                Some([x, y]) => Some([arrange(x)?, arrange(y)?]),
                None => None,
            };
            let forward = forward.as_ref().map(|both| both.each_ref().map(Self::view));
            cpu::pool::gradient::spread(
                &Geometry { pool, axes, channels },
                out.view(),
                head.view(),
                forward,
            )
        })
    }

    /// This tensor, in float64 if a sum has too many terms for float32. Each axis gives a factor.
    fn fit_for_sums_of(&self, terms: impl Iterator<Item = usize>) -> Result<Self> {
        let is_long = terms.fold(1, usize::saturating_mul) > LONG_SUM && self.dtype.is_float();
        self.to_dtype(if is_long { DType::F64 } else { self.dtype })
    }

    /// The order in which the kernels take the axes, and the number of channels innermost in it.
    fn pooling_order(&self) -> (Shape, usize) {
        match self.layout.strides[1] == 1 && self.shape()[1] > 1 {
            true => ([0].into_iter().chain(2..self.rank()).chain([1]).collect(), self.shape()[1]),
            false => ((0..self.rank()).collect(), 1),
        }
    }
}

fn axes_of(windows: &[Windows], x: &Tensor, pooled: &Tensor) -> Result<[Axis; 3]> {
    let rank = windows.len() + 2;
    let fits = (3..=5).contains(&rank) && [pooled.rank(), x.rank()] == [rank; 2];
    ensure!(fits && pooled.shape()[..2] == x.shape()[..2], "the shapes do not fit the pooling");
    let mut axes = [Axis::SINGLE; 3];
    for (i, (axis, &windows)) in axes[5 - rank..].iter_mut().zip(windows).enumerate() {
        *axis = Axis { windows, extent: x.shape()[i + 2], out_extent: pooled.shape()[i + 2] };
    }
    Ok(axes)
}

fn lowest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::MIN.into(),
        DType::BF16 => half::bf16::MIN.into(),
        DType::F32 => f32::MIN.into(),
        DType::U8 => u8::MIN.into(),
        DType::I8 => i8::MIN.into(),
        _ => f64::MIN,
    }
}
