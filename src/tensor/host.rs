//! Access from ordinary Rust code, for operators that have only a host kernel and for the runtime.
//! A tensor on a GPU is staged through host memory. While a slice is lent, an access that
//! would break its promise fails: see `cpu::loans`.

use super::Tensor;
use crate::base::{Context, DType, Element, Result};
use crate::cpu::Lent;

impl Tensor {
    /// The elements as `T`, in row-major order. They are copied only if the strides or the dtype demand it.
    pub fn read<T: Element>(&self) -> Result<Lent<T>> {
        let Self { buffer, dtype, layout } = self.to_host()?.on_cpu_as(T::DTYPE)?;
        Ok(Lent::new(buffer, dtype, &layout))
    }

    /// Has `fill` write every element, as `T` in row-major order. What it is given is unspecified.
    pub fn write<T: Element>(&self, fill: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        self.write_on_host(|host| {
            host.write_through_plain(T::DTYPE, |plain| plain.view().with_slice_mut(fill))
        })
    }

    /// Like `write`, but `change` is given the present elements.
    pub fn update<T: Element>(&self, change: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        self.update_on_host(|host| {
            let plain = host.on_cpu_as(T::DTYPE)?;
            plain.view().with_slice_mut(change)?;
            host.assign(&plain)
        })
    }

    /// `to_plain` for host memory. That of a GPU's constant would otherwise be copied to the GPU.
    fn on_cpu_as(&self, dtype: DType) -> Result<Self> {
        if !self.context().is_gpu() || self.dtype == dtype && self.is_plain() {
            return self.to_plain(dtype);
        }
        let copy = Self::empty(self.shape(), dtype, Context::CPU)?;
        copy.assign(self).map(|()| copy)
    }

    /// The memory of a plain tensor on the host.
    pub fn bytes(&self) -> Lent<u8> {
        self.lend()
    }

    /// That of a plain tensor on the host whose dtype is `T`.
    pub(super) fn lend<T: Element>(&self) -> Lent<T> {
        Lent::new(self.buffer.clone(), self.dtype, &self.layout)
    }

    /// Lends the memory of a plain tensor on the host.
    pub fn with_bytes_mut<R>(&self, body: impl FnOnce(&mut [u8]) -> R) -> R {
        self.view().with_bytes_mut(body)
    }
}
