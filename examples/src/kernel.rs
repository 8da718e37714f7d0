//! One kernel source for CUDA and OpenCL, launched with Charmeuse's native handles.
//!
//! A kernel is `KERNEL void run(...)`, and `INDEX` is its thread's number. Each array comes as a
//! `GLOBAL` pointer and a `long`, the number of elements to skip. Then come the numbers, as `long`s.

#![allow(unsafe_code, reason = "a program launches its own kernels")]

use std::error::Error;

use charmeuse::device::{NativeMemory, NativeQueue, Queue};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Threads in a block or a work group.
#[cfg(any(feature = "cuda", feature = "opencl"))]
const GROUP: usize = 128;

/// A kernel that is built for one device. It stays loaded until the device is closed.
pub struct Kernel(Code);

enum Code {
    #[cfg(feature = "cuda")]
    Cuda(cudarc::driver::sys::CUfunction),
    #[cfg(feature = "opencl")]
    OpenCl(opencl3::kernel::Kernel),
    /// The host device runs the program's own loops.
    Absent,
}

impl Kernel {
    /// Builds `source` for the device of `queue`.
    #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(unused_variables))]
    pub fn build(queue: &Queue, source: &str) -> Result<Self> {
        Ok(Self(match queue.native() {
            #[cfg(feature = "cuda")]
            NativeQueue::Cuda { .. } => Code::Cuda(cuda::build(source)?),
            #[cfg(feature = "opencl")]
            NativeQueue::OpenCl { context, device, .. } => {
                Code::OpenCl(opencl::build(context, device, source)?)
            }
            NativeQueue::Host => Code::Absent,
            other => return Err(format!("there is no compiler for {other:?}").into()),
        }))
    }

    /// Queues at least `threads` threads, which is not 0.
    ///
    /// # Safety
    ///
    /// The arguments must be the kernel's. The arrays must be those of views that are alive and have
    /// this queue, and the kernel may touch nothing else, and write only through a `DeviceViewMut`.
    #[cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(unused_variables))]
    pub unsafe fn launch(
        &self,
        queue: &Queue,
        threads: usize,
        arrays: &[NativeMemory],
        numbers: &[usize],
    ) -> Result<()> {
        // Every argument is 64 bits.
        let handles = arrays.iter().flat_map(|array| match *array {
            NativeMemory::Cuda { address } => [address, 0],
            NativeMemory::OpenCl { buffer, offset } => {
                [buffer.expose_provenance() as u64, offset as u64]
            }
            _ => [0; 2],
        });
        let arguments = Vec::from_iter(handles.chain(numbers.iter().map(|&number| number as u64)));
        match (&self.0, queue.native()) {
            #[cfg(feature = "cuda")]
            // SAFETY: the caller's promise.
            (Code::Cuda(kernel), NativeQueue::Cuda { stream, .. }) => unsafe {
                cuda::launch(*kernel, stream, threads, arguments)
            },
            #[cfg(feature = "opencl")]
            // SAFETY: the caller's promise.
            (Code::OpenCl(kernel), NativeQueue::OpenCl { queue: native, .. }) => unsafe {
                let launched = opencl::launch(kernel, native, threads, &arguments)?;
                Ok(queue.track(launched.get())?)
            },
            _ => Err(format!("the kernel was not built for {}", queue.device()).into()),
        }
    }
}

#[cfg(feature = "cuda")]
mod cuda {
    use std::ffi::{CString, c_void};

    use cudarc::driver::result::{launch_kernel, module};
    use cudarc::driver::sys::CUfunction;
    use cudarc::nvrtc;

    use super::{GROUP, Result};

    const PRELUDE: &str = "#define KERNEL extern \"C\" __global__\n#define GLOBAL\n\
        #define INDEX (blockIdx.x * (long) blockDim.x + threadIdx.x)\n";

    /// The device's context must be current.
    pub fn build(source: &str) -> Result<CUfunction> {
        // SAFETY: a library of that name is NVIDIA's.
        if !unsafe { nvrtc::sys::is_culib_present() } {
            return Err("building a kernel needs libnvrtc, from NVIDIA's toolkit".into());
        }
        let exact = nvrtc::CompileOptions { fmad: Some(false), ..Default::default() };
        let ptx = nvrtc::compile_ptx_with_opts(PRELUDE.to_owned() + source, exact)?;
        let ptx = CString::new(ptx.to_src())?;
        // SAFETY: the text is PTX, and the module is never unloaded.
        Ok(unsafe { module::get_function(module::load_data(ptx.as_ptr().cast())?, c"run".into()) }?)
    }

    pub unsafe fn launch(
        kernel: CUfunction,
        stream: *mut c_void,
        threads: usize,
        mut arguments: Vec<u64>,
    ) -> Result<()> {
        let mut places =
            Vec::from_iter(arguments.iter_mut().map(|it| std::ptr::from_mut(it).cast()));
        let (grid, block) = ((threads.div_ceil(GROUP).try_into()?, 1, 1), (GROUP as u32, 1, 1));
        // SAFETY: the caller's promise.
        Ok(unsafe { launch_kernel(kernel, grid, block, 0, stream.cast(), &mut places) }?)
    }
}

#[cfg(feature = "opencl")]
mod opencl {
    use std::ffi::c_void;
    use std::ptr::{null, null_mut};

    use opencl3::command_queue::{enqueue_nd_range_kernel, flush};
    use opencl3::error_codes::ClError;
    use opencl3::event::Event;
    use opencl3::kernel::{Kernel, create_kernel};
    use opencl3::program::{build_program, create_program_with_source, release_program};

    use super::{GROUP, Result};

    const PRELUDE: &str = "#pragma OPENCL FP_CONTRACT OFF\n#define KERNEL __kernel\n\
        #define GLOBAL __global\n#define INDEX ((long) get_global_id(0))\n";

    pub fn build(context: *mut c_void, device: *mut c_void, source: &str) -> Result<Kernel> {
        // In one piece, since the crate passes a list of several wrongly.
        let source = PRELUDE.to_owned() + source;
        let program = create_program_with_source(context, &[&source]).map_err(ClError)?;
        let built = build_program(program, &[device], c"", None, null_mut());
        let kernel = built.and_then(|()| create_kernel(program, c"run"));
        // SAFETY: this is its last use here, and the kernel keeps it.
        unsafe { release_program(program) }.map_err(ClError)?;
        Ok(Kernel::new(kernel.map_err(ClError)?))
    }

    pub unsafe fn launch(
        kernel: &Kernel,
        queue: *mut c_void,
        threads: usize,
        arguments: &[u64],
    ) -> Result<Event> {
        let threads = threads.next_multiple_of(GROUP);
        // SAFETY: the caller's promise.
        let launched = unsafe {
            (0..).zip(arguments).try_for_each(|(place, it)| kernel.set_arg(place, it))?;
            let queued = enqueue_nd_range_kernel(
                queue,
                kernel.get(),
                1,
                null(),
                &threads,
                &GROUP,
                0,
                null(),
            );
            Event::new(queued.map_err(ClError)?)
        };
        flush(queue).map_err(ClError)?;
        Ok(launched)
    }
}
