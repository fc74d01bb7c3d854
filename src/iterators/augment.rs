//! The augmenter of images for classification, and the steps that detection shares.

use super::image_params::Augmentation;
use crate::base::params::{Pairs, ParamType, Params};
use crate::base::{Result, ensure, error};
use crate::formats::image_file::{Image, luma};
use crate::ops::image::{Draws, with_shorter_side};
use crate::tensor::raster::colour::{from_hls, lighting, to_byte, to_hls};
use crate::tensor::raster::{Border, Interpolation, Raster, Region, warp};

const BY_SIZE: i32 = 9;
const AT_RANDOM: i32 = 10;

/// The parameters that every augmenter has.
pub struct Basics {
    shorter_side: Option<usize>,
    method: i32,
    /// The pixel outside an image. It is transparent.
    fill: [u8; 4],
}

impl Basics {
    pub fn new(resize: i32, method: i32, fill: i32) -> Result<Self> {
        ensure!(resize > 0 || resize == -1, "resize must be positive or -1, not {resize}");
        let is_known = matches!(method, 0..=4 | BY_SIZE | AT_RANDOM);
        ensure!(is_known, "inter_method must be 0 to 4, 9 or 10, not {method}");
        let grey = fill.clamp(0, 255) as u8;
        Ok(Self { shorter_side: usize::try_from(resize).ok(), method, fill: [grey, grey, grey, 0] })
    }

    fn interpolation(&self, old: [usize; 2], new: [usize; 2], draws: &mut Draws) -> Interpolation {
        match self.method {
            BY_SIZE if new[0] > old[0] && new[1] > old[1] => Interpolation::Cubic,
            BY_SIZE if new[0] < old[0] && new[1] < old[1] => Interpolation::Area,
            BY_SIZE => Interpolation::Linear,
            AT_RANDOM => Interpolation::ALL[draws.up_to(Interpolation::ALL.len() - 1)],
            code => Interpolation::ALL[code as usize],
        }
    }

    pub fn resize(&self, image: Raster<u8>, size: [usize; 2], draws: &mut Draws) -> Result<Image> {
        image.resized(size, Region::all(size), self.interpolation(image.size(), size, draws))
    }

    fn first_size(&self, image: &Image) -> [usize; 2] {
        let size = [image.height, image.width];
        self.shorter_side.map_or(size, |side| with_shorter_side(size, side))
    }

    /// Applies the parameter `resize`.
    pub fn resize_first(&self, image: Image, draws: &mut Draws) -> Result<Image> {
        match self.first_size(&image) {
            size if size == [image.height, image.width] => Ok(image),
            size => self.resize(Raster::of(&image), size, draws),
        }
    }

    /// `before` and `after` are the rows and the columns to add.
    pub fn pad(&self, image: &Image, before: [usize; 2], after: [usize; 2]) -> Result<Image> {
        let grown = |extent: usize, axis: usize| {
            extent.saturating_add(before[axis]).saturating_add(after[axis])
        };
        let mut padded =
            Image::black(grown(image.height, 0), grown(image.width, 1), image.channels)?;
        let border = Border::Pixel(&self.fill[..image.channels]);
        border.surround(Raster::of(image), before, padded.width, &mut padded.bytes);
        Ok(padded)
    }
}

/// Changes red, green and blue. A grey image has no colour to change.
fn map_colours(image: &mut Image, change: impl Fn([u8; 3]) -> [u8; 3]) {
    let pixels = image.bytes.chunks_exact_mut(image.channels);
    pixels.filter_map(<[u8]>::first_chunk_mut).for_each(|rgb| *rgb = change(*rgb));
}

pub fn scale_values(image: &mut Image, factor: f32, shift: f32) {
    image.bytes.iter_mut().for_each(|value| *value = to_byte(f32::from(*value) * factor + shift));
}

/// Adds to hue, lightness and saturation, each as a byte. The hue stops at its ends, 0 and 180.
pub fn shift_hls(image: &mut Image, shifts: [i32; 3]) {
    const UNITS: [f32; 3] = [0.5, 255.0, 255.0];
    const LIMITS: [f32; 3] = [180.0, 255.0, 255.0];
    if image.channels == 1 {
        return scale_values(image, 1.0, shifts[1] as f32);
    }
    map_colours(image, |rgb| {
        let hls = to_hls(rgb.map(f32::from));
        let shifted = |i: usize| f32::from(to_byte(hls[i] * UNITS[i])) + shifts[i] as f32;
        from_hls([0, 1, 2].map(|i| shifted(i).clamp(0.0, LIMITS[i]) / UNITS[i])).map(to_byte)
    });
}

pub struct Augmenter {
    p: Augmentation,
    basics: Basics,
    size: [usize; 2],
    aspect_ratios: [f32; 2],
    /// The angles to choose from, in the unlisted parameter `rotate_list`.
    angles: Vec<i32>,
}

impl Augmenter {
    pub fn new(pairs: &Pairs, size: [usize; 2]) -> Result<Self> {
        let p = Augmentation::read(pairs)?;
        let aspect_ratios = match p.min_aspect_ratio {
            Some(least) => [least, p.max_aspect_ratio],
            None => [1.0 - p.max_aspect_ratio, 1.0 + p.max_aspect_ratio],
        };
        let crops_square = [p.min_crop_size, p.max_crop_size] != [-1; 2];
        if p.random_resized_crop {
            ensure!(
                [p.min_random_scale, p.max_random_scale] == [1.0; 2]
                    && !crops_square
                    && !p.rand_crop,
                "random_resized_crop conflicts with min_random_scale, max_random_scale, \
                 min_crop_size, max_crop_size and rand_crop"
            );
            let [least, greatest] = aspect_ratios;
            ensure!(
                0.0 < least && least <= greatest,
                "the aspect ratios must be positive and in order"
            );
            ensure!(
                p.min_random_area <= p.max_random_area,
                "min_random_area exceeds max_random_area"
            );
        }
        ensure!(
            !crops_square || (1..=p.max_crop_size).contains(&p.min_crop_size),
            "min_crop_size must be from 1 to max_crop_size"
        );
        let list =
            pairs.iter().rfind(|(key, _)| *key == "rotate_list").map_or("", |(_, list)| list);
        let angles = Vec::parse(list).or_else(|| Vec::parse(&format!("({list})")));
        let angles =
            angles.ok_or_else(|| error!("rotate_list must be whole numbers, not '{list}'"))?;
        let basics = Basics::new(p.resize, p.inter_method, p.fill_value)?;
        Ok(Self { p, basics, size, aspect_ratios, angles })
    }

    fn warps(&self) -> bool {
        let p = &self.p;
        p.max_rotate_angle > 0
            || p.max_shear_ratio > 0.0
            || p.rotate > 0
            || !self.angles.is_empty()
            || [p.min_random_scale, p.max_random_scale] != [1.0; 2]
            || (!p.random_resized_crop && self.aspect_ratios != [1.0; 2])
            || [p.min_img_size, p.max_img_size] != [0.0, 1e10]
    }

    /// Rotates, stretches, scales and shears about the centre.
    fn warp(&self, image: &Image, draws: &mut Draws) -> Result<Image> {
        let p = &self.p;
        let degrees = match self.angles.len() {
            0 if p.rotate > 0 => p.rotate.into(),
            0 => {
                let reach = p.max_rotate_angle.max(0) as usize;
                draws.up_to(2 * reach) as f64 - reach as f64
            }
            count => self.angles[draws.up_to(count - 1)].into(),
        };
        let (sin, cos) = (degrees.to_radians().sin() as f32, degrees.to_radians().cos() as f32);
        let shear = draws.around_zero(p.max_shear_ratio);
        let scale = draws.between(p.min_random_scale, p.max_random_scale);
        let [least, greatest] = if p.random_resized_crop { [1.0; 2] } else { self.aspect_ratios };
        let ratio = draws.between(least, greatest);
        let x_scale = 2.0 * scale / (1.0 + ratio);
        let y_row = [-sin, cos].map(|entry| entry * (ratio * x_scale));
        let x_row = [x_scale * cos + shear * y_row[0], x_scale * sin + shear * y_row[1]];

        let old = [image.height as f32, image.width as f32];
        let new = old.map(|extent| (scale * extent).min(p.max_img_size).max(p.min_img_size));
        let centred =
            |[x, y]: [f32; 2], extent: f32| [x, y, (extent - (x * old[1] + y * old[0])) / 2.0];
        let matrix = [centred(x_row, new[1]), centred(y_row, new[0])];
        let (image, size) = (Raster::of(image), new.map(|extent| extent as usize));
        let how = self.basics.interpolation(image.size(), size, draws);
        warp(image, matrix, size, how, &self.basics.fill[..image.channels])
    }

    /// A region of `size` that fits `within`, in the centre unless crops are random.
    fn place(&self, [height, width]: [usize; 2], within: [usize; 2], draws: &mut Draws) -> Region {
        let mut start = |room: usize| if self.p.rand_crop { draws.up_to(room) } else { room / 2 };
        Region { top: start(within[0] - height), left: start(within[1] - width), height, width }
    }

    /// The region that is to be resized to the final size, if the parameters ask for one.
    fn resized_region(&self, within: [usize; 2], draws: &mut Draws) -> Result<Option<Region>> {
        const TRIALS: usize = 10;
        let p = &self.p;
        if p.max_crop_size > 0 {
            let (least, greatest) = (p.min_crop_size as usize, p.max_crop_size as usize);
            ensure!(
                greatest <= within[0].min(within[1]),
                "the image is smaller than max_crop_size"
            );
            let side = least + draws.up_to(greatest - least);
            return Ok(Some(self.place([side; 2], within, draws)));
        }
        let is_fixed =
            [p.min_random_area, p.max_random_area] == [1.0; 2] && self.aspect_ratios == [1.0; 2];
        if !p.random_resized_crop || is_fixed {
            return Ok(None);
        }
        Ok((0..TRIALS).find_map(|_| {
            let area = (within[0] * within[1]) as f32
                * draws.between(p.min_random_area, p.max_random_area);
            let ratio = draws.between(self.aspect_ratios[0], self.aspect_ratios[1]);
            let ratio = if draws.chance(0.5) { ratio } else { 1.0 / ratio };
            let [height, width] =
                [area / ratio, area * ratio].map(|square| (square.sqrt().round() as usize).max(1));
            let room = [within[0].checked_sub(height)?, within[1].checked_sub(width)?];
            Some(Region { top: draws.up_to(room[0]), left: draws.up_to(room[1]), height, width })
        }))
    }

    fn crop(&self, mut image: Image, draws: &mut Draws) -> Result<Image> {
        if let Some(region) = self.resized_region([image.height, image.width], draws)? {
            return self.basics.resize(Raster::of(&image).crop(region), self.size, draws);
        }
        let how = self.basics.interpolation([image.height, image.width], self.size, draws);
        for axis in 0..2 {
            let old = [image.height, image.width];
            if old[axis] < self.size[axis] {
                let factor = self.size[axis] as f32 / old[axis] as f32;
                let mut new = old.map(|extent| (factor * extent as f32) as usize);
                new[axis] = self.size[axis];
                image = Raster::of(&image).resized(new, Region::all(new), how)?;
            }
        }
        let image = Raster::of(&image);
        image.resized(image.size(), self.place(self.size, image.size(), draws), how)
    }

    fn reshape(&self, image: Image, draws: &mut Draws) -> Result<Image> {
        let (p, first) = (&self.p, self.basics.first_size(&image));
        let only_crops =
            !self.warps() && p.pad <= 0 && !p.random_resized_crop && p.max_crop_size < 0;
        if only_crops && first[0] >= self.size[0] && first[1] >= self.size[1] {
            // What the crop would discard is not resized at all.
            let image = Raster::of(&image);
            let how = self.basics.interpolation(image.size(), first, draws);
            return image.resized(first, self.place(self.size, first, draws), how);
        }
        let mut image = self.basics.resize_first(image, draws)?;
        if self.warps() {
            image = self.warp(&image, draws)?;
        }
        if p.pad > 0 {
            image = self.basics.pad(&image, [p.pad as usize; 2], [p.pad as usize; 2])?;
        }
        self.crop(image, draws)
    }

    fn recolour(&self, image: &mut Image, draws: &mut Draws) {
        let p = &self.p;
        type Scaling = fn(&mut Image, f32);
        let mut jitters: [(f32, Scaling); 3] = [
            (p.brightness, |image, factor| scale_values(image, factor, 0.0)),
            (p.contrast, scale_contrast),
            (p.saturation, scale_saturation),
        ];
        draws.shuffle(&mut jitters);
        for (reach, apply) in jitters.into_iter().filter(|(reach, _)| *reach > 0.0) {
            apply(image, 1.0 + draws.around_zero(reach));
        }
        let reaches = [p.random_h, p.random_l, p.random_s];
        if reaches != [0; 3] {
            // The sum of two draws makes the extremes rarer.
            let mut draw = || draws.around_zero(0.2) + draws.around_zero(0.8);
            shift_hls(image, reaches.map(|reach| (reach as f32 * draw()) as i32));
        }
        if p.pca_noise > 0.0 {
            let shift = lighting([(); 3].map(|()| draws.normal(p.pca_noise)));
            map_colours(image, |rgb| [0, 1, 2].map(|i| (f32::from(rgb[i]) + shift[i]) as u8));
        }
    }

    pub fn apply(&self, image: Image, draws: &mut Draws) -> Result<Image> {
        let mut image = self.reshape(image, draws)?;
        self.recolour(&mut image, draws);
        Ok(image)
    }
}

fn scale_contrast(image: &mut Image, factor: f32) {
    let grey = |pixel: &[u8]| u64::from(if pixel.len() == 1 { pixel[0] } else { luma(pixel) });
    let total: u64 = image.bytes.chunks_exact(image.channels).map(grey).sum();
    let mean = total as f32 / (image.height * image.width) as f32;
    scale_values(image, factor, (1.0 - factor) * mean);
}

fn scale_saturation(image: &mut Image, factor: f32) {
    map_colours(image, |rgb| {
        let grey = (1.0 - factor) * f32::from(luma(&rgb));
        rgb.map(|value| to_byte(f32::from(value) * factor + grey))
    });
}
