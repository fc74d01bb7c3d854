//! Where the elements of a view lie in its buffer. Offsets and strides count elements.

use super::shape::show;
use super::{Result, Shape, ensure};
use smallvec::{SmallVec, smallvec};

pub type Strides = SmallVec<[isize; 5]>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub offset: usize,
    pub shape: Shape,
    pub strides: Strides,
}

/// `SmallVec` clones element by element, and this is on the path of every call.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { offset: self.offset, shape: copy_of(&self.shape), strides: copy_of(&self.strides) }
    }
}

/// Like `collect`, which takes several times as long for the few axes that are usual.
#[inline(always)]
fn list_of<T: Copy + Default>(len: usize, item: impl Fn(usize) -> T) -> SmallVec<[T; 5]> {
    if len > 5 {
        return SmallVec::from_vec((0..len).map(item).collect());
    }
    let items = std::array::from_fn(|i| if i < len { item(i) } else { T::default() });
    SmallVec::from_buf_and_len(items, len)
}

#[inline(always)]
pub(super) fn copy_of<T: Copy + Default>(items: &[T]) -> SmallVec<[T; 5]> {
    list_of(items.len(), |i| items[i])
}

impl Layout {
    /// Plain row-major order.
    pub fn plain(shape: &[usize]) -> Self {
        let mut strides: Strides = match shape.len() {
            rank @ ..=5 => SmallVec::from_buf_and_len([1; 5], rank),
            rank => smallvec![1; rank],
        };
        let mut stride = 1isize;
        for (slot, &extent) in strides.iter_mut().zip(shape).rev() {
            (*slot, stride) = (stride, stride.wrapping_mul(extent.max(1) as isize));
        }
        Self { offset: 0, shape: copy_of(shape), strides }
    }

    /// A dense layout in which axis 1, the channels of `N C ...`, varies fastest.
    pub fn channels_last(shape: &[usize]) -> Self {
        let rank = shape.len();
        Self::plain(&Self::plain(shape).move_axis(1, rank - 1).shape).move_axis(rank - 1, 1)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_plain(&self) -> bool {
        let mut expected = 1;
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if extent > 1 && stride != expected {
                return self.len() == 0;
            }
            expected *= extent as isize;
        }
        true
    }

    /// If the last axis is contiguous and its rows follow each other evenly, how far apart they are.
    pub fn row_stride(&self) -> Option<usize> {
        let &width = self.shape.last()?;
        if self.is_plain() {
            return Some(width);
        }
        let rows = self.reshape(&[self.len() / width, width])?;
        let is_contiguous = width == 1 || rows.strides[1] == 1;
        usize::try_from(rows.strides[0]).ok().filter(|&stride| is_contiguous && stride >= width)
    }

    /// Whether the two differ in nothing but their offsets.
    pub fn has_arrangement_of(&self, other: &Self) -> bool {
        let mut axes = self.shape.iter().zip(self.strides.iter().zip(&other.strides));
        self.shape == other.shape && axes.all(|(&extent, (a, b))| extent <= 1 || a == b)
    }

    /// The lowest position and one past the highest, which are equal for an empty view.
    pub fn span(&self) -> (isize, isize) {
        let start = self.offset as isize;
        let (mut low, mut high) = (start, start + 1);
        for (&extent, &stride) in self.shape.iter().zip(&self.strides) {
            if extent == 0 {
                return (start, start);
            }
            let reach = (extent as isize - 1) * stride;
            (low, high) = (low + reach.min(0), high + reach.max(0));
        }
        (low, high)
    }

    /// The layout of so many axes, each of which is the one of this layout that `source` names.
    #[inline(always)]
    fn of_axes(&self, rank: usize, source: impl Fn(usize) -> usize) -> Self {
        let (shape, strides) = (&self.shape[..], &self.strides[..]);
        Self {
            offset: self.offset,
            shape: list_of(rank, |axis| shape[source(axis)]),
            strides: list_of(rank, |axis| strides[source(axis)]),
        }
    }

    pub fn permute(&self, axes: &[usize]) -> Self {
        self.of_axes(axes.len(), |axis| axes[axis])
    }

    /// These axes alone, from position 0.
    pub fn axes(&self, axes: std::ops::Range<usize>) -> Self {
        Self { offset: 0, ..self.of_axes(axes.len(), |axis| axes.start + axis) }
    }

    pub fn move_axis(&self, from: usize, to: usize) -> Self {
        assert!(from.max(to) < self.shape.len(), "there is no such axis");
        self.of_axes(self.shape.len(), |axis| {
            let among_others = axis - usize::from(axis > to);
            if axis == to { from } else { among_others + usize::from(among_others >= from) }
        })
    }

    /// `count` positions along `axis`, from `start`, `step` apart. They must be in range.
    pub fn slice(&self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let mut result = self.clone();
        result.shape[axis] = count;
        if count > 0 {
            let last = start as isize + (count as isize - 1) * step;
            let extent = self.shape[axis];
            assert!(start < extent && (0..extent as isize).contains(&last), "slice out of range");
            result.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if count > 1 {
            result.strides[axis] *= step;
        }
        result
    }

    pub fn insert_axis(&self, axis: usize) -> Self {
        #[inline(always)]
        fn with<T: Copy + Default>(items: &[T], at: usize, new: T) -> SmallVec<[T; 5]> {
            list_of(items.len() + 1, |i| if i == at { new } else { items[i - usize::from(i > at)] })
        }
        Self {
            offset: self.offset,
            shape: with(&self.shape, axis, 1),
            strides: with(&self.strides, axis, 0),
        }
    }

    /// Drops `axis`, keeping position `index` of it.
    pub fn select(&self, axis: usize, index: usize) -> Self {
        assert!(index < self.shape[axis], "slice out of range");
        let offset = self.offset.wrapping_add_signed(index as isize * self.strides[axis]);
        Self { offset, ..self.of_axes(self.shape.len() - 1, |i| i + usize::from(i >= axis)) }
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let pairs = || self.shape.iter().rev().zip(shape.iter().rev());
        let fits = self.shape.len() <= shape.len() && pairs().all(|(&a, &b)| a == b || a == 1);
        ensure!(fits, "cannot broadcast {} to {}", show(&self.shape), show(shape));
        let (own_shape, own_strides) = (&self.shape[..], &self.strides[..]);
        let stride = |axis: usize| match (axis + own_shape.len()).checked_sub(shape.len()) {
            Some(own) if own_shape[own] != 1 => own_strides[own],
            _ => 0,
        };
        Ok(Self {
            offset: self.offset,
            shape: copy_of(shape),
            strides: list_of(shape.len(), stride),
        })
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut result = Self { offset: self.offset, ..Self::plain(shape) };
        if result.len() != self.len() {
            return None;
        }
        if self.is_plain() {
            return Some(result);
        }
        // Walk both shapes from the inside out; a run of evenly spaced elements can be cut anywhere.
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(n, _)| **n > 1);
        let (mut run, mut stride) = (1, 1);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            while run % extent != 0 {
                let (&old_extent, &old_stride) = old.next()?;
                if run == 1 {
                    stride = old_stride;
                } else if old_stride != stride * run as isize {
                    return None;
                }
                run *= old_extent;
            }
            result.strides[axis] = stride;
            (run, stride) = (run / extent, stride * extent as isize);
        }
        Some(result)
    }

    /// The position of every element, in row-major order of the view.
    pub fn positions(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.len()).map(|index| self.position(index))
    }

    /// Calls `visit(count so far, position)` for the elements with these row-major numbers. It
    /// divides once for each line of the last axis, and not for each element.
    #[inline(always)]
    pub fn visit(&self, numbers: std::ops::Range<usize>, mut visit: impl FnMut(usize, isize)) {
        let (line, stride) = (self.shape[self.shape.len() - 1], self.strides[self.shape.len() - 1]);
        let mut done = 0;
        while done < numbers.len() {
            let (first, left) = (numbers.start + done, numbers.len() - done);
            let (start, count) = (self.position(first) as isize, left.min(line - first % line));
            for i in 0..count {
                visit(done + i, start + i as isize * stride);
            }
            done += count;
        }
    }

    /// The position of the element with row-major number `index`.
    pub fn position(&self, mut index: usize) -> usize {
        let mut position = self.offset;
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).rev() {
            position = position.wrapping_add_signed((index % extent) as isize * stride);
            index /= extent;
        }
        position
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshaped_view_keeps_the_order_of_elements() {
        let base = Layout::plain(&[2, 3, 4]);
        let views = [base.permute(&[1, 0, 2]), base.permute(&[2, 0, 1]), base.slice(2, 3, 4, -1)];
        let shapes = [&[24][..], &[4, 6], &[6, 4], &[3, 2, 2, 2], &[2, 2, 6, 1], &[3, 8]];
        let mut expressible = 0;
        for (view, shape) in views.iter().flat_map(|view| shapes.map(|shape| (view, shape))) {
            if let Some(reshaped) = view.reshape(shape) {
                assert!(reshaped.positions().eq(view.positions()), "{view:?} as {shape:?}");
                expressible += 1;
            }
        }
        assert_eq!(expressible, 5);
    }

    #[test]
    fn channels_last_puts_axis_one_innermost() {
        assert_eq!(Layout::channels_last(&[2, 3, 4, 5]).strides[..], [60, 1, 15, 3]);
    }
}
