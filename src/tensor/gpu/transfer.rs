//! Moves tensors between devices.

use crate::base::{Context, Result};
use crate::cuda::current_operator;
use crate::profiler::Span;
use crate::tensor::Tensor;

impl Tensor {
    /// This tensor if kernels of that device can use it, else a plain copy there.
    pub fn to_device(&self, context: Context) -> Result<Self> {
        if self.context().shares_memory_with(context) {
            return Ok(self.clone());
        }
        let moved = Self::empty(self.shape(), self.dtype, context)?;
        moved.assign(self).map(|()| moved)
    }

    /// This tensor, or a plain copy of it if it is on a GPU.
    pub fn to_host(&self) -> Result<Self> {
        if !self.is_on_gpu() {
            return Ok(self.clone());
        }
        let _span = staging_span();
        self.to_device(Context::CPU)
    }

    /// Has `fill` write this tensor, or if it is on a GPU a plain one that is then copied here.
    pub fn write_on_host<T>(&self, fill: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        if !self.is_on_gpu() {
            return fill(self);
        }
        let (_span, host) = (staging_span(), Self::empty(self.shape(), self.dtype, Context::CPU)?);
        let result = fill(&host)?;
        self.assign(&host).map(|()| result)
    }

    /// Like `write_on_host`, but `change` is given the present elements.
    pub fn update_on_host(&self, change: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.write_on_host(|host| host.assign(self).and_then(|()| change(host)))
    }

    /// Fills a plain tensor on a GPU straight from the caller's memory.
    pub fn upload(&self, bytes: &[u8]) -> Result<()> {
        self.upload_from(bytes, false)
    }

    pub fn download(&self, bytes: &mut [u8]) -> Result<()> {
        self.download_to(bytes, false)
    }

    fn upload_from(&self, bytes: &[u8], are_pinned: bool) -> Result<()> {
        assert_eq!(bytes.len(), self.byte_len());
        if bytes.is_empty() {
            Ok(())
        } else {
            self.device()?.upload(self.gpu_address(), bytes, are_pinned)
        }
    }

    fn download_to(&self, bytes: &mut [u8], are_pinned: bool) -> Result<()> {
        assert_eq!(bytes.len(), self.byte_len());
        if bytes.is_empty() {
            Ok(())
        } else {
            self.device()?.download(bytes, self.gpu_address(), are_pinned)
        }
    }

    /// `assign`, where either is on a GPU.
    pub(in crate::tensor) fn assign_with_gpu(&self, source: &Self) -> Result<()> {
        source.layout.broadcast_to(self.shape())?;
        if self.len() == 0 {
            return Ok(());
        }
        let is_like = |source: &Self| self.is_plain() && self.signature() == source.signature();
        let is_beside = source.is_on_gpu() && source.context() == self.context();
        if self.is_on_gpu()
            && (is_beside && !(is_like(source) && source.is_plain()) || source.is_number())
        {
            let keeps_bits = is_beside && source.dtype == self.dtype;
            let name = if keeps_bits { "copy" } else { "cast" };
            return self.launch(name, source.dtype.compute_type(), &[source.into()], &[]);
        }
        let source = source.to_plain(source.dtype)?;
        let landed =
            if is_like(&source) { self } else { &self.scratch(source.shape(), source.dtype)? };
        match (landed.is_on_gpu(), source.is_on_gpu()) {
            (true, true) => {
                let from = (source.device()?, source.gpu_address());
                landed.device()?.copy_from(landed.gpu_address(), from, source.byte_len())?
            }
            (true, false) => landed.upload_from(&source.bytes(), source.buffer.is_pinned())?,
            _ => landed
                .with_bytes_mut(|bytes| source.download_to(bytes, landed.buffer.is_pinned()))?,
        }
        self.assign(landed)
    }
}

/// Shows in the profiler that an operator on a GPU needed the host.
fn staging_span() -> Option<Span> {
    current_operator().and_then(Span::staging)
}
