//! A typed, strided window on a buffer: what every kernel takes.

use super::Buffer;
use super::loans::Use;
use crate::base::{DType, Element, Layout};
use std::ops::{Deref, Range};
use std::sync::Arc;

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
        self.buffer.loans.check(|| self.reach(), Use::Read);
        self.first_element(self.buffer.for_reading().cast_mut())
    }

    /// Like `ptr`, for a kernel that writes.
    pub fn ptr_mut<T>(&self) -> Ptr<T> {
        self.buffer.loans.check(|| self.reach(), Use::Write);
        self.first_element(self.buffer.for_writing())
    }

    fn reach(&self) -> Range<usize> {
        self.buffer.reach(self.dtype, self.layout)
    }

    fn first_element<T>(&self, start: *mut u8) -> Ptr<T> {
        assert!([1, self.dtype.size()].contains(&size_of::<T>()), "wrong element type");
        Ptr(start.wrapping_add(self.layout.offset * self.dtype.size()).cast())
    }

    /// The elements of a plain view of dtype `T`, for a kernel that reads them before it returns.
    pub(super) fn as_slice<T: Element>(&self) -> &'a [T] {
        assert!(self.dtype == T::DTYPE, "wrong element type");
        if self.len() == 0 { &[] } else { bytemuck::cast_slice(self.as_bytes()) }
    }

    /// Lends the elements of a plain view of dtype `T`.
    pub fn with_slice_mut<T: Element, R>(&self, body: impl FnOnce(&mut [T]) -> R) -> R {
        assert!(self.dtype == T::DTYPE, "wrong element type");
        self.with_bytes_mut(|bytes| {
            body(if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) })
        })
    }

    pub(super) fn as_bytes(&self) -> &'a [u8] {
        // SAFETY: a plain view is one run inside the buffer, which nobody writes while it is read.
        unsafe { self.ptr::<u8>().slice(self.plain_byte_len()) }
    }

    pub fn with_bytes_mut<R>(&self, body: impl FnOnce(&mut [u8]) -> R) -> R {
        let (start, len) = (self.ptr_mut::<u8>(), self.plain_byte_len());
        let _loan = Loan::new(self.buffer, self.reach(), Use::Write);
        // SAFETY: a plain view is one run inside the buffer, and the loan keeps other views off it.
        body(unsafe { start.slice_mut(len) })
    }

    fn plain_byte_len(&self) -> usize {
        assert!(self.layout.is_plain(), "the view is not plain");
        self.len() * self.dtype.size()
    }

    /// Whether the two may share a byte. Foreign buffers can alias, so this compares addresses.
    pub fn overlaps(&self, other: &View) -> bool {
        let [a, b] = [self, other].map(View::reach);
        a.start.max(b.start) < a.end.min(b.end)
    }
}

/// Keeps some bytes of a buffer lent while it lives.
struct Loan<B: Deref<Target = Buffer>> {
    buffer: B,
    bytes: Range<usize>,
    purpose: Use,
}

impl<B: Deref<Target = Buffer>> Loan<B> {
    fn new(buffer: B, bytes: Range<usize>, purpose: Use) -> Self {
        buffer.loans.open(bytes.clone(), purpose);
        Self { buffer, bytes, purpose }
    }
}

impl<B: Deref<Target = Buffer>> Drop for Loan<B> {
    fn drop(&mut self) {
        self.buffer.loans.close(self.bytes.clone(), self.purpose);
    }
}

/// The elements of a plain view, which nothing can write while this lives.
pub struct Lent<T> {
    start: Ptr<T>,
    len: usize,
    _loan: Loan<Arc<Buffer>>,
}

impl<T: Element> Lent<T> {
    /// `T` is the view's dtype, or `u8` for its bytes.
    pub fn new(buffer: Arc<Buffer>, dtype: DType, layout: &Layout) -> Self {
        let view = View::new(&buffer, dtype, layout);
        assert!([dtype, DType::U8].contains(&T::DTYPE), "wrong element type");
        let values: &[T] =
            if view.len() == 0 { &[] } else { bytemuck::cast_slice(view.as_bytes()) };
        let (start, len, bytes) = (Ptr(values.as_ptr().cast_mut()), values.len(), view.reach());
        Self { start, len, _loan: Loan::new(buffer, bytes, Use::Read) }
    }
}

impl<T> Deref for Lent<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: they were a slice of the buffer, which the loan keeps alive and unwritten.
        unsafe { self.start.slice(self.len) }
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
    pub fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0.cast())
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
