//! Softmax along one axis.

use super::Tensor;
use super::reduce::place_of;
use crate::base::{DType, Result};
use crate::cpu;

pub use crate::cpu::softmax::Softmax;

impl Tensor {
    /// `lengths` has the shape of `x`, but extent 1 on `axis`. From its length on, a row is ignored
    /// and its results are zero. A length is clamped to the row.
    pub fn softmax(
        &self,
        form: Softmax,
        x: &Self,
        axis: usize,
        lengths: Option<&Self>,
    ) -> Result<()> {
        if self.is_on_gpu() && x.dtype.is_float() {
            return self.softmax_on_gpu(form, x, axis, lengths);
        }
        let mut order = self.memory_order();
        if lengths.is_some() || x.dtype == DType::F64 {
            order.remove(place_of(axis, &order));
            order.push(axis);
        }
        let lengths = lengths.map(|all| all.permute(&order).to_plain(DType::I64)).transpose()?;
        self.write_in_order(x, &order, |out, x| {
            let x = x.around_axis(place_of(axis, &order))?;
            cpu::softmax::softmax(form, out.view(), x.view(), lengths.as_ref().map(Self::view));
            Ok(())
        })
    }

    /// The gradient of the input of `softmax`, from its result `y`.
    pub fn softmax_gradient(
        &self,
        form: Softmax,
        head: &Self,
        y: &Self,
        axis: usize,
    ) -> Result<()> {
        if self.is_on_gpu() {
            return self.softmax_gradient_on_gpu(form, head, y, axis);
        }
        let order = self.memory_order();
        self.write_in_order(y, &order, |out, y| {
            let head = head.permute(&order).to_plain(y.dtype)?;
            let y = y.around_axis(place_of(axis, &order))?;
            cpu::softmax_gradient::softmax_gradient(form, out.view(), head.view(), y.view());
            Ok(())
        })
    }
}
