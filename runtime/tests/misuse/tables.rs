//! The tables of `ucx`, called against their rules.

use std::io::{Read, Seek, Write};
use std::sync::atomic::Ordering::Relaxed;

use charmeuse::provider::{
    Activity, Endpoint, Flags, Interface, Messages, OfferId, OperationId, PeId, Providers, Result,
    SegmentId, Segments, Tagged, Transfers, close_here, open_here,
};
use charmeuse::{Buffer, Region, SendBuffer};

type Endpoints = Vec<Box<dyn Endpoint>>;

const FIRST_OFFER: OfferId = OfferId { from: PeId(0), serial: 0 };
/// It goes by rendezvous.
const LONG: usize = 200_000;

fn open() -> Endpoints {
    open_here(Providers::built_in().get("ucx").unwrap(), 2).unwrap()
}

fn table<I: Interface + ?Sized>() -> &'static I {
    Providers::built_in().table("ucx", Flags::NONE).unwrap()
}

/// Polls all until `look` finds something at the last, or a poll fails.
fn until<T>(all: &mut Endpoints, look: impl Fn(&mut dyn Endpoint) -> Option<T>) -> Result<T> {
    loop {
        all.iter_mut().try_for_each(|it| it.poll(Activity::Busy).map(drop))?;
        if let Some(found) = look(&mut **all.last_mut().unwrap()) {
            return Ok(found);
        }
    }
}

/// The files take the numbers of any descriptors that the endpoint has closed.
#[test]
fn a_send_to_an_endpoint_that_closed_alone_writes_to_no_file() {
    // UCX looks in a peer's queue for the number of a live process.
    let (mut endpoints, contents) = (open(), std::process::id().to_ne_bytes().repeat(1 << 18));
    let memory = rustix::fs::memfd_create("bystander", rustix::fs::MemfdFlags::CLOEXEC);
    let mut file = std::fs::File::from(memory.unwrap());
    file.write_all(&contents).unwrap();
    close_here(endpoints.split_off(1)).unwrap();
    let _files = [(); 40].map(|()| file.try_clone().unwrap());
    _ = table::<dyn Messages>().send(&mut *endpoints[0], PeId(1), &mut b"hello".to_vec(), &[]);
    let mut after = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut after)).unwrap();
    assert!(after == contents);
}

#[test]
fn a_fetch_into_a_short_sink_writes_nothing_beyond_it() {
    let (transfers, mut endpoints) = (table::<dyn Transfers>(), open());
    let mut region = Region::<u8>::zeroed([LONG]);
    transfers.offer(&mut *endpoints[0], PeId(1), 0, vec![7; LONG].into()).unwrap();
    transfers.fetch(&mut *endpoints[1], FIRST_OFFER, region.lend(..8).unwrap()).unwrap();
    let error = until(&mut endpoints, |at| transfers.fetched(at)).unwrap_err();
    assert_eq!(error.to_string(), "200000 bytes came where 8 were announced");
    assert!(region.get(8..).unwrap().iter().all(|&byte| byte == 0));
}

#[test]
fn a_long_message_writes_nothing_beyond_a_short_post() {
    for len in [100, LONG] {
        let (tagged, mut endpoints) = (table::<dyn Tagged>(), open());
        let mut region = Region::<u8>::zeroed([LONG]);
        tagged.post(&mut *endpoints[1], 1, region.lend(..8).unwrap(), OperationId(0)).unwrap();
        tagged.send(&mut *endpoints[0], PeId(1), 1, vec![7; len].into()).unwrap();
        assert_eq!(until(&mut endpoints, |at| tagged.received(at)).unwrap().sent, Some(len));
        assert!(region.get(8..).unwrap().iter().all(|&byte| byte == 0));
        close_here(endpoints).unwrap();
    }
}

#[test]
fn an_offer_is_fetched_only_once() {
    let (transfers, mut endpoints) = (table::<dyn Transfers>(), open());
    transfers.offer(&mut *endpoints[0], PeId(1), 0, vec![7; LONG].into()).unwrap();
    transfers.fetch(&mut *endpoints[1], FIRST_OFFER, Buffer::zeroed(LONG)).unwrap();
    until(&mut endpoints, |at| transfers.fetched(at)).unwrap();
    let mut region = Region::<u8>::zeroed([LONG]);
    transfers.fetch(&mut *endpoints[1], FIRST_OFFER, region.lend(..).unwrap()).unwrap();
    close_here(endpoints).unwrap();
    assert!(region.as_slice().unwrap().iter().all(|&byte| byte == 0));
}

#[test]
fn an_empty_offer_is_an_error_or_arrives_empty() {
    let (transfers, mut endpoints) = (table::<dyn Transfers>(), open());
    transfers.offer(&mut *endpoints[0], PeId(1), 0, SendBuffer::default()).unwrap();
    transfers.fetch(&mut *endpoints[1], FIRST_OFFER, Buffer::default()).unwrap();
    let fetched = until(&mut endpoints, |at| transfers.fetched(at));
    assert!(fetched.ok().is_none_or(|(offer, sink)| offer == FIRST_OFFER && sink.is_empty()));
}

#[test]
fn a_dropped_endpoint_never_gives_up_what_a_peer_can_reach() {
    let (mut endpoints, mut region) = (open(), Region::<u8>::zeroed([2, LONG]));
    let (at, source, sink) = (&mut *endpoints[0], region.share((0, ..)), region.lend((1, ..)));
    table::<dyn Transfers>().offer(at, PeId(1), 0, source.unwrap()).unwrap();
    table::<dyn Tagged>().post(at, 1, sink.unwrap(), OperationId(0)).unwrap();
    drop(endpoints);
    assert!(region.get_mut((0, ..)).is_err() && region.get((1, ..)).is_err());
}

#[test]
fn posts_of_one_name_and_stale_cancels_return_each_buffer_once() {
    let (tagged, mut endpoints, id) = (table::<dyn Tagged>(), open(), OperationId(0));
    for tag in [1, 2] {
        tagged.post(&mut *endpoints[1], tag, Buffer::zeroed(1), id).unwrap();
    }
    for tag in [1, 2] {
        tagged.send_copy(&mut *endpoints[0], PeId(1), tag, &[tag as u8]).unwrap();
        assert_eq!(*until(&mut endpoints, |at| tagged.received(at)).unwrap().sink, [tag as u8]);
    }
    tagged.post(&mut *endpoints[1], 3, Buffer::zeroed(1), OperationId(1)).unwrap();
    tagged.cancel(&mut *endpoints[1], id).unwrap();
    tagged.send_copy(&mut *endpoints[0], PeId(1), 3, &[3]).unwrap();
    assert_eq!(until(&mut endpoints, |at| tagged.received(at)).unwrap().sent, Some(1));
    close_here(endpoints).unwrap();
}

#[test]
fn a_closed_endpoint_starts_nothing() {
    let (messages, mut endpoints) = (table::<dyn Messages>(), open());
    messages.send(&mut *endpoints[0], PeId(1), &mut vec![1], &[]).unwrap();
    // With no draining first.
    while endpoints.iter_mut().map(|it| it.disconnect().unwrap()).filter(|done| !done).count() > 0 {
    }
    let at = &mut *endpoints[0];
    assert!(messages.send(at, PeId(1), &mut vec![1], &[]).is_err() && at.route(PeId(1)).is_err());
    assert!(table::<dyn Transfers>().offer(at, PeId(1), 0, vec![1].into()).is_err());
    assert!(table::<dyn Tagged>().post(at, 1, Buffer::zeroed(1), OperationId(0)).is_err());
    assert!(at.poll(Activity::Busy).is_ok() && at.drain().is_ok());
}

#[test]
fn a_segment_is_not_reached_without_attaching() {
    let (segments, mut endpoints, id) = (table::<dyn Segments>(), open(), OperationId(0));
    segments.allocate(&mut *endpoints[1], 0, 1).unwrap();
    let (at, segment) = (&mut *endpoints[0], SegmentId { owner: PeId(1), serial: 0 });
    assert!(segments.put(at, segment, 0, vec![1].into(), id).is_err());
    assert!(segments.get(at, segment, 0, Buffer::zeroed(1), id).is_err());
    close_here(endpoints).unwrap();
}

#[test]
fn a_segments_memory_outlives_its_release_and_its_endpoint() {
    let (segments, mut endpoints) = (table::<dyn Segments>(), open());
    let at = &mut *endpoints[0];
    let (memory, _) = segments.allocate(at, 0, 1000).unwrap();
    assert!(
        segments.allocate(at, 0, 1).is_none() && segments.allocate(at, 1, usize::MAX).is_none()
    );
    segments.release(at, 0);
    close_here(endpoints).unwrap();
    assert_eq!(memory.words().iter().map(|word| word.fetch_add(1, Relaxed)).max(), Some(0));
}
