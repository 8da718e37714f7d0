//! Every operation from every status.

use charmeuse::device::Queue;
use charmeuse::field::Status::{self, *};
use charmeuse::field::{FieldError, ReadOnly, ReadWrite, WriteOnly};

use crate::{Grid, all, another, grid, on_host, queues, transfers, write_on_device};

const INITIAL: u32 = 1;
const HOST: u32 = 2;
const DEVICE: u32 = 3;

/// The columns. Apart from the first, both sides have memory, and differ unless both are fresh.
#[derive(Clone, Copy, Debug)]
enum Start {
    Is(Status),
    /// `Undefined`, with a copy of no blocks on a queue.
    Pending,
}

const STARTS: [Start; 6] = [
    Start::Is(Blank),
    Start::Is(HostFresh),
    Start::Is(DeviceFresh),
    Start::Is(BothFresh),
    Start::Is(Undefined),
    Start::Pending,
];

fn prepare(queue: &Queue, start: Start) -> Grid {
    let mut field = grid(queue, INITIAL);
    if let Start::Is(Blank) = start {
        return field;
    }
    write_on_device(&mut field, DEVICE);
    field.get_host_data(WriteOnly).unwrap().fill(HOST);
    match start {
        Start::Is(DeviceFresh) => field.sync_device(WriteOnly),
        Start::Is(BothFresh) => field.sync_device(ReadOnly),
        Start::Is(Undefined) => field.sync_host_force(all().blocks(0..0)),
        Start::Pending => field.sync_host_force(all().blocks(0..0).queue(&another(queue))),
        Start::Is(_) => Ok(()),
    }
    .unwrap();
    field
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Copied {
    No,
    Up,
    Down,
}
use Copied::*;

/// The new status, the copy made, and what the field then holds; `None` where that is not promised.
type Cell = Result<(Status, Copied, Option<u32>), FieldError>;

const fn ok(status: Status, copied: Copied, value: u32) -> Cell {
    Ok((status, copied, Some(value)))
}

const fn any(status: Status) -> Cell {
    Ok((status, No, None))
}

const UNDEFINED: Cell = Err(FieldError::Undefined);
const PENDING: Cell = Err(FieldError::CopyPending);

type Operation = fn(&mut Grid) -> Result<(), FieldError>;

#[rustfmt::skip]
const TABLE: &[(&str, &[Operation], [Cell; 6])] = &[
    ("host, read-only",
     &[|it| it.sync_host(ReadOnly), |it| it.get_host_data(ReadOnly).map(drop), |it| it.blocks().map(drop),
       |it| it.clone_on_host().map(drop)],
     [ok(HostFresh, No, INITIAL), ok(HostFresh, No, HOST), ok(BothFresh, Down, DEVICE), ok(BothFresh, No, HOST), UNDEFINED, UNDEFINED]),
    ("host, read-write",
     &[|it| it.sync_host(ReadWrite), |it| it.get_host_data(ReadWrite).map(drop), |it| it.blocks_mut().map(drop)],
     [ok(HostFresh, No, INITIAL), ok(HostFresh, No, HOST), ok(HostFresh, Down, DEVICE), ok(HostFresh, No, HOST), UNDEFINED, UNDEFINED]),
    ("host, write-only",
     &[|it| it.sync_host(WriteOnly), |it| it.get_host_data(WriteOnly).map(drop)],
     [any(HostFresh), any(HostFresh), any(HostFresh), any(HostFresh), UNDEFINED, UNDEFINED]),
    ("device, read-only",
     &[|it| it.sync_device(ReadOnly), |it| it.get_device_data(ReadOnly).map(drop), |it| it.clone_on_device().map(drop)],
     [ok(DeviceFresh, No, INITIAL), ok(BothFresh, Up, HOST), ok(DeviceFresh, No, DEVICE), ok(BothFresh, No, HOST), UNDEFINED, UNDEFINED]),
    ("device, read-write",
     &[|it| it.sync_device(ReadWrite), |it| it.get_device_data(ReadWrite).map(drop)],
     [ok(DeviceFresh, No, INITIAL), ok(DeviceFresh, Up, HOST), ok(DeviceFresh, No, DEVICE), ok(DeviceFresh, No, HOST), UNDEFINED, UNDEFINED]),
    ("device, write-only",
     &[|it| it.sync_device(WriteOnly), |it| it.get_device_data(WriteOnly).map(drop)],
     [any(DeviceFresh), any(DeviceFresh), any(DeviceFresh), any(DeviceFresh), UNDEFINED, UNDEFINED]),
    ("forced to the host",
     &[|it| it.sync_host_force(all()), |it| it.get_host_data_force(all()).map(drop),
       |it| it.sync_host_force(all().queue(&another(it.queue()))),
       |it| it.get_host_data_force(all().queue(&another(it.queue()))).map(drop)],
     [ok(Undefined, No, INITIAL), ok(Undefined, Down, DEVICE), ok(Undefined, Down, DEVICE), ok(Undefined, Down, HOST), ok(Undefined, Down, DEVICE), ok(Undefined, Down, DEVICE)]),
    ("forced to the device",
     &[|it| it.sync_device_force(all()), |it| it.get_device_data_force(all()).map(drop),
       |it| it.sync_device_force(all().queue(&another(it.queue()))),
       |it| it.get_device_data_force(all().queue(&another(it.queue()))).map(drop)],
     [ok(Undefined, Up, INITIAL), ok(Undefined, Up, HOST), ok(Undefined, Up, HOST), ok(Undefined, Up, HOST), ok(Undefined, Up, HOST), ok(Undefined, Up, HOST)]),
    ("set_host_fresh", &[Grid::set_host_fresh],
     [ok(HostFresh, No, INITIAL), ok(HostFresh, No, HOST), ok(HostFresh, No, HOST), ok(HostFresh, No, HOST), ok(HostFresh, No, HOST), PENDING]),
    ("set_device_fresh", &[Grid::set_device_fresh],
     [ok(DeviceFresh, No, INITIAL), ok(DeviceFresh, No, DEVICE), ok(DeviceFresh, No, DEVICE), ok(DeviceFresh, No, HOST), ok(DeviceFresh, No, DEVICE), PENDING]),
    ("wait", &[Grid::wait],
     [ok(Blank, No, INITIAL), ok(HostFresh, No, HOST), ok(DeviceFresh, No, DEVICE), ok(BothFresh, No, HOST), any(Undefined), any(Undefined)]),
    ("freeing the device", &[Grid::free_device, |it| it.allocate_device(2)],
     [ok(Blank, No, INITIAL), ok(HostFresh, No, HOST), ok(HostFresh, Down, DEVICE), ok(HostFresh, No, HOST), UNDEFINED, PENDING]),
    ("resize", &[|it| it.resize((4, 6))],
     [ok(Blank, No, INITIAL), ok(Blank, No, INITIAL), ok(Blank, No, INITIAL), ok(Blank, No, INITIAL), ok(Blank, No, INITIAL), PENDING]),
    ("share", &[|it| it.share(1..3).map(drop)],
     [ok(HostFresh, No, INITIAL), ok(HostFresh, No, HOST), ok(DeviceFresh, No, DEVICE), ok(BothFresh, No, HOST), UNDEFINED, UNDEFINED]),
    ("lend", &[|it| it.lend(1..3).map(drop)],
     [ok(HostFresh, No, INITIAL), ok(HostFresh, No, HOST), ok(DeviceFresh, No, DEVICE), ok(DeviceFresh, No, HOST), UNDEFINED, UNDEFINED]),
];

#[test]
fn every_operation_from_every_status() {
    for queue in queues() {
        for (name, operations, cells) in TABLE {
            for (number, operation) in operations.iter().enumerate() {
                for (start, expected) in STARTS.into_iter().zip(cells) {
                    let found = outcome(prepare(&queue, start), *operation, expected);
                    assert_eq!(found, *expected, "{name} {number} from {start:?} on {queue:?}");
                }
            }
        }
    }
}

fn outcome(mut field: Grid, operation: Operation, expected: &Cell) -> Cell {
    let (before, [up, down]) = (field.status(), transfers(&field));
    operation(&mut field).inspect_err(|_| {
        assert_eq!((field.status(), transfers(&field)), (before, [up, down]));
    })?;
    let copied = match transfers(&field) {
        now if now == [up, down] => No,
        now if now == [up + 1, down] => Up,
        now if now == [up, down + 1] => Down,
        now => panic!("{now:?} copies after {up} and {down}"),
    };
    let status = field.status();
    if status == Undefined {
        // The side that was copied to.
        field.wait().unwrap();
        if copied == Up { field.set_device_fresh() } else { field.set_host_fresh() }.unwrap();
    }
    let values = on_host(&mut field);
    let is_promised = matches!(expected, Ok((.., Some(_))));
    assert!(!is_promised || values == [values[0]; 24], "{values:?}");
    Ok((status, copied, is_promised.then_some(values[0])))
}
