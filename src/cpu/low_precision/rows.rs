//! Packs rows of `A` into words.

use super::product::stride_for;
use crate::base::{DType, Layout, room};
use crate::cpu::View;
use crate::cpu::gemm::Run;
use crate::cpu::simd::dot::Word;
use crate::cpu::simd::with_vector_instructions;
use crate::cpu::view::Ptr;
use std::ops::Range;

/// The windows of an image, each of which is a row.
pub(super) struct Rows {
    start: Ptr<u8>,
    dtype: DType,
    group_stride: isize,
    pub starts: Layout,
    runs: Vec<Run>,
    /// The elements from `start` to the end of the image.
    reach: isize,
}

/// A byte as a 16-bit number. `sign` is 128 if it is signed, and else 0.
#[inline(always)]
pub(super) fn widen(byte: u8, sign: u8) -> i16 {
    i16::from(byte ^ sign) - i16::from(sign)
}

pub(super) fn sign_of(dtype: DType) -> u8 {
    if dtype == DType::I8 { 128 } else { 0 }
}

/// A run of fewer numbers is copied as if it had so many, and the next one overwrites the excess.
const SHORT: usize = 16;

impl Rows {
    /// The words after the last row that `pack` may write.
    pub const SLACK: usize = SHORT / 2;

    /// `windows` is `[groups, rows..., taps..., channels]`, with so many axes of taps.
    pub fn new(windows: View, tap_axes: usize) -> Self {
        let (layout, last) = (windows.layout(), windows.shape().len() - 1);
        let (starts, channels) = (layout.axes(1..last - tap_axes), layout.shape[last]);
        assert!(channels == 1 || layout.strides[last] == 1);
        let mut runs = Vec::<Run>::new();
        for offset in layout.axes(last - tap_axes..last).positions().map(|at| at as isize) {
            match runs.last_mut() {
                Some(run) if run.offset + run.len as isize == offset => run.len += channels,
                _ => room::push(&mut runs, Run { offset, len: channels }),
            }
        }
        let starts = starts.reshape(&[starts.len()]).unwrap_or(starts);
        Self {
            start: windows.ptr(),
            dtype: windows.dtype(),
            group_stride: layout.strides[0],
            starts,
            runs,
            reach: layout.span().1 - layout.offset as isize,
        }
    }

    pub fn depth(&self) -> usize {
        self.runs.iter().map(|run| run.len).sum()
    }

    /// Some bytes from all over the first group. The elements must be bytes.
    pub fn samples(&self) -> impl Iterator<Item = &[u8]> {
        const SAMPLES: usize = 8;
        assert!(self.dtype.is_byte());
        let (rows, Run { offset, len }) = (self.starts.len(), self.runs[self.runs.len() / 2]);
        (0..SAMPLES).map(move |sample| {
            // The odd offset keeps the samples of an image out of one column.
            let row = self.starts.position((sample * rows / SAMPLES + 3 * sample + 5) % rows);
            let first =
                self.start.at(row).offset(offset).at(len.saturating_sub(64) * sample / SAMPLES);
            // SAFETY: these bytes lie in a run of a row.
            unsafe { first.slice(len.min(64)) }
        })
    }

    /// The elements from one row to the next, if each is a single run and they are evenly spaced.
    fn spacing(&self) -> Option<usize> {
        let (&[_], &[stride]) = (&self.runs[..], &self.starts.strides[..]) else { return None };
        stride.try_into().ok()
    }

    /// Where each of these rows starts, if the micro-kernel can take them as they lie.
    pub fn as_words(&self, word: Word, group: usize, rows: Range<usize>) -> Option<Vec<*const u8>> {
        let (&[Run { offset, len }], false) = (&self.runs[..], word.has_pairs()) else {
            return None;
        };
        let spacing = self.starts.strides[self.starts.strides.len() - 1].unsigned_abs() / 4;
        let suits =
            word.byte_type() == Some(self.dtype) && len % 4 == 0 && spacing == stride_for(spacing);
        suits.then(|| {
            let first = self.start.offset(group as isize * self.group_stride + offset);
            let mut starts = vec![std::ptr::null(); rows.len()];
            self.starts.visit(rows, |row, at| starts[row] = first.offset(at).get().cast_const());
            starts
        })
    }

    /// # Safety
    /// The group and rows must exist. `to` must have room for those, `stride` words apart, and `SLACK` more.
    pub unsafe fn pack(
        &self,
        word: Word,
        group: usize,
        rows: Range<usize>,
        to: Ptr<f32>,
        stride: usize,
    ) {
        let (sign, place) = (sign_of(self.dtype), (to, stride));
        let shift = word.byte_type().map_or(0, |own| sign_of(own) ^ sign);
        assert!(if word == Word::Halves {
            self.dtype == DType::BF16
        } else {
            self.dtype.is_byte()
        });
        // SAFETY: by the contract above, and each function takes numbers of the dtype's size.
        unsafe {
            match word {
                Word::Bytes | Word::BytePairs | Word::SignedPairs | Word::SignedBytes => self
                    .convert(
                        group,
                        rows,
                        place,
                        #[inline(always)]
                        move |byte: u8| byte ^ shift,
                    ),
                Word::Shorts if sign == 0 => self.convert(
                    group,
                    rows,
                    place,
                    #[inline(always)]
                    |byte: u8| i16::from(byte),
                ),
                Word::Shorts => self.convert(
                    group,
                    rows,
                    place,
                    #[inline(always)]
                    |byte: i8| i16::from(byte),
                ),
                Word::Halves => self.convert(
                    group,
                    rows,
                    place,
                    #[inline(always)]
                    |half: u16| half,
                ),
            }
        }
    }

    /// # Safety
    /// As for `pack`.
    unsafe fn convert<S: Copy, T: Copy + Default>(
        &self,
        group: usize,
        rows: Range<usize>,
        (to, stride): (Ptr<f32>, usize),
        convert: impl Fn(S) -> T + Copy,
    ) {
        let start =
            self.start.get().cast::<S>().wrapping_offset(group as isize * self.group_stride);
        let (depth, last_run) = (self.depth(), self.runs[self.runs.len() - 1]);
        let last_word = (depth * size_of::<T>() - 1) / size_of::<f32>();
        let is_one_run =
            self.spacing() == Some(depth) && depth * size_of::<T>() == stride * size_of::<f32>();
        // An excess that is left in a row's last word meets zero weights, which a NaN would not.
        let are_short = size_of::<S>() == 1
            && self.runs.iter().all(|run| run.len + 3 <= SHORT && run.offset <= last_run.offset);
        let last_with_room =
            self.reach - group as isize * self.group_stride - last_run.offset - SHORT as isize;
        with_vector_instructions(
            #[inline(always)]
            || {
                if is_one_run && rows.len() * depth >= 32 {
                    // SAFETY: by the contract above.
                    return unsafe {
                        copy::<S, T, 32>(
                            to.get().cast(),
                            start.add(rows.start * depth),
                            rows.len() * depth,
                            convert,
                        )
                    };
                }
                // SAFETY: by the contract above, and an excess is read only from inside the image.
                self.starts.visit(
                    rows,
                    #[inline(always)]
                    |row, at| unsafe {
                        let words = to.at(row * stride).get();
                        let mut to = words.cast::<T>();
                        if are_short && at <= last_with_room {
                            for &Run { offset, len } in &self.runs {
                                copy::<S, T, SHORT>(to, start.offset(at + offset), SHORT, convert);
                                to = to.add(len);
                            }
                            return;
                        }
                        words.add(last_word).write(0.0);
                        for &Run { offset, len } in &self.runs {
                            let from = start.offset(at + offset);
                            match len {
                                32.. => copy::<S, T, 32>(to, from, len, convert),
                                16.. => copy::<S, T, 16>(to, from, len, convert),
                                8.. => copy::<S, T, 8>(to, from, len, convert),
                                _ => (0..len).for_each(|i| *to.add(i) = convert(*from.add(i))),
                            }
                            to = to.add(len);
                        }
                    },
                )
            },
        )
    }
}

/// `N` numbers at a time. The last lot overlaps the one before it.
///
/// # Safety
/// `len >= N` numbers must be valid at both pointers.
#[inline(always)]
unsafe fn copy<S: Copy, T: Copy + Default, const N: usize>(
    to: *mut T,
    from: *const S,
    len: usize,
    convert: impl Fn(S) -> T,
) {
    let mut at = 0;
    loop {
        // SAFETY: by the contract above.
        let (given, mut converted) =
            (unsafe { from.add(at).cast::<[S; N]>().read() }, [T::default(); N]);
        for i in 0..N {
            converted[i] = convert(given[i]);
        }
        // SAFETY: as above.
        unsafe { to.add(at).cast::<[T; N]>().write(converted) };
        if at + N == len {
            return;
        }
        at = (at + N).min(len - N);
    }
}
