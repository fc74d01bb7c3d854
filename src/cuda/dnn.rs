//! Convolutions on cuDNN, where it is installed.

use super::Device;
use super::blas::{self, Factors};
use super::library::{Library, Status, functions};
use super::precision::{is_deterministic, may_use_tensor_cores, rounds_float32};
use crate::base::{DType, Layout, Result, Shape, ensure, settings};
use cudarc::cudnn::sys::{
    cudnnConvolutionMode_t as Mode, cudnnDataType_t as Type, cudnnHandle_t as Handle,
    cudnnMathType_t as Math, cudnnTensorFormat_t as Format,
};
use cudarc::driver::sys::CUstream;
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;

type Descriptor = *mut c_void;
type Factor = *const c_void;

/// `cudnnConvolutionFwdAlgoPerf_t` and its two like, with numbers in the place of enums.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Advice {
    algorithm: i32,
    status: Status,
    time: f32,
    memory: usize,
    others: [i32; 5],
}

functions!(Api {
    cudnnCreate(*mut Handle);
    cudnnSetStream(Handle, CUstream);
    cudnnCreateTensorDescriptor(*mut Descriptor);
    cudnnCreateFilterDescriptor(*mut Descriptor);
    cudnnCreateConvolutionDescriptor(*mut Descriptor);
    cudnnSetTensorNdDescriptor(Descriptor, Type, i32, *const i32, *const i32);
    cudnnSetFilterNdDescriptor(Descriptor, Type, Format, i32, *const i32);
    cudnnSetConvolutionNdDescriptor(Descriptor, i32, *const i32, *const i32, *const i32, Mode, Type);
    cudnnSetConvolutionGroupCount(Descriptor, i32);
    cudnnSetConvolutionMathType(Descriptor, Math);
    cudnnGetConvolutionForwardAlgorithm_v7(Handle, Descriptor, Descriptor, Descriptor, Descriptor, i32, *mut i32, *mut Advice);
    cudnnGetConvolutionBackwardDataAlgorithm_v7(Handle, Descriptor, Descriptor, Descriptor, Descriptor, i32, *mut i32, *mut Advice);
    cudnnGetConvolutionBackwardFilterAlgorithm_v7(Handle, Descriptor, Descriptor, Descriptor, Descriptor, i32, *mut i32, *mut Advice);
    cudnnGetConvolutionForwardWorkspaceSize(Handle, Descriptor, Descriptor, Descriptor, Descriptor, i32, *mut usize);
    cudnnGetConvolutionBackwardDataWorkspaceSize(Handle, Descriptor, Descriptor, Descriptor, Descriptor, i32, *mut usize);
    cudnnGetConvolutionBackwardFilterWorkspaceSize(Handle, Descriptor, Descriptor, Descriptor, Descriptor, i32, *mut usize);
    cudnnConvolutionForward(Handle, Factor, Descriptor, u64, Descriptor, u64, Descriptor, i32, u64, usize, Factor, Descriptor, u64);
    cudnnConvolutionBackwardData(Handle, Factor, Descriptor, u64, Descriptor, u64, Descriptor, i32, u64, usize, Factor, Descriptor, u64);
    cudnnConvolutionBackwardFilter(Handle, Factor, Descriptor, u64, Descriptor, u64, Descriptor, i32, u64, usize, Factor, Descriptor, u64);
});

static API: Lazy<Result<Option<Api>>> = Lazy::new(|| {
    let find = || {
        // cuDNN opens a part of cuBLAS by name, and pip keeps that in another folder.
        blas::find_library();
        Library::find(&[9, 8].map(|major| format!("libcudnn.so.{major}")), &["libcudnn_graph"])
    };
    let is_wanted = settings::get::<u8>("REMX_CUDNN") != Some(0);
    is_wanted.then(find).flatten().as_ref().map(Api::of).transpose()
});

/// The default of MXNet's `workspace` parameter.
const MAX_WORKSPACE_BYTES: usize = 1 << 30;
const MAX_KNOWN_SHAPES: usize = 1 << 14;

/// Which array of a convolution is computed from the two others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Result,
    Image,
    Weights,
}

impl Direction {
    /// The positions of those two and then of this one, among the image, the weights and the result.
    pub fn roles(self) -> [usize; 3] {
        match self {
            Self::Result => [0, 1, 2],
            Self::Image => [1, 2, 0],
            Self::Weights => [0, 2, 1],
        }
    }

    /// cuDNN's numbers for its implicit products. One other algorithm copies every window, and
    /// Winograd's and Fourier's let one outlier spoil the outputs around it.
    fn algorithms(self, has_fixed_order: bool) -> &'static [i32] {
        match self {
            Self::Result => &[1, 0],
            _ if has_fixed_order => &[1],
            Self::Image => &[1, 0],
            Self::Weights => &[1, 0, 3],
        }
    }
}

/// Every number is below 2^31, and there are two or three spatial axes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub direction: Direction,
    pub dtype: DType,
    /// Of the image, the weights and the result, each with its channels as axis 1.
    pub shapes: [Shape; 3],
    /// In memory, for all three. Otherwise they are plain.
    pub channels_last: bool,
    pub padding: Shape,
    pub stride: Shape,
    pub dilation: Shape,
    pub groups: usize,
}

pub struct Dnn {
    api: &'static Api,
    handle: Handle,
    /// Of the image, the weights, the result and the window.
    descriptors: [Descriptor; 4],
    /// The algorithm and the bytes of its workspace, if any suits.
    choices: HashMap<Convolution, Option<(i32, usize)>>,
}

fn check(status: Status) -> Result<()> {
    ensure!(status == 0, "cuDNN failed with status {status}");
    Ok(())
}

impl Dnn {
    fn start(device: &Device, api: &'static Api) -> Result<Self> {
        let (mut handle, mut descriptors) = (null_mut(), [null_mut(); 4]);
        let [image, weights, result, window] = &mut descriptors;
        // SAFETY: the context is current, and cuDNN only writes the handles.
        unsafe {
            device.or_with_room(|| check((api.cudnnCreate)(&mut handle)))?;
            check((api.cudnnCreateTensorDescriptor)(image))?;
            check((api.cudnnCreateFilterDescriptor)(weights))?;
            check((api.cudnnCreateTensorDescriptor)(result))?;
            check((api.cudnnCreateConvolutionDescriptor)(window))?;
        }
        Ok(Self { api, handle, descriptors, choices: HashMap::new() })
    }

    /// Returns the descriptors of the two inputs and of the output.
    fn describe(&mut self, of: &Convolution) -> Result<[Descriptor; 3]> {
        let (api, [image, weights, result, window]) = (self.api, self.descriptors);
        let (kind, sums) = match of.dtype {
            DType::F64 => (Type::CUDNN_DATA_DOUBLE, Type::CUDNN_DATA_DOUBLE),
            DType::F32 => (Type::CUDNN_DATA_FLOAT, Type::CUDNN_DATA_FLOAT),
            DType::F16 => (Type::CUDNN_DATA_HALF, Type::CUDNN_DATA_FLOAT),
            _ => (Type::CUDNN_DATA_BFLOAT16, Type::CUDNN_DATA_FLOAT),
        };
        // cuDNN's default would round float32 to TF32.
        let math = match of.dtype.size() {
            2 if may_use_tensor_cores() => Math::CUDNN_TENSOR_OP_MATH,
            4 if rounds_float32() => Math::CUDNN_TENSOR_OP_MATH,
            8 => Math::CUDNN_DEFAULT_MATH,
            _ => Math::CUDNN_FMA_MATH,
        };
        let (format, layout_of): (_, fn(&[usize]) -> Layout) = match of.channels_last {
            true => (Format::CUDNN_TENSOR_NHWC, Layout::channels_last),
            false => (Format::CUDNN_TENSOR_NCHW, Layout::plain),
        };
        let narrow = |all: &Shape| -> [i32; 5] {
            std::array::from_fn(|axis| all.get(axis).map_or(0, |&number| number as i32))
        };
        let (rank, shapes) = (of.shapes[0].len() as i32, of.shapes.each_ref().map(narrow));
        let [padding, stride, dilation] = [&of.padding, &of.stride, &of.dilation].map(narrow);
        // SAFETY: each list has an entry for each axis, and cuDNN copies it.
        unsafe {
            for (descriptor, role) in [(image, 0), (result, 2)] {
                let strides = layout_of(&of.shapes[role]).strides;
                let strides = narrow(&strides.iter().map(|&stride| stride as usize).collect());
                let (shape, strides) = (shapes[role].as_ptr(), strides.as_ptr());
                check((api.cudnnSetTensorNdDescriptor)(descriptor, kind, rank, shape, strides))?;
            }
            check((api.cudnnSetFilterNdDescriptor)(
                weights,
                kind,
                format,
                rank,
                shapes[1].as_ptr(),
            ))?;
            let (set, mode) = (api.cudnnSetConvolutionNdDescriptor, Mode::CUDNN_CROSS_CORRELATION);
            check(set(
                window,
                rank - 2,
                padding.as_ptr(),
                stride.as_ptr(),
                dilation.as_ptr(),
                mode,
                sums,
            ))?;
            check((api.cudnnSetConvolutionGroupCount)(window, of.groups as i32))?;
            check((api.cudnnSetConvolutionMathType)(window, math))?;
        }
        Ok(of.direction.roles().map(|role| self.descriptors[role]))
    }

    /// The first algorithm that we allow, in the order that cuDNN advises. None is timed, so the
    /// choice is the same in every run.
    fn choose(&mut self, of: &Convolution) -> Option<(i32, usize)> {
        let (api, [a, b, out], window) = (self.api, self.describe(of).ok()?, self.descriptors[3]);
        let (advise, measure) = match of.direction {
            Direction::Result => (
                api.cudnnGetConvolutionForwardAlgorithm_v7,
                api.cudnnGetConvolutionForwardWorkspaceSize,
            ),
            Direction::Image => (
                api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
                api.cudnnGetConvolutionBackwardDataWorkspaceSize,
            ),
            Direction::Weights => (
                api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
            ),
        };
        let (mut advice, mut count) = ([Advice::default(); 16], 0);
        // SAFETY: the descriptors are set, and the list has room for that many.
        unsafe { advise(self.handle, a, b, window, out, 16, &mut count, advice.as_mut_ptr()) };
        let advised = advice.iter().take(count as usize).filter(|advice| advice.status == 0);
        // Those of no fixed order add into the output, which 16 bits are too few for.
        let allowed = of.direction.algorithms(is_deterministic() || of.dtype.size() == 2);
        let candidates = advised.map(|advice| &advice.algorithm).chain(allowed);
        candidates.filter(|algorithm| allowed.contains(algorithm)).find_map(|&algorithm| {
            let mut bytes = 0;
            // SAFETY: the descriptors are set, and cuDNN only writes the size.
            let status = unsafe { measure(self.handle, a, b, window, out, algorithm, &mut bytes) };
            (status == 0 && bytes <= MAX_WORKSPACE_BYTES).then_some((algorithm, bytes))
        })
    }

    fn choice(&mut self, of: &Convolution) -> Option<(i32, usize)> {
        if let Some(&known) = self.choices.get(of) {
            return known;
        }
        if self.choices.len() == MAX_KNOWN_SHAPES {
            self.choices.clear();
        }
        let choice = self.choose(of);
        self.choices.insert(of.clone(), choice);
        choice
    }
}

impl Device {
    fn dnn(&self) -> Result<Option<&Mutex<Dnn>>> {
        let _bound = self.bind()?;
        let start = || {
            let api = API.as_ref().map_err(Clone::clone)?.as_ref();
            api.map(|api| Dnn::start(self, api).map(Mutex::new)).transpose()
        };
        self.dnn.get_or_init(start).as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    /// False if it is not installed, and an error if it does not start.
    pub fn has_dnn(&self) -> Result<bool> {
        self.dnn().map(|dnn| dnn.is_some())
    }

    /// For a GPU that `has_dnn`. The addresses are those of the image, the weights and the result,
    /// each a multiple of 16. Returns false, and queues nothing, if cuDNN cannot do it.
    pub fn convolve_by_dnn(&'static self, of: &Convolution, addresses: [u64; 3]) -> Result<bool> {
        let _bound = self.bind()?;
        let mut dnn = self.dnn()?.expect("the GPU has cuDNN").lock();
        let Some((algorithm, bytes)) = dnn.choice(of) else { return Ok(false) };
        let workspace = (bytes > 0).then(|| self.allocate(bytes)).transpose()?;
        let room = workspace.as_ref().map_or(0, |workspace| workspace.address);
        let (api, [a, b, out], window) = (dnn.api, dnn.describe(of)?, dnn.descriptors[3]);
        let run = match of.direction {
            Direction::Result => api.cudnnConvolutionForward,
            Direction::Image => api.cudnnConvolutionBackwardData,
            Direction::Weights => api.cudnnConvolutionBackwardFilter,
        };
        let (handle, factors) = (dnn.handle, Factors::new(1.0));
        let ([one, zero], at) =
            (factors.for_dtype(of.dtype), of.direction.roles().map(|role| addresses[role]));
        // SAFETY: the arrays lie inside their buffers, on the GPU of the handle.
        let call = || unsafe {
            check((api.cudnnSetStream)(handle, self.stream()))?;
            check(run(
                handle, one, a, at[0], b, at[1], window, algorithm, room, bytes, zero, out, at[2],
            ))
        };
        if self.through_library(|| self.or_with_room(call)).is_ok() {
            return Ok(true);
        }
        // It accepts some shapes, and then has no kernel for them. A fault shows in the wait.
        self.synchronize()?;
        dnn.choices.insert(of.clone(), None);
        Ok(false)
    }
}
