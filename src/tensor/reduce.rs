//! Reductions. The output has the input's rank, with extent 1 on the axes that are reduced.

use super::{Binary, Tensor};
use crate::base::shape::show;
use crate::base::{DType, Result, Scalar, Shape, ensure};
use crate::cpu;
use crate::cpu::elementwise::memory_order;

pub use crate::cpu::reduce::fold::Fold;

impl Tensor {
    /// The axes from the outermost in memory to the innermost.
    pub(super) fn memory_order(&self) -> Shape {
        memory_order(&self.layout)
    }

    /// This tensor as three axes: those before `axis`, itself, and those after it.
    pub(super) fn around_axis(&self, axis: usize) -> Result<Self> {
        let (before, after) = (&self.shape()[..axis], &self.shape()[axis + 1..]);
        self.reshape(&[before.iter().product(), self.shape()[axis], after.iter().product()])
    }

    /// Floats are added up accurately, and integers in 64 bits.
    pub fn reduce(&self, fold: Fold, x: &Self) -> Result<()> {
        let reduction = Reduction::new(self, x)?;
        if self.is_on_gpu() && x.len() > 0 {
            return self.fold_on_gpu(fold, x, None);
        }
        reduction.store(self, &reduction.totals(fold, None)?)
    }

    /// The mean of integers is truncated.
    pub fn mean(&self, x: &Self) -> Result<()> {
        let reduction = Reduction::new(self, x)?;
        if self.is_on_gpu() && x.len() > 0 {
            return self.mean_on_gpu(x);
        }
        reduction.store(self, &reduction.average(Fold::Sum, None)?)
    }

    /// Writes the mean here, and the mean squared distance from it to `variance`.
    pub fn moments(&self, variance: &Self, x: &Self) -> Result<()> {
        let reduction = Reduction::new(self, x)?;
        if self.is_on_gpu() && x.len() > 0 && x.dtype.is_float() {
            return self.moments_on_gpu(variance, x);
        }
        let Reduction { x, kept_shape, .. } = &reduction;
        if x.dtype == DType::F32 && x.is_plain() && cpu::moments::pay_off(x.shape(), kept_shape) {
            let totals = [x.scratch(kept_shape, DType::F64)?, x.scratch(kept_shape, DType::F64)?];
            cpu::moments::measure(totals[0].view(), totals[1].view(), x.view());
            reduction.store(self, &totals[0])?;
            return reduction.store(variance, &totals[1]);
        }
        // A few neighbours that count as one, as a group's channels do, would make short rows. So each
        // is measured by itself first.
        if let ([.., inner @ 2..=64], [.., 1, (2..), 1]) = (x.shape(), &kept_shape[..])
            && x.len() >= 64 * inner * self.len()
            && x.dtype.is_float()
        {
            let (last, mut finer) = (x.rank() - 1, kept_shape.clone());
            finer[last] = x.shape()[last];
            let room = |shape: &[usize]| x.scratch(shape, DType::F64);
            let (means, variances) = (room(&finer)?, room(&finer)?);
            let (mean, between, within) = (room(kept_shape)?, room(kept_shape)?, room(kept_shape)?);
            means.moments(&variances, x)?;
            mean.moments(&between, &means)?;
            within.mean(&variances)?;
            within.zip(Binary::Add, &within, &between)?;
            reduction.store(self, &mean)?;
            return reduction.store(variance, &within);
        }
        let mean = reduction.average(Fold::Sum, None)?;
        reduction.store(self, &mean)?;
        reduction.store(variance, &reduction.average(Fold::SumOfSquares, Some(&mean))?)
    }

    /// It is right even where the squares would overflow or vanish.
    pub fn euclidean_norm(&self, x: &Self) -> Result<()> {
        let reduction = Reduction { total_type: DType::F64, ..Reduction::new(self, x)? };
        if self.is_on_gpu() && x.len() > 0 {
            return self.euclidean_norm_on_gpu(x);
        }
        let totals = reduction.totals(Fold::SumOfSquares, None)?;
        if x.len() > 0 {
            cpu::reduce::finish_norms(totals.view(), reduction.x.view());
        }
        reduction.store(self, &totals)
    }

    /// The positions along `axis` of the `Fold::Max` or `Fold::Min`. The first NaN wins, or else
    /// the first of equals.
    pub fn position_of(&self, extreme: Fold, x: &Self, axis: usize) -> Result<()> {
        ensure!(matches!(extreme, Fold::Max | Fold::Min), "{extreme:?} has no position");
        ensure!(x.shape()[axis] > 0, "cannot search an empty axis");
        let mut kept = Shape::from(x.shape());
        kept[axis] = 1;
        ensure!(*kept == *self.shape(), "the positions must have shape {}", show(&kept));
        if self.len() == 0 {
            return Ok(());
        }
        if self.is_on_gpu() {
            return self.position_on_gpu(extreme, x, axis);
        }
        let order = x.memory_order();
        let x = x.permute(&order).to_plain(x.dtype.compute_type())?;
        let x = x.around_axis(place_of(axis, &order))?;
        self.permute(&order).write_through_plain(DType::I64, |out| {
            cpu::reduce::position::find_extremes(extreme, out.view(), x.view());
            Ok(())
        })
    }
}

/// Where `axis` ends up when axes are permuted to `order`.
pub(super) fn place_of(axis: usize, order: &[usize]) -> usize {
    order.iter().position(|&other| other == axis).expect("an order names every axis")
}

/// A reduction with its axes in the input's memory order.
struct Reduction {
    x: Tensor,
    order: Shape,
    kept_shape: Shape,
    total_type: DType,
}

impl Reduction {
    fn new(out: &Tensor, x: &Tensor) -> Result<Self> {
        let mut extents = out.shape().iter().zip(x.shape());
        let fits = out.rank() == x.rank() && extents.all(|(kept, all)| kept == all || *kept == 1);
        ensure!(fits, "cannot reduce {} to {}", show(x.shape()), show(out.shape()));
        let order = x.memory_order();
        Ok(Self {
            x: x.permute(&order),
            kept_shape: order.iter().map(|&axis| out.shape()[axis]).collect(),
            total_type: if x.dtype.is_float() { DType::F64 } else { DType::I64 },
            order,
        })
    }

    fn totals(&self, fold: Fold, centres: Option<&Tensor>) -> Result<Tensor> {
        let totals = self.x.scratch(&self.kept_shape, self.total_type)?;
        if self.x.len() == 0 {
            totals.fill(fold.start::<f64>())?;
        } else if totals.is_on_gpu() {
            totals.fold_on_gpu(fold, &self.x, centres)?;
        } else {
            cpu::reduce::reduce(fold, totals.view(), self.x.view(), centres.map(Tensor::view));
        }
        Ok(totals)
    }

    fn average(&self, fold: Fold, centres: Option<&Tensor>) -> Result<Tensor> {
        let totals = self.totals(fold, centres)?;
        let count = Scalar::Int((self.x.len() / totals.len().max(1)) as i64);
        totals.zip(Binary::Div, &totals, &totals.constant(count)?)?;
        Ok(totals)
    }

    fn store(&self, out: &Tensor, totals: &Tensor) -> Result<()> {
        out.permute(&self.order).assign(totals)
    }
}
