//! Access from ordinary Rust code, for operators that have only a host kernel and for the runtime.

use super::Tensor;
use crate::base::{Element, Result};
use std::marker::PhantomData;
use std::ops::Deref;

/// The elements of a tensor in row-major order.
pub struct HostValues<T> {
    plain: Tensor,
    element: PhantomData<T>,
}

impl<T: Element> Deref for HostValues<T> {
    type Target = [T];

    /// Checks the view each time, so take the slice once, outside loops.
    fn deref(&self) -> &[T] {
        self.plain.view().as_slice()
    }
}

impl Tensor {
    /// The elements as `T`. They are copied only if the strides or the dtype demand it.
    pub fn read<T: Element>(&self) -> Result<HostValues<T>> {
        Ok(HostValues { plain: self.to_plain(T::DTYPE)?, element: PhantomData })
    }

    /// Has `fill` write every element, as `T` in row-major order. What it is given is unspecified.
    pub fn write<T: Element>(&self, fill: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        self.write_through_plain(T::DTYPE, |plain| plain.view().with_slice_mut(fill))
    }

    /// Like `write`, but `change` is given the present elements.
    pub fn update<T: Element>(&self, change: impl FnOnce(&mut [T]) -> Result<()>) -> Result<()> {
        let plain = self.to_plain(T::DTYPE)?;
        plain.view().with_slice_mut(change)?;
        self.assign(&plain)
    }

    /// The memory of a plain tensor.
    pub fn bytes(&self) -> &[u8] {
        self.view().as_bytes()
    }

    /// Lends the memory of a plain tensor.
    pub fn with_bytes_mut<R>(&self, body: impl FnOnce(&mut [u8]) -> R) -> R {
        self.view().with_bytes_mut(body)
    }
}
