//! The parameters of the image iterators.

use crate::base::param_types::Tuple;
use crate::base::params::{choices, params};

params! {
    pub struct ImageFiles {
        /// A list file, whose labels replace those in the records.
        path_imglist: String = "",
        /// The RecordIO file, a folder of them, or several joined by semicolons.
        path_imgrec: String = "",
        /// Its index file, which lets a shuffle reach over the whole part.
        path_imgidx: String = "",
        /// The augmenters to apply, joined by commas.
        aug_seq: String = "aug_default",
        /// The number of labels of an image.
        label_width: i32 = "1",
        /// The channels, height and width of an image in a batch.
        data_shape: Tuple,
        /// Accepted and ignored: the threads of the engine decode.
        preprocess_threads: i32 = "4",
        /// Accepted and ignored: nothing is logged.
        verbose: bool = "1",
        /// How many parts of about equal size the data is cut into.
        num_parts: i32 = "1",
        /// Which part to read.
        part_index: i32 = "0",
        /// The device whose pinned memory holds the batches, or -1 for ordinary memory.
        device_id: i32 = "0",
        /// Reads stretches of so many megabytes in a random order.
        shuffle_chunk_size: u64 = "0",
        /// The seed of that order.
        shuffle_chunk_seed: i32 = "0",
        /// The seed of the augmentation, in place of `seed`.
        seed_aug: Option<i32> = "None",
    }
}

params! {
    pub struct DetectionFiles {
        /// A list file, whose labels replace those in the records.
        path_imglist: String = "",
        /// The RecordIO file, a folder of them, or several joined by semicolons.
        path_imgrec: String = "./data/imgrec.rec",
        /// The augmenters to apply, joined by commas.
        aug_seq: String = "det_aug_default",
        /// The length of every label, or -1 if they differ.
        label_width: i32 = "-1",
        /// The channels, height and width of an image in a batch.
        data_shape: Tuple,
        /// Accepted and ignored: the threads of the engine decode.
        preprocess_threads: i32 = "4",
        /// Accepted and ignored: nothing is logged.
        verbose: bool = "1",
        /// How many parts of about equal size the data is cut into.
        num_parts: i32 = "1",
        /// Which part to read.
        part_index: i32 = "0",
        /// Reads stretches of so many megabytes in a random order.
        shuffle_chunk_size: u64 = "0",
        /// The seed of that order.
        shuffle_chunk_seed: i32 = "0",
        /// The length to which labels are padded. By default it is that of the longest.
        label_pad_width: i32 = "0",
        /// What labels are padded with.
        label_pad_value: f32 = "-1",
    }
}

params! {
    pub struct Order {
        /// Gives each epoch a new random order.
        shuffle: bool = "0",
        /// The seed of the shuffle and of the augmentation.
        seed: i32 = "0",
        /// Accepted and ignored: nothing is logged.
        verbose: bool = "1",
    }
}

params! {
    pub struct Augmentation {
        /// First resizes the shorter side to this.
        resize: i32 = "-1",
        /// Crops at a random place, and not in the centre.
        rand_crop: bool = "0",
        /// Crops a random area and aspect ratio, and resizes that.
        random_resized_crop: bool = "0",
        /// Rotates by up to so many degrees either way.
        max_rotate_angle: i32 = "0",
        /// The greatest aspect ratio or, without `min_aspect_ratio`, how far it may be from 1.
        max_aspect_ratio: f32 = "0",
        /// The least aspect ratio.
        min_aspect_ratio: Option<f32> = "None",
        /// Shears by up to this ratio either way.
        max_shear_ratio: f32 = "0",
        /// The longest side of a square that is cropped and then resized.
        max_crop_size: i32 = "-1",
        /// The shortest side of that square.
        min_crop_size: i32 = "-1",
        /// The greatest factor of scaling.
        max_random_scale: f32 = "1",
        /// The least factor of scaling.
        min_random_scale: f32 = "1",
        /// The greatest share of the area that `random_resized_crop` keeps.
        max_random_area: f32 = "1",
        /// The least such share.
        min_random_area: f32 = "1",
        /// The longest side after scaling.
        max_img_size: f32 = "1e+10",
        /// The shortest side after scaling.
        min_img_size: f32 = "0",
        /// How far the factor of brightness may be from 1.
        brightness: f32 = "0",
        /// How far the factor of contrast may be from 1.
        contrast: f32 = "0",
        /// How far the factor of saturation may be from 1.
        saturation: f32 = "0",
        /// The standard deviation of noise along the principal components of colour.
        pca_noise: f32 = "0",
        /// How far the hue, from 0 to 180, may move.
        random_h: i32 = "0",
        /// How far the saturation, from 0 to 255, may move.
        random_s: i32 = "0",
        /// How far the lightness, from 0 to 255, may move.
        random_l: i32 = "0",
        /// Rotates by exactly so many degrees.
        rotate: i32 = "-1",
        /// The grey that fills what lies outside the image.
        fill_value: i32 = "255",
        /// The channels, height and width of an image in a batch.
        data_shape: Tuple,
        /// 0 is nearest, 1 bilinear, 2 bicubic, 3 area, 4 Lanczos, 9 by size and 10 at random.
        inter_method: i32 = "1",
        /// Adds a border of so many pixels before cropping.
        pad: i32 = "0",
    }
}

params! {
    pub struct Normalization {
        /// The seed of the shuffle and of the augmentation.
        seed: i32 = "0",
        /// Mirrors every image.
        mirror: bool = "0",
        /// Mirrors half of the images.
        rand_mirror: bool = "0",
        /// The file of an image to subtract. If it is missing, the mean of the data is saved there.
        mean_img: String = "",
        /// Subtracted from red.
        mean_r: f32 = "0",
        /// Subtracted from green.
        mean_g: f32 = "0",
        /// Subtracted from blue.
        mean_b: f32 = "0",
        /// Subtracted from alpha.
        mean_a: f32 = "0",
        /// Divides red.
        std_r: f32 = "1",
        /// Divides green.
        std_g: f32 = "1",
        /// Divides blue.
        std_b: f32 = "1",
        /// Divides alpha.
        std_a: f32 = "1",
        /// Multiplies the result.
        scale: f32 = "1",
        /// How far a random factor, applied after the mean, may be from 1.
        max_random_contrast: f32 = "0",
        /// How far a random term, added after that, may be from 0.
        max_random_illumination: f32 = "0",
        /// Accepted and ignored: nothing is logged.
        verbose: bool = "1",
    }
}

choices! {
    pub enum EmitMode { Center = "center", Overlap = "overlap" }
}

choices! {
    pub enum ResizeMode { Force = "force", Shrink = "shrink", Fit = "fit" }
}

params! {
    pub struct DetectionAugmentation {
        /// First resizes the shorter side to this.
        resize: i32 = "-1",
        /// The chance of a crop.
        rand_crop_prob: f32 = "0",
        /// For each sampler, the least side of a crop, as a share of the image.
        min_crop_scales: Vec<f32> = "[0]",
        /// The greatest.
        max_crop_scales: Vec<f32> = "[1]",
        /// For each sampler, the least aspect ratio of a crop.
        min_crop_aspect_ratios: Vec<f32> = "[1]",
        /// The greatest.
        max_crop_aspect_ratios: Vec<f32> = "[1]",
        /// For each sampler, the least intersection over union of the crop and some object.
        min_crop_overlaps: Vec<f32> = "[0]",
        /// The greatest.
        max_crop_overlaps: Vec<f32> = "[1]",
        /// For each sampler, the least share of the crop that this object covers.
        min_crop_sample_coverages: Vec<f32> = "[0]",
        /// The greatest.
        max_crop_sample_coverages: Vec<f32> = "[1]",
        /// For each sampler, the least share of this object that the crop covers.
        min_crop_object_coverages: Vec<f32> = "[0]",
        /// The greatest.
        max_crop_object_coverages: Vec<f32> = "[1]",
        /// The number of samplers, which are tried in a random order.
        num_crop_sampler: i32 = "1",
        /// Whether a crop keeps objects by their centres or by how much of them it covers.
        crop_emit_mode: EmitMode = "center",
        /// The share of an object that must be covered in the mode `overlap`.
        emit_overlap_thresh: f32 = "0.300000012",
        /// For each sampler, how many crops it tries.
        max_crop_trials: Tuple = "[25]",
        /// The chance of placing the image on a larger ground.
        rand_pad_prob: f32 = "0",
        /// The greatest side of that ground, as a multiple of the image's.
        max_pad_scale: f32 = "1",
        /// How far the hue, from 0 to 180, may move.
        max_random_hue: i32 = "0",
        /// The chance that it does.
        random_hue_prob: f32 = "0",
        /// How far the saturation, from 0 to 255, may move.
        max_random_saturation: i32 = "0",
        /// The chance that it does.
        random_saturation_prob: f32 = "0",
        /// How far the lightness, from 0 to 255, may move.
        max_random_illumination: i32 = "0",
        /// The chance that it does.
        random_illumination_prob: f32 = "0",
        /// How far a factor of all values may be from 1.
        max_random_contrast: f32 = "0",
        /// The chance that it is applied.
        random_contrast_prob: f32 = "0",
        /// The chance of mirroring.
        rand_mirror_prob: f32 = "0",
        /// The grey of the ground.
        fill_value: i32 = "127",
        /// 0 is nearest, 1 bilinear, 2 bicubic, 3 area, 4 Lanczos, 9 by size and 10 at random.
        inter_method: i32 = "1",
        /// The channels, height and width of an image in a batch.
        data_shape: Tuple,
        /// `force` stretches to `data_shape`, `fit` keeps the proportions, and `shrink` never enlarges.
        resize_mode: ResizeMode = "force",
    }
}

params! {
    pub struct DetectionNormalization {
        /// The seed of the shuffle and of the augmentation.
        seed: i32 = "0",
        /// The file of an image to subtract. If it is missing, the mean of the data is saved there.
        mean_img: String = "",
        /// Subtracted from red.
        mean_r: f32 = "0",
        /// Subtracted from green.
        mean_g: f32 = "0",
        /// Subtracted from blue.
        mean_b: f32 = "0",
        /// Subtracted from alpha.
        mean_a: f32 = "0",
        /// Divides red, if it is positive.
        std_r: f32 = "0",
        /// Divides green, if it is positive.
        std_g: f32 = "0",
        /// Divides blue, if it is positive.
        std_b: f32 = "0",
        /// Divides alpha, if it is positive.
        std_a: f32 = "0",
        /// Multiplies the result.
        scale: f32 = "1",
        /// Accepted and ignored: nothing is logged.
        verbose: bool = "1",
    }
}
