//! Pooling of tensors of shape `batch x channels x ...`, with one to three spatial axes.

use super::reduce::Fold;
use super::{Binary, Tensor};
use crate::base::{DType, Result, Shape, ensure};
use crate::cpu;
use crate::cpu::pool::{Axis, Geometry};

pub use crate::cpu::pool::{Pool, Windows};

impl Tensor {
    /// `windows` has one entry for each spatial axis. A window that holds no data gives zero, or
    /// as a maximum the lowest finite number.
    pub fn pool(&self, pool: Pool, windows: &[Windows], x: &Self) -> Result<()> {
        let rank = windows.len() + 2;
        let fits = (3..=5).contains(&rank) && [self.rank(), x.rank()] == [rank; 2];
        ensure!(fits && self.shape()[..2] == x.shape()[..2], "the shapes do not fit the pooling");
        if self.len() == 0 {
            return Ok(());
        }
        let mut axes = [Axis::SINGLE; 3];
        for (i, (axis, &windows)) in axes[5 - rank..].iter_mut().zip(windows).enumerate() {
            *axis = Axis { windows, extent: x.shape()[i + 2], out_extent: self.shape()[i + 2] };
        }
        let is_whole =
            |axis: &Axis| axis.out_extent == 1 && axis.window(0) == (0..axis.extent, axis.extent);
        match pool {
            Pool::Max if x.len() == 0 => self.fill(f64::NEG_INFINITY)?,
            _ if x.len() == 0 => self.fill(0.0)?,
            _ if !axes.iter().all(is_whole) => self.pool_windows(pool, axes, x)?,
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

    fn pool_windows(&self, pool: Pool, axes: [Axis; 3], x: &Self) -> Result<()> {
        let is_channels_last = x.layout.strides[1] == 1 && x.shape()[1] > 1;
        let (order, channels): (Shape, _) = match is_channels_last {
            true => ([0].into_iter().chain(2..x.rank()).chain([1]).collect(), x.shape()[1]),
            false => ((0..x.rank()).collect(), 1),
        };
        self.write_in_order(x, &order, |out, x| {
            cpu::pool::pool(&Geometry { pool, axes, channels }, out.view(), x.view());
            Ok(())
        })
    }
}

fn lowest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::MIN.into(),
        DType::BF16 => half::bf16::MIN.into(),
        DType::F32 => f32::MIN.into(),
        _ => f64::MIN,
    }
}
