//! Gathers, scatters, scans, sorts and ranges on a GPU.

use super::Argument::{self, Number, Position};
use crate::base::{DType, Result, Scalar, ensure};
use crate::cuda::Routine;
use crate::tensor::Tensor;
use crate::tensor::series::SHORT_LINE;

impl Tensor {
    /// The starts of its lines along axis 1, and the numbers that turn an index into an offset.
    fn lines(&self, wraps: bool) -> Result<(Self, [Scalar; 3])> {
        ensure!(self.shape()[1] > 0, "cannot take elements from an empty axis");
        let numbers = [self.shape()[1] as i64, self.layout.strides[1] as i64, wraps.into()];
        Ok((self.narrow(1, 0, 1), numbers.map(Scalar::Int)))
    }

    /// `self[i, j, k] = x[i, indices[i, j, k], k]`. The indices broadcast, and wrap or are clipped.
    pub(in crate::tensor) fn gather_on_gpu(
        &self,
        x: &Self,
        indices: &Self,
        wraps: bool,
    ) -> Result<()> {
        let (starts, numbers) = x.to_dtype(self.dtype)?.lines(wraps)?;
        self.launch("gather", DType::I64, &[indices.into(), (&starts).into()], &numbers)
    }

    /// The transpose of `gather_on_gpu`. Floats that meet are added in no fixed order.
    pub(in crate::tensor) fn scatter_on_gpu(
        &self,
        values: &Self,
        indices: &Self,
        wraps: bool,
    ) -> Result<()> {
        self.write_through_plain(self.dtype.compute_type(), |sums| {
            sums.fill(0.0)?;
            let (starts, numbers) = sums.lines(wraps)?;
            values.launch("scatter", sums.dtype, &[indices.into(), (&starts).into()], &numbers)
        })
    }

    /// `self[0, indices[0, j, 0], k] = values[0, j, k]`. The indices are in range, and where one
    /// comes twice the later value stays.
    pub(in crate::tensor) fn overwrite_on_gpu(&self, values: &Self, indices: &Self) -> Result<()> {
        let owners = self.scratch(&[1, self.shape()[1], 1], DType::I64)?;
        owners.fill(-1.0)?;
        let (routine, first) = (
            Routine { name: "claim", body: None, compute_type: DType::I64, numbers: &[] },
            owners.narrow(1, 0, 1),
        );
        self.with_operands(
            indices.shape(),
            [Position(1), indices.into(), (&first).into()],
            |operands| self.device()?.each(routine, operands),
        )?;
        let (starts, [_, step, _]) = values.to_dtype(self.dtype)?.lines(false)?;
        self.launch("overwrite", DType::I64, &[(&owners).into(), (&starts).into()], &[step])
    }

    /// Running sums along an axis, in place.
    pub(in crate::tensor) fn accumulate_on_gpu(&self, axis: usize) -> Result<()> {
        let (dtype, extent) = (self.dtype.compute_type(), self.shape()[axis]);
        if (1..=SHORT_LINE).contains(&extent) {
            let numbers = [extent as i64, self.layout.strides[axis] as i64].map(Scalar::Int);
            return self.narrow(axis, 0, 1).launch("short_scan", dtype, &[], &numbers);
        }
        let (mut sums, mut next) = (self.copy_as(dtype)?, self.scratch(self.shape(), dtype)?);
        for distance in doublings_below(extent) {
            let numbers = [distance, sums.layout.strides[axis] as i64].map(Scalar::Int);
            next.launch("scan", dtype, &[(&sums).into(), Position(axis)], &numbers)?;
            std::mem::swap(&mut sums, &mut next);
        }
        self.assign(&sums)
    }

    /// For each line along the last axis of this plain tensor, the positions that put it in order.
    /// NaN is the largest value, and equal values keep their order.
    pub(in crate::tensor) fn order_on_gpu(&self, ascending: bool) -> Result<Self> {
        let (last, positions) = (self.rank() - 1, || self.scratch(self.shape(), DType::I64));
        let (mut order, mut merged, len) = (positions()?, positions()?, self.shape()[last]);
        order.launch("cast", DType::I64, &[Position(last)], &[])?;
        for run in doublings_below(len) {
            let numbers = &[len as i64, run, ascending.into()].map(Scalar::Int);
            let routine = Routine {
                name: "merge",
                body: None,
                compute_type: self.dtype.compute_type(),
                numbers,
            };
            let starts = [&merged, &order, self].map(|all| all.narrow(last, 0, 1));
            let arguments = [Position(last)].into_iter().chain(starts.iter().map(Argument::from));
            self.with_operands(self.shape(), arguments, |operands| {
                self.device()?.each(routine, operands)
            })?;
            std::mem::swap(&mut order, &mut merged);
        }
        Ok(order)
    }

    /// Element `i` of this plain tensor becomes `start + i / repeat * step`, in its compute type.
    pub(in crate::tensor) fn fill_range_on_gpu(
        &self,
        start: f64,
        step: f64,
        repeat: i64,
    ) -> Result<()> {
        let arguments = [Position(0), Number(start.into()), Number(step.into())];
        self.reshape(&[self.len()])?.launch(
            "range",
            self.dtype.compute_type(),
            &arguments,
            &[repeat.into()],
        )
    }
}

fn doublings_below(len: usize) -> impl Iterator<Item = i64> {
    (0..).map(|power| 1 << power).take_while(move |&distance| distance < len as i64)
}
