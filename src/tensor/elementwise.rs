//! Copies and elementwise functions. Inputs are broadcast to the output's shape, results are cast to
//! its dtype, and an input may be the very same view as the output.

use super::{Binary, Formula, Tensor, Unary};
use crate::base::dtype::with_element;
use crate::base::{DType, Element, Result, Scalar};
use crate::cpu;
use std::borrow::Cow;

impl Tensor {
    fn stretched_to(&self, shape: &[usize]) -> Result<Cow<'_, Self>> {
        if self.shape().iter().eq(shape) {
            Ok(Cow::Borrowed(self))
        } else {
            self.broadcast_to(shape).map(Cow::Owned)
        }
    }

    /// `value` as a tensor of rank 0 with this one's dtype and device.
    pub fn constant(&self, value: impl Into<Scalar>) -> Result<Self> {
        self.constant_as(value.into(), self.dtype)
    }

    pub fn constant_as(&self, value: Scalar, dtype: DType) -> Result<Self> {
        let constant = self.scratch(&[], dtype)?;
        with_element!(dtype, T => constant.view().with_slice_mut(|slot| slot[0] = T::from_scalar(value)));
        Ok(constant)
    }

    pub fn assign(&self, source: &Self) -> Result<()> {
        if !self.is_same_view(source) {
            cpu::copy::copy(self.view(), source.stretched_to(self.shape())?.view());
        }
        Ok(())
    }

    pub fn fill(&self, value: impl Into<Scalar>) -> Result<()> {
        let value = self.constant(value)?;
        let is_zero = || value.view().as_bytes().iter().all(|&byte| byte == 0);
        if cpu::copy::is_untouched_zeros(self.view()) && is_zero() {
            Ok(())
        } else {
            self.assign(&value)
        }
    }

    pub fn map(&self, function: Unary, x: &Self) -> Result<()> {
        cpu::unary::map(function, self.view(), x.stretched_to(self.shape())?.view());
        Ok(())
    }

    /// Inputs of different compute types meet in float32 if that holds both, else in float64.
    pub fn zip(&self, function: Binary, a: &Self, b: &Self) -> Result<()> {
        let (a, b) = (a.stretched_to(self.shape())?, b.stretched_to(self.shape())?);
        cpu::binary::zip(function, self.view(), a.view(), b.view());
        Ok(())
    }

    /// Everything is float32, and no input overlaps the output.
    pub fn evaluate(&self, formula: &Formula, inputs: &[Self]) -> Result<()> {
        let stretched = inputs.iter().map(|input| input.stretched_to(self.shape()));
        let inputs = stretched.collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = inputs.iter().map(|input| input.view()).collect();
        cpu::formula::evaluate(formula, self.view(), &views);
        Ok(())
    }

    /// `a` where `condition` is not zero, else `b`.
    pub fn choose(&self, condition: &Self, a: &Self, b: &Self) -> Result<()> {
        let condition = condition.to_dtype(DType::Bool)?;
        let [condition, a, b] = [&condition, a, b].map(|input| input.stretched_to(self.shape()));
        cpu::binary::choose(self.view(), condition?.view(), a?.view(), b?.view());
        Ok(())
    }
}
