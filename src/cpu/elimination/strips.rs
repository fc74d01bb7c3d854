//! Matrices that are stored in strips of columns, each one cache line wide.

use crate::base::{Element, room};
use crate::engine::parallel_chunks;
use smallvec::SmallVec;
use std::ops::{Deref, DerefMut, Div, Mul, Sub};

/// An entry of a matrix: `f32` or `f64`.
pub trait Entry: Element + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// The columns in a strip.
    const WIDTH: usize = 64 / size_of::<Self>();
    const ZERO: Self;
    const ONE: Self;
    type Lanes: Copy + Default + Send + Sync + AsRef<[Self]> + AsMut<[Self]>;

    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// `self - a * b`, rounded once.
    fn less_product(self, a: Self, b: Self) -> Self;
}

macro_rules! real {
    ($($type:ty),*) => {$(
        impl Entry for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            type Lanes = [Self; Self::WIDTH];

            #[inline(always)]
            fn abs(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                self.sqrt()
            }

            #[inline(always)]
            fn less_product(self, a: Self, b: Self) -> Self {
                (-a).mul_add(b, self)
            }
        }
    )*};
}

real!(f32, f64);

/// One row of a strip.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Line<T: Entry>(T::Lanes);

impl<T: Entry> Deref for Line<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.0.as_ref()
    }
}

impl<T: Entry> DerefMut for Line<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        self.0.as_mut()
    }
}

/// A matrix of so few lines, as batches hold by the thousand, needs no allocation.
const INLINE: usize = 9;

/// The last strip is padded with zeros.
pub(super) struct Strips<T: Entry> {
    pub lines: SmallVec<[Line<T>; INLINE]>,
    /// The lines from one strip to the next. It is odd, so that strips share no set of the cache.
    pub pitch: usize,
    pub rows: usize,
    pub columns: usize,
}

impl<T: Entry> Strips<T> {
    /// `fill(row, first column, values)` is given each line's part of the matrix, as zeros.
    pub fn new([rows, columns]: [usize; 2], fill: impl Fn(usize, usize, &mut [T]) + Sync) -> Self {
        let pitch = rows | 1;
        let mut lines = match pitch * columns.div_ceil(T::WIDTH) {
            len @ ..=INLINE => SmallVec::from_buf_and_len([Line::default(); INLINE], len),
            len => SmallVec::from_vec(room::filled(Line::default(), len)),
        };
        parallel_chunks(&mut lines, pitch, rows * T::WIDTH, |strip, lines| {
            let first = strip * T::WIDTH;
            for (row, line) in lines[..rows].iter_mut().enumerate() {
                // A whole line has a length that the compiler knows.
                match columns - first {
                    count if count < T::WIDTH => fill(row, first, &mut line[..count]),
                    _ => fill(row, first, line),
                }
            }
        });
        Self { lines, pitch, rows, columns }
    }

    /// The matrix whose row `i` is row `source(i)` of `values`.
    pub fn of_rows(values: &[T], rows: usize, source: impl Fn(usize) -> usize + Sync) -> Self {
        let columns = values.len() / rows.max(1);
        Self::new([rows, columns], |row, first, line| {
            line.copy_from_slice(&values[source(row) * columns + first..][..line.len()])
        })
    }

    pub fn identity(n: usize) -> Self {
        Self::new([n, n], |row, first, line| {
            line.get_mut(row.wrapping_sub(first)).into_iter().for_each(|one| *one = T::ONE)
        })
    }

    /// The matrix with `value(row, column)` on and below its diagonal.
    pub fn lower(n: usize, value: impl Fn(usize, usize) -> T + Sync) -> Self {
        Self::new([n, n], |row, first, line| {
            line.iter_mut().zip(first..row + 1).for_each(|(to, column)| *to = value(row, column))
        })
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> T {
        self.lines[column / T::WIDTH * self.pitch + row][column % T::WIDTH]
    }

    /// Writes the matrix by rows, and has `finish(row, values)` change each.
    pub fn write(&self, out: &mut [T], finish: impl Fn(usize, &mut [T]) + Sync) {
        parallel_chunks(out, self.columns, self.columns, |row, out| {
            let mut lines = self.lines[row..].iter().step_by(self.pitch);
            let mut whole = out.chunks_exact_mut(T::WIDTH);
            whole.by_ref().zip(&mut lines).for_each(|(to, line)| to.copy_from_slice(line));
            if let (rest, Some(line)) = (whole.into_remainder(), lines.next()) {
                rest.copy_from_slice(&line[..rest.len()]);
            }
            finish(row, out);
        })
    }
}
