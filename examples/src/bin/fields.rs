//! Times a field's accesses, and its copies beside the driver's own: `fields [BACKEND [MIB]]`. It prints
//! `case,nanoseconds` rows.

use std::error::Error;
use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use charmeuse::device::{Backend, Device, DeviceViewMut, NativeMemory, NativeQueue};
use charmeuse::field::ndarray::Ix1;
use charmeuse::field::{Field, FieldOptions, ReadOnly, ReadWrite, WriteOnly};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: fields [cuda|opencl|host [MIB]]";
const COPIES: usize = 11;

#[derive(Clone, Copy, PartialEq)]
enum Towards {
    Device,
    Host,
}

fn nanoseconds(rounds: usize, mut work: impl FnMut() -> Result) -> Result<f64> {
    let began = Instant::now();
    (0..rounds).try_for_each(|_| work())?;
    Ok(began.elapsed().as_nanos() as f64 / rounds as f64)
}

/// The back end's blocking copy.
#[allow(unsafe_code, reason = "it calls the driver")]
fn copy(to: Towards, host: &mut [u8], mut device: DeviceViewMut<'_, u8>) -> Result {
    assert_eq!(host.len(), device.len());
    match (device.queue().native(), device.native(), device.as_mut_slice()) {
        #[cfg(feature = "cuda")]
        // SAFETY: both are that long, and borrowed until the copy is done.
        (NativeQueue::Cuda { .. }, NativeMemory::Cuda { address }, _) => unsafe {
            use cudarc::driver::result::{ctx, memcpy_dtoh_sync, memcpy_htod_sync};
            match to {
                Towards::Device => {
                    memcpy_htod_sync(address, host).and_then(|()| ctx::synchronize())
                }
                Towards::Host => memcpy_dtoh_sync(host, address),
            }?;
        },
        #[cfg(feature = "opencl")]
        // SAFETY: as above.
        (NativeQueue::OpenCl { queue, .. }, NativeMemory::OpenCl { buffer, offset }, _) => unsafe {
            use opencl3::command_queue::{enqueue_read_buffer, enqueue_write_buffer};
            let (start, len, none) = (host.as_mut_ptr().cast(), host.len(), std::ptr::null());
            let done = match to {
                Towards::Device => {
                    enqueue_write_buffer(queue, buffer, 1, offset, len, start, 0, none)
                }
                Towards::Host => enqueue_read_buffer(queue, buffer, 1, offset, len, start, 0, none),
            };
            drop(opencl3::event::Event::new(done.map_err(opencl3::error_codes::ClError)?));
        },
        (NativeQueue::Host, NativeMemory::Host, Some(device)) => match to {
            Towards::Device => device.copy_from_slice(host),
            Towards::Host => host.copy_from_slice(device),
        },
        _ => return Err("this back end has no copy here".into()),
    }
    Ok(())
}

/// The medians of a field's own copy and of the driver's, which take turns on like memory.
fn compare(to: Towards, [own, host, device]: &mut [Field<u8, Ix1>; 3]) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..COPIES {
        if to == Towards::Device { own.sync_host(WriteOnly) } else { own.sync_device(WriteOnly) }?;
        times[0].push(nanoseconds(1, || match to {
            Towards::Device => Ok(own.sync_device(ReadOnly)?),
            Towards::Host => Ok(own.sync_host(ReadOnly)?),
        })?);
        times[1].push(nanoseconds(1, || {
            let host = host.get_host_data(ReadWrite)?.into_slice().expect("an owner is contiguous");
            copy(to, host, device.get_device_data(ReadWrite)?)
        })?);
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(COPIES / 2, f64::total_cmp).1))
}

fn run(args: &[String]) -> Result {
    let backend =
        args.first().map_or_else(|| Ok(Backend::best()), |name| name.parse().map_err(|_| USAGE))?;
    let Some([mib @ 1..=1_000_000]) = charmeuse_examples::numbers(&args[args.len().min(1)..], [64])
    else {
        return Err(USAGE.into());
    };
    let queue = Device::open(backend, 0)?.new_queue()?;
    let (mut small, rounds) = (Field::<f64, _>::new(&queue, (4, 8, 16))?, mib << 16);
    small.sync_host(ReadOnly).and_then(|()| small.sync_device(ReadOnly))?;
    let host =
        nanoseconds(rounds, || Ok(_ = black_box(black_box(&mut small).get_host_data(ReadOnly)?)))?;
    let device =
        nanoseconds(
            rounds,
            || Ok(_ = black_box(black_box(&mut small).get_device_data(ReadOnly)?)),
        )?;
    println!("get-host,{host:.1}\nget-device,{device:.1}");

    for (memory, options) in
        [("ordinary", FieldOptions::new()), ("pinned", FieldOptions::new().pinned())]
    {
        let make = |value| Field::with_options(&queue, mib << 20, options.initial(value));
        let mut fields = [make(1)?, make(1)?, make(2)?];
        for (name, to) in [("to-device", Towards::Device), ("to-host", Towards::Host)] {
            let [own, drivers] = compare(to, &mut fields)?;
            println!("{name}-{memory},{own:.0}\n{name}-{memory}-driver,{drivers:.0}");
        }
        for field in &mut fields {
            if field.get_host_data(ReadOnly)?.iter().step_by(4093).any(|&byte| byte != 1) {
                return Err("a copy went wrong".into());
            }
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    match run(&Vec::from_iter(std::env::args().skip(1))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fields: {error}");
            ExitCode::FAILURE
        }
    }
}
