//! Tests of the pool's reuse of blocks, and of when it registers them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::*;
use crate::buffer::Buffer;
use crate::chunks::SinkChunks;
use crate::handles::Source;
use crate::region::Region;

/// A registrar that records the address and the size of what it registers. Clones share the record.
#[derive(Clone, Default)]
struct Recorder {
    /// One clone per live registration, and one per clone of the recorder.
    live: Arc<()>,
    made: Arc<Mutex<Vec<(usize, usize)>>>,
}

impl Registrar for Recorder {
    unsafe fn register(&self, start: NonNull<u8>, bytes: usize) -> Option<Box<dyn Send + Sync>> {
        self.made.lock().push((start.addr().get(), bytes));
        Some(Box::new(self.live.clone()))
    }
}

impl Recorder {
    fn made(&self) -> Vec<(usize, usize)> {
        self.made.lock().clone()
    }

    fn live(&self) -> usize {
        Arc::strong_count(&self.live) - Arc::strong_count(&self.made)
    }
}

fn pool_of(registrar: impl Registrar + 'static, budget: &Arc<Budget>) -> Arc<BufferPool> {
    BufferPool::with_budget(Some(Box::new(registrar)), budget.clone(), None)
}

/// A pool with an ample budget of its own, and the record of its registrations.
fn recorded() -> (Arc<BufferPool>, Recorder) {
    let recorder = Recorder::default();
    (pool_of(recorder.clone(), &Budget::of(10_000, 1 << 30)), recorder)
}

/// A buffer from `pool` that a network has used.
fn used(pool: &BufferPool, bytes: usize) -> Buffer<u8> {
    let buffer = pool.scope(|| Buffer::zeroed(bytes));
    buffer.sink.register();
    buffer
}

#[test]
fn a_block_is_registered_on_its_first_use_and_only_then() {
    let (pool, recorder) = recorded();
    let sink = pool.scope(|| Buffer::<u8>::zeroed(5000)).sink;
    assert_eq!(recorder.made(), []);
    sink.register();
    let whole = [(sink.address(), 8192)];
    assert_eq!(recorder.made(), whole);
    Source::from(sink).register();
    assert_eq!(recorder.made(), whole);
}

#[test]
fn memory_from_outside_a_pool_is_not_registered() {
    let (pool, recorder) = recorded();
    let outside = Buffer::<u8>::zeroed(SMALLEST_POOLED);
    pool.scope(|| {
        outside.sink.register();
        Buffer::from(vec![0_u8; SMALLEST_POOLED]).sink.register();
        Buffer::<u8>::zeroed(SMALLEST_POOLED - 1).sink.register();
    });
    assert_eq!(recorder.made(), []);
}

#[test]
fn the_use_of_a_part_registers_the_whole_block() {
    let uses: [fn(Buffer<u8>); 3] = [
        |it| Source::from(it.sink).part(10..20).unwrap().register(),
        |it| Source::from(it.sink).with_release_hook(drop).part(10..20).unwrap().register(),
        |it| SinkChunks::new(it.sink).take(10).unwrap().1.register(),
    ];
    for use_part in uses {
        let (pool, recorder) = recorded();
        let buffer = pool.scope(|| Buffer::zeroed(8192));
        let whole = [(buffer.sink.address(), 8192)];
        use_part(buffer);
        assert_eq!(recorder.made(), whole);
    }
}

#[test]
fn a_strided_loan_registers_the_packed_copy_that_the_network_moves() {
    let (pool, recorder) = recorded();
    pool.scope(|| {
        let mut region = Region::<u64>::zeroed([1024, 2]);
        let mut column = region.lend((.., 1)).unwrap().sink;
        column.register();
        assert_eq!(recorder.made(), [(column.raw().addr(), 8192)]);
    });
}

#[test]
fn threads_that_share_a_block_register_it_once() {
    let (budget, recorder) = (Budget::of(10, 1 << 20), Recorder::default());
    let pool = pool_of(recorder.clone(), &budget);
    let source = Source::from(pool.scope(|| Buffer::<u8>::zeroed(SMALLEST_POOLED)).sink);
    let start = Barrier::new(4);
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                start.wait();
                source.register();
                assert_eq!(recorder.made().len(), 1);
            });
        }
    });
    assert_eq!(budget.blocks_left(), 9);
}

#[test]
fn fresh_buffers_reuse_one_registration_and_are_zeroed() {
    let (pool, recorder) = recorded();
    for _ in 0..if cfg!(miri) { 100 } else { 100_000 } {
        let mut buffer = used(&pool, SMALLEST_POOLED);
        assert_eq!((buffer[0], buffer[SMALLEST_POOLED - 1]), (0, 0));
        (buffer[0], buffer[SMALLEST_POOLED - 1]) = (1, 1);
    }
    assert_eq!((recorder.made().len(), recorder.live()), (1, 1));
}

#[test]
fn idle_blocks_are_bounded_in_count_and_bytes() {
    let burst = |count, bytes| {
        let (pool, recorder) = recorded();
        drop(Vec::from_iter((0..count).map(|_| used(&pool, bytes))));
        recorder.live()
    };
    assert_eq!(burst(1000, SMALLEST_POOLED), IDLE_BLOCKS);
    assert_eq!(burst(3, IDLE_BYTES / 2), 2);
    assert_eq!(burst(1, IDLE_BYTES + 1), 0);
}

#[test]
fn pools_share_one_budget_and_a_block_that_found_no_room_tries_again() {
    // The first budget runs out of blocks, and the second of bytes.
    for budget in [Budget::of(3, 1 << 20), Budget::of(100, 3 * SMALLEST_POOLED)] {
        let recorder = Recorder::default();
        let [first, second] = [(); 2].map(|()| pool_of(recorder.clone(), &budget));
        let early = [(); 2].map(|()| used(&first, SMALLEST_POOLED));
        let late = [(); 2].map(|()| used(&second, SMALLEST_POOLED));
        assert_eq!(recorder.live(), 3);
        drop((early, first));
        assert_eq!(recorder.live(), 1);
        late.iter().for_each(|buffer| buffer.sink.register());
        assert_eq!(recorder.live(), 2);
    }
}

#[test]
fn every_pool_of_a_process_has_the_same_budget() {
    let budget = || {
        let pool = BufferPool::new(Some(Box::new(Recorder::default())), None);
        pool.registrar.as_ref().unwrap().budget.clone()
    };
    assert!(Arc::ptr_eq(&budget(), &budget()));
}

#[test]
fn a_registrar_that_refuses_is_not_asked_again() {
    struct Refusing(Arc<AtomicUsize>);
    impl Registrar for Refusing {
        unsafe fn register(&self, _: NonNull<u8>, _: usize) -> Option<Box<dyn Send + Sync>> {
            self.0.fetch_add(1, Relaxed);
            None
        }
    }
    let (asked, budget) = (Arc::<AtomicUsize>::default(), Budget::of(1, 1 << 20));
    let pool = pool_of(Refusing(asked.clone()), &budget);
    let buffer = used(&pool, SMALLEST_POOLED);
    buffer.sink.register();
    assert_eq!((asked.load(Relaxed), budget.blocks_left()), (1, 1));
}

#[test]
fn a_registrar_that_panics_leaves_the_pool_usable() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in unregistering");
        }
    }
    struct Failing(AtomicUsize);
    impl Registrar for Failing {
        unsafe fn register(&self, _: NonNull<u8>, _: usize) -> Option<Box<dyn Send + Sync>> {
            assert!(self.0.fetch_add(1, Relaxed) > 0, "in registering");
            Some(Box::new(Bomb))
        }
    }
    let budget = Budget::of(1, 1 << 20);
    let pool = pool_of(Failing(0.into()), &budget);
    assert!(catch_unwind(AssertUnwindSafe(|| used(&pool, SMALLEST_POOLED))).is_err());
    let buffer = used(&pool, SMALLEST_POOLED);
    assert_eq!(budget.blocks_left(), 0);
    drop(pool);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(buffer))).is_err());
    assert_eq!(budget.blocks_left(), 1);
}

#[test]
fn a_registrar_may_use_the_pool() {
    /// Takes a small buffer for each large one, and returns it with that.
    struct Keeper;
    impl Registrar for Keeper {
        unsafe fn register(&self, _: NonNull<u8>, len: usize) -> Option<Box<dyn Send + Sync>> {
            (len > SMALLEST_POOLED).then(|| {
                let small = Buffer::<u8>::zeroed(SMALLEST_POOLED);
                small.sink.register();
                Box::new(small) as _
            })
        }
    }
    let pool = pool_of(Keeper, &Budget::of(10_000, 1 << 30));
    let large = |_| used(&pool, 2 * SMALLEST_POOLED);
    drop(pool.scope(|| Vec::from_iter((0..IDLE_BLOCKS + 1).map(large))));
    assert_eq!(pool.idle.sizes().len(), IDLE_BLOCKS);
    assert!(pool.idle.sizes().contains(&SMALLEST_POOLED));
}

#[test]
fn a_buffer_outlives_its_pool_and_does_not_keep_the_registrar() {
    let (pool, recorder) = recorded();
    let (registered, mut unused) = (used(&pool, 5000), pool.scope(|| Buffer::<u64>::zeroed(5000)));
    drop(pool);
    assert_eq!(Arc::strong_count(&recorder.made), 1);
    unused.sink.register();
    unused.fill(3);
    assert_eq!((recorder.live(), unused.iter().sum::<u64>()), (1, 15_000));
    drop(registered);
    assert_eq!(recorder.live(), 0);
}

#[test]
fn over_aligned_elements_are_aligned_at_every_size() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(4096))]
    struct Aligned([u8; 4096]);

    BufferPool::new(None, None).scope(|| {
        for len in [0, 1, 2, 600] {
            assert!(Buffer::<Aligned>::zeroed(len).as_ptr().is_aligned());
        }
    });
}

#[test]
fn with_large_pages_a_small_buffer_stays_small_and_a_large_one_begins_a_page() {
    let (mut pool, recorder) = recorded();
    Arc::get_mut(&mut pool).unwrap().pages = PageSizes::new(64 << 10, None);
    let _buffers = [4 << 10, 64 << 10].map(|bytes| used(&pool, bytes));
    let [(small, small_bytes), (large, large_bytes)] = recorder.made().try_into().unwrap();
    assert_eq!((small % (4 << 10), small_bytes), (0, 4 << 10));
    assert_eq!((large % (64 << 10), large_bytes), (0, 64 << 10));
}

#[test]
fn a_region_stays_out_of_the_heap_only_for_huge_pages_or_for_its_size() {
    let in_heap = |contents: InitialBytes<'_>, page| {
        [1, 2, 32, 36].map(|size| contents.suit_heap(size << 20, PageSizes::new(page, None)))
    };
    assert_eq!(in_heap(InitialBytes::Grid, 4 << 10), [true, false, false, false]);
    assert_eq!(in_heap(InitialBytes::Grid, 64 << 10), [true, true, true, false]);
    assert_eq!(in_heap(InitialBytes::Zeros, 4 << 10), [true, true, true, false]);
}
