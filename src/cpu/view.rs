//! A typed, strided window on a buffer: what every kernel takes.

use super::Buffer;
use crate::base::{DType, Element, Layout};

#[derive(Clone, Copy)]
pub struct View<'a> {
    buffer: &'a Buffer,
    dtype: DType,
    layout: &'a Layout,
}

impl<'a> View<'a> {
    /// Panics unless every element lies inside the buffer. Kernels rely on this check.
    pub fn new(buffer: &'a Buffer, dtype: DType, layout: &'a Layout) -> Self {
        assert!(buffer.is_on_host(), "a host kernel was given GPU memory");
        assert!(buffer.holds(dtype, layout), "a view reaches outside its buffer");
        Self { buffer, dtype, layout }
    }

    pub fn buffer(&self) -> &'a Buffer {
        self.buffer
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    pub fn shape(&self) -> &'a [usize] {
        &self.layout.shape
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// The address of the first element. `T` must be as wide as the dtype, or a byte.
    pub fn ptr<T>(&self) -> Ptr<T> {
        self.first_element(self.buffer.for_reading().cast_mut())
    }

    /// Like `ptr`, for a kernel that writes.
    pub fn ptr_mut<T>(&self) -> Ptr<T> {
        self.first_element(self.buffer.for_writing())
    }

    fn first_element<T>(&self, start: *mut u8) -> Ptr<T> {
        assert!([1, self.dtype.size()].contains(&size_of::<T>()), "wrong element type");
        Ptr(start.wrapping_add(self.layout.offset * self.dtype.size()).cast())
    }

    /// The elements of a plain view of dtype `T`.
    pub fn as_slice<T: Element>(&self) -> &'a [T] {
        assert!(self.dtype == T::DTYPE, "wrong element type");
        if self.len() == 0 { &[] } else { bytemuck::cast_slice(self.as_bytes()) }
    }

    /// Lends the elements of a plain view of dtype `T`. `body` must not use another view of them.
    pub fn with_slice_mut<T: Element, R>(&self, body: impl FnOnce(&mut [T]) -> R) -> R {
        assert!(self.dtype == T::DTYPE, "wrong element type");
        self.with_bytes_mut(|bytes| {
            body(if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) })
        })
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        // SAFETY: a plain view is one run inside the buffer, which nobody writes while it is read.
        unsafe { self.ptr::<u8>().slice(self.plain_byte_len()) }
    }

    pub fn with_bytes_mut<R>(&self, body: impl FnOnce(&mut [u8]) -> R) -> R {
        // SAFETY: a plain view is one run inside the buffer, and only its writer is using it.
        body(unsafe { self.ptr_mut::<u8>().slice_mut(self.plain_byte_len()) })
    }

    fn plain_byte_len(&self) -> usize {
        assert!(self.layout.is_plain(), "the view is not plain");
        self.len() * self.dtype.size()
    }

    /// Whether the two may share a byte. Foreign buffers can alias, so this compares addresses.
    pub fn overlaps(&self, other: &View) -> bool {
        let [a, b] = [self, other].map(|view| view.buffer.reach(view.dtype, view.layout));
        a.start.max(b.start) < a.end.min(b.end)
    }
}

/// A raw pointer that the threads of one loop share. Each must keep to its own part.
pub struct Ptr<T>(pub *mut T);

// SAFETY: going through the pointer is itself unsafe, and is justified where it is done.
unsafe impl<T> Send for Ptr<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Ptr<T> {}

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    #[inline(always)]
    pub fn get(self) -> *mut T {
        self.0
    }

    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index))
    }

    #[inline(always)]
    pub fn offset(self, count: isize) -> Self {
        Self(self.0.wrapping_offset(count))
    }

    /// # Safety
    /// `len` elements must be valid here, and not be written while the slice lives.
    #[inline(always)]
    pub unsafe fn slice<'a>(self, len: usize) -> &'a [T] {
        // SAFETY: by the contract above.
        unsafe { std::slice::from_raw_parts(self.0, len) }
    }

    /// # Safety
    /// `len` elements must be valid here, and be used by nothing else while the slice lives.
    #[inline(always)]
    pub unsafe fn slice_mut<'a>(self, len: usize) -> &'a mut [T] {
        // SAFETY: by the contract above.
        unsafe { std::slice::from_raw_parts_mut(self.0, len) }
    }
}
