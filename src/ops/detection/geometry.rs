//! Axis-aligned boxes.

use crate::base::params::choices;
use crate::ops::spatial::real::Real;

/// The smallest x and y, then the largest.
pub type Corners<T> = [T; 4];

/// The x and y of the centre, then the width and the height.
pub type Centered<T> = [T; 4];

choices! {
    pub enum Format { Center = "center", Corner = "corner" }
}

impl Format {
    /// Rewrites a box of this format in another.
    pub fn convert<T: Real>(self, to: Self, numbers: [T; 4]) -> [T; 4] {
        match to {
            _ if self == to => numbers,
            Self::Center => to_centered(numbers),
            Self::Corner => to_corners(numbers),
        }
    }
}

/// The four numbers of a record that start at this column.
pub fn box_at<T: Real>(record: &[T], start: usize) -> [T; 4] {
    std::array::from_fn(|i| record[start + i])
}

pub fn to_centered<T: Real>([left, top, right, bottom]: Corners<T>) -> Centered<T> {
    [(left + right) * T::HALF, (top + bottom) * T::HALF, right - left, bottom - top]
}

pub fn to_corners<T: Real>([x, y, width, height]: Centered<T>) -> Corners<T> {
    let (across, down) = (width * T::HALF, height * T::HALF);
    [x - across, y - down, x + across, y + down]
}

/// Moves an anchor by shares of its size, and scales it by the exponentials of the last two offsets.
pub fn decode<T: Real>([x, y, width, height]: Centered<T>, offsets: [T; 4]) -> Centered<T> {
    let [dx, dy, dw, dh] = offsets;
    [x + dx * width, y + dy * height, dw.exp() * width, dh.exp() * height]
}

/// The offsets that `decode` turns into the target.
pub fn encode<T: Real>([x, y, width, height]: Centered<T>, target: Centered<T>) -> [T; 4] {
    let [to_x, to_y, to_width, to_height] = target;
    [(to_x - x) / width, (to_y - y) / height, (to_width / width).ln(), (to_height / height).ln()]
}

/// Zero for a box that is inside out. `edge` is 1 where coordinates number pixels, so that both
/// ends count, and otherwise 0.
#[inline(always)]
pub fn area<T: Real>([left, top, right, bottom]: Corners<T>, edge: T) -> T {
    (right - left + edge).at_least(T::ZERO) * (bottom - top + edge).at_least(T::ZERO)
}

#[inline(always)]
pub fn intersection<T: Real>(a: Corners<T>, b: Corners<T>) -> Corners<T> {
    [a[0].at_least(b[0]), a[1].at_least(b[1]), a[2].at_most(b[2]), a[3].at_most(b[3])]
}

/// The intersection over the union, from the areas of two boxes and of their intersection.
#[inline(always)]
pub fn overlap<T: Real>(a: T, b: T, shared: T) -> T {
    shared / (a + b - shared)
}
