//! Copies and elementwise functions. Inputs are broadcast to the output's shape, results are cast to
//! its dtype, and an input may be the very same view as the output.

use super::{Binary, Buffer, Formula, Operand, Part, Tensor, Unary};
use crate::base::dtype::with_element;
use crate::base::{Context, DType, Element, Result, Scalar};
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
        let context = if self.context().is_gpu() { self.context() } else { Context::CPU };
        let constant = Self::from_buffer(Buffer::new(dtype.size(), context)?, &[], dtype);
        with_element!(dtype, T => constant.view().with_slice_mut(|slot| slot[0] = T::from_scalar(value)));
        Ok(constant)
    }

    pub fn assign(&self, source: &Self) -> Result<()> {
        if self.is_same_view(source) {
            return Ok(());
        }
        if self.is_on_gpu() || source.is_on_gpu() {
            return self.assign_with_gpu(source);
        }
        cpu::copy::copy(self.view(), source.stretched_to(self.shape())?.view());
        Ok(())
    }

    pub fn fill(&self, value: impl Into<Scalar>) -> Result<()> {
        let value = self.constant(value)?;
        let is_zero = || value.view().as_bytes().iter().all(|&byte| byte == 0);
        // Skipping the write keeps the pages unmapped.
        if !self.is_on_gpu()
            && self.buffer.is_blank()
            && is_zero()
            && self.buffer.keep_fresh_zeros()
        {
            Ok(())
        } else {
            self.assign(&value)
        }
    }

    /// Whether it is sure that its memory was never written.
    pub fn is_blank(&self) -> bool {
        self.buffer.is_blank()
    }

    /// Fills a plain tensor with NaN, or with zeros if its dtype has none, without allocating. A GPU
    /// that cannot do that cannot be read either.
    pub fn clear_after_failure(&self) {
        // With every bit set, a float of any width is a NaN.
        let (value, byte) = if self.dtype.is_float() { (f64::NAN, 0xff) } else { (0.0, 0) };
        if self.is_on_gpu() {
            let _ = self.fill(value);
        } else {
            self.with_bytes_mut(|bytes| bytes.fill(byte));
        }
    }

    pub fn map(&self, function: Unary, x: &Self) -> Result<()> {
        if self.is_on_gpu() {
            let formula = Formula(vec![Part::Map(function, Operand::Input(0))]);
            return self.write_formula(&formula, &[x], cpu::unary::compute_type(function, x.dtype));
        }
        cpu::unary::map(function, self.view(), x.stretched_to(self.shape())?.view());
        Ok(())
    }

    /// Inputs of different compute types meet in float32 if that holds both, else in float64.
    pub fn zip(&self, function: Binary, a: &Self, b: &Self) -> Result<()> {
        if self.is_on_gpu() {
            let formula = Formula(vec![Part::Zip(function, Operand::Input(0), Operand::Input(1))]);
            let compute_type = cpu::binary::common_compute_type(a.dtype, b.dtype);
            return self.write_formula(&formula, &[a, b], compute_type);
        }
        let (a, b) = (a.stretched_to(self.shape())?, b.stretched_to(self.shape())?);
        cpu::binary::zip(function, self.view(), a.view(), b.view());
        Ok(())
    }

    /// Everything is float32, and no input overlaps the output.
    pub fn evaluate(&self, formula: &Formula, inputs: &[Self]) -> Result<()> {
        if self.is_on_gpu() {
            return self.write_formula(formula, &Vec::from_iter(inputs), DType::F32);
        }
        let stretched = inputs.iter().map(|input| input.stretched_to(self.shape()));
        let inputs = stretched.collect::<Result<Vec<_>>>()?;
        let views: Vec<_> = inputs.iter().map(|input| input.view()).collect();
        cpu::formula::evaluate(formula, self.view(), &views);
        Ok(())
    }

    /// `a` where `condition` is not zero, else `b`.
    pub fn choose(&self, condition: &Self, a: &Self, b: &Self) -> Result<()> {
        if self.is_on_gpu() {
            let arguments = [condition, a, b].map(Into::into);
            return self.launch("choose", self.dtype.compute_type(), &arguments, &[]);
        }
        let condition = condition.to_dtype(DType::Bool)?;
        let [condition, a, b] = [&condition, a, b].map(|input| input.stretched_to(self.shape()));
        cpu::binary::choose(self.view(), condition?.view(), a?.view(), b?.view());
        Ok(())
    }
}
