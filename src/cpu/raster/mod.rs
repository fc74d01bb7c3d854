//! Images as rows of interleaved pixels, handled by OpenCV's rules: models were trained on them.

pub mod colour;
mod filter;
mod resize;
mod warp;

pub use filter::Interpolation;
pub use resize::{Sample, resize};
pub use warp::warp;

use crate::base::Result;
use crate::engine::parallel_chunks;
use crate::formats::image_file::Image;

/// A rectangle of pixels.
#[derive(Clone, Copy)]
pub struct Region {
    pub top: usize,
    pub left: usize,
    pub height: usize,
    pub width: usize,
}

impl Region {
    pub fn all([height, width]: [usize; 2]) -> Self {
        Self { top: 0, left: 0, height, width }
    }
}

/// A view of an image, or of a region of one.
#[derive(Clone, Copy)]
pub struct Raster<'a, T> {
    values: &'a [T],
    row_stride: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl<'a, T> Raster<'a, T> {
    pub fn new(values: &'a [T], [height, width, channels]: [usize; 3]) -> Self {
        Self { values, row_stride: width * channels, height, width, channels }
    }

    pub fn size(&self) -> [usize; 2] {
        [self.height, self.width]
    }

    pub fn row(&self, y: usize) -> &'a [T] {
        &self.values[y * self.row_stride..][..self.width * self.channels]
    }

    /// The region must lie inside.
    pub fn crop(self, Region { top, left, height, width }: Region) -> Self {
        let values = &self.values[top * self.row_stride + left * self.channels..];
        Self { values, height, width, ..self }
    }
}

impl<'a> Raster<'a, u8> {
    pub fn of(image: &'a Image) -> Self {
        Self::new(&image.bytes, [image.height, image.width, image.channels])
    }

    /// A region of what resizing to `size` gives. The rest is never computed.
    pub fn resized(self, size: [usize; 2], region: Region, how: Interpolation) -> Result<Image> {
        let mut image = Image::black(region.height, region.width, self.channels)?;
        resize(self, size, region, how, &mut image.bytes)?;
        Ok(image)
    }
}

/// What lies beyond the edges of an image.
#[derive(Clone, Copy)]
pub enum Border<'a> {
    Pixel(&'a [u8]),
    /// `aaa|abc`
    Replicate,
    /// `cba|abc`
    Reflect,
    /// `abc|abc`
    Wrap,
    /// `dcb|abc`
    ReflectPastEdge,
}

impl Border<'_> {
    /// Which position of `0..extent` is seen at `position`.
    fn source(self, position: isize, extent: usize) -> Option<usize> {
        let extent = extent as isize;
        let fold = |period: isize, back_from: isize| {
            let phase = position.rem_euclid(period.max(1));
            if phase < extent { phase } else { back_from - phase }
        };
        let source = match self {
            _ if (0..extent).contains(&position) => position,
            Self::Pixel(_) => return None,
            Self::Replicate => position.clamp(0, extent - 1),
            Self::Reflect => fold(2 * extent, 2 * extent - 1),
            Self::Wrap => position.rem_euclid(extent),
            Self::ReflectPastEdge => fold(2 * extent - 2, 2 * extent - 2),
        };
        Some(source as usize)
    }

    /// Fills `out`, of `width` pixels a row, with `image` at `[top, left]` and the border around it.
    /// Only `Pixel` can surround an empty image.
    pub fn surround(
        self,
        image: Raster<u8>,
        [top, left]: [usize; 2],
        width: usize,
        out: &mut [u8],
    ) {
        let len = image.channels;
        let constant = if let Self::Pixel(pixel) = self { pixel } else { &[] };
        parallel_chunks(out, width * len, width * len / 8, |y, out| {
            let row = self.source(y as isize - top as isize, image.height).map(|y| image.row(y));
            let copied = row.map_or(0, |row| {
                out[left * len..][..row.len()].copy_from_slice(row);
                image.width
            });
            for x in (0..left).chain(left + copied..width) {
                let seen = row.zip(self.source(x as isize - left as isize, image.width));
                let pixel = seen.map_or(constant, |(row, x)| &row[x * len..][..len]);
                out[x * len..][..len].copy_from_slice(pixel);
            }
        })
    }
}
