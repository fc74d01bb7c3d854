//! Which of many tensors overlap, without comparing every pair.

use super::Tensor;
use smallvec::SmallVec;
use std::ops::Range;

/// Whether the memory is a GPU's, and the address in it.
type Place = (bool, usize);

/// Some tensors that have elements, in the order of their addresses.
pub struct Footprints<'a>(SmallVec<[(Range<Place>, &'a Tensor); 2]>);

impl Tensor {
    fn footprint(&self) -> Range<Place> {
        let reach = self.buffer.reach(self.dtype, &self.layout);
        (self.is_on_gpu(), reach.start)..(self.is_on_gpu(), reach.end)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self.footprint(), other.footprint());
        a.start.max(b.start) < a.end.min(b.end)
    }
}

impl<'a> Footprints<'a> {
    pub fn of(tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let mut list = SmallVec::<[_; 2]>::new();
        list.extend(tensors.into_iter().map(|x| (x.footprint(), x)).filter(|x| !x.0.is_empty()));
        list.sort_unstable_by_key(|(footprint, _)| footprint.start);
        Self(list)
    }

    /// Counts a view that is there several times once.
    pub fn without_repeats(mut self) -> Self {
        self.0.dedup_by(|(_, a), (_, b)| a.is_same_view(b));
        self
    }

    pub fn are_apart(&self) -> bool {
        self.0.windows(2).all(|pair| pair[0].0.end <= pair[1].0.start)
    }

    /// Those that overlap `other`. Each two of them must be apart, or the same view.
    pub fn overlapping(&self, other: &Tensor) -> impl Iterator<Item = &'a Tensor> {
        let Range { start, end } = other.footprint();
        let later = &self.0[self.0.partition_point(|(footprint, _)| footprint.end <= start)..];
        let touched = later.iter().take_while(move |(own, _)| own.start.max(start) < end);
        touched.map(|(_, tensor)| *tensor)
    }
}
