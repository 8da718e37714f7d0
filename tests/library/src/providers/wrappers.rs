//! `ucx`, with one of its tables replaced.

use std::cell::Cell;
use std::sync::LazyLock;

use charmeuse::provider::{
    Endpoint, Flags, Frame, Interface, Messages, OfferId, Opening, PeId, Provider, Providers,
    Result, Table, Transfers,
};
use charmeuse::{Buffer, SendBuffer};

/// Loses each PE's fifth message of over 5,000 bytes.
pub static LOSSY: Wrapper = Wrapper { name: "lossy", messages: Some(&Lossy), transfers: None };
/// Panics if a PE has more than 32 fetches in flight.
pub static WATCHFUL: Wrapper =
    Wrapper { name: "watchful", messages: None, transfers: Some(&Watchful) };

/// Changes nothing, and has the name of the provider that it wraps.
pub static NAMESAKE: Wrapper = Wrapper { name: "ucx", messages: None, transfers: None };

static MESSAGES: LazyLock<&dyn Messages> = LazyLock::new(of_ucx);
static TRANSFERS: LazyLock<&dyn Transfers> = LazyLock::new(of_ucx);

fn of_ucx<I: Interface + ?Sized>() -> &'static I {
    Providers::built_in().table("ucx", Flags::NONE).unwrap()
}

pub struct Wrapper {
    name: &'static str,
    messages: Option<&'static dyn Messages>,
    transfers: Option<&'static dyn Transfers>,
}

impl Provider for Wrapper {
    fn name(&self) -> &'static str {
        self.name
    }

    fn probe(&self) -> Result<String> {
        Providers::built_in().get("ucx")?.probe()
    }

    fn tables(&self) -> Vec<Table> {
        vec![
            Table::new(self.messages.unwrap_or(*MESSAGES), Flags::NONE),
            Table::new(self.transfers.unwrap_or(*TRANSFERS), Flags::NONE),
        ]
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        Providers::built_in().get("ucx")?.open(opening)
    }
}

thread_local! {
    static LONG_MESSAGES: Cell<usize> = const { Cell::new(0) };
    static IN_FLIGHT: Cell<usize> = const { Cell::new(0) };
}

struct Lossy;

impl Messages for Lossy {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        if head.len() + tail.len() > 5000 && LONG_MESSAGES.replace(LONG_MESSAGES.get() + 1) == 4 {
            return Ok(());
        }
        MESSAGES.send(at, to, head, tail)
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        MESSAGES.receive(at, frame)
    }
}

struct Watchful;

impl Transfers for Watchful {
    fn longest_inline(&self) -> usize {
        // So that the tests' payloads of middling length are offered.
        TRANSFERS.longest_inline().min(8 << 10)
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        TRANSFERS.offer(at, to, serial, source)
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        assert!(IN_FLIGHT.replace(IN_FLIGHT.get() + 1) < 32);
        TRANSFERS.fetch(at, offer, sink)
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        TRANSFERS.fetched(at).inspect(|_| IN_FLIGHT.set(IN_FLIGHT.get() - 1))
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        TRANSFERS.taken(at)
    }
}
