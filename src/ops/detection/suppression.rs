//! Non-maximum suppression.

use super::geometry::{Corners, area, intersection, overlap};
use crate::base::room::{self, CollectLarge};
use crate::ops::spatial::real::Real;
use std::collections::BTreeMap;

/// The indices of the `limit` highest scores, best first. Ties go by index, and NaN comes last.
pub fn best_first<T: Real>(scores: impl Iterator<Item = (usize, T)>, limit: usize) -> Vec<usize> {
    // Adding zero turns -0 into 0, which `total_cmp` would tell apart.
    let key = |score: f64| if score.is_nan() { f64::NEG_INFINITY } else { score + 0.0 };
    let mut ranked = scores.map(|(index, score)| (key(score.to_f64()), index)).collect_large();
    let order = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if limit < ranked.len() {
        ranked.select_nth_unstable_by(limit, order);
        ranked.truncate(limit);
    }
    ranked.sort_unstable_by(order);
    ranked.into_iter().map(|(_, index)| index).collect_large()
}

/// A parameter that limits a count if it is positive.
pub fn limit_of(parameter: i32) -> usize {
    if parameter > 0 { parameter as usize } else { usize::MAX }
}

const LANES: usize = 16;

/// Boxes by columns, so that one is compared with many in vector registers: the four coordinates,
/// then the areas. Vacant lanes hold NaN, which overlaps nothing.
type Block<T> = [[T; LANES]; 5];

#[derive(Default)]
struct Survivors<T> {
    blocks: Vec<Block<T>>,
    count: usize,
}

/// Is shown boxes best first, and admits those that no admitted box of their class hides.
pub struct Suppressor<T, F> {
    by_class: BTreeMap<i64, Survivors<T>>,
    edge: T,
    hides: F,
}

impl<T: Real, F: Fn(T) -> bool> Suppressor<T, F> {
    /// `hides` judges an intersection over union, and must refuse NaN. `edge` is that of `area`.
    pub fn new(edge: T, hides: F) -> Self {
        Self { by_class: BTreeMap::new(), edge, hides }
    }

    pub fn admits(&mut self, class: i64, candidate: Corners<T>) -> bool {
        let survivors = self.by_class.entry(class).or_default();
        let own_area = area(candidate, self.edge);
        let is_hidden_by = |[left, top, right, bottom, areas]: &Block<T>| {
            (0..LANES).fold(false, |hidden, i| {
                let shared = intersection(candidate, [left[i], top[i], right[i], bottom[i]]);
                hidden | (self.hides)(overlap(areas[i], own_area, area(shared, self.edge)))
            })
        };
        if survivors.blocks.iter().any(is_hidden_by) {
            return false;
        }
        let (block, lane) = (survivors.count / LANES, survivors.count % LANES);
        if lane == 0 {
            room::push(&mut survivors.blocks, [[T::from(f32::NAN); LANES]; 5]);
        }
        let fields = candidate.into_iter().chain([own_area]);
        survivors.blocks[block].iter_mut().zip(fields).for_each(|(column, v)| column[lane] = v);
        survivors.count += 1;
        true
    }
}
