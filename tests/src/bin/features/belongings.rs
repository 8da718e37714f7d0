//! Elements that hold timers, posts, fields, shared buffers and values of any type. They move
//! (`belongings move`), or are saved (`belongings save FOLDER`, and after a restart `belongings [FOLDER]`),
//! and then check all that they hold.
//!
//! A checkpoint in `tests/checkpoints` is this program's, so what it saves must not change.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use charmeuse::field::ndarray::Ix2;
use charmeuse::field::{Field, FieldOptions, ReadOnly, ReadWrite, Status, WriteOnly};
use charmeuse::prelude::*;
use charmeuse::{One, Posted, Restart, Timer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

charmeuse::include_ci!("belongings_ci");
use belongings_ci::*;

const OWNERS: usize = 4;
/// So many `i64`s are long enough to move without a copy.
const LONG: usize = 1024;
const HOUR: Duration = Duration::from_secs(3600);

/// The tags of an owner's posts.
const CANCELLED: usize = 0;
const TRUNCATED: usize = 1;
const IN_FIELD: usize = 2;
const NEW: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct Main {
    owners: OwnerProxy,
    #[serde(skip)]
    folder: Option<String>,
}

impl Migratable for Main {
    fn restarted(&mut self, _cx: &Cx<Self>, restart: &Restart) {
        self.folder = restart.args.get(1).cloned();
    }
}

/// What each owner is given as an `AnyValue`.
#[derive(Clone, Serialize, Deserialize)]
struct Gift {
    callback: Callback<usize>,
    neighbour: OwnerProxy<One>,
    /// Holds an `OwnerProxy`.
    inner: AnyValue,
}

impl MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let owners = OwnerProxy::create(OWNERS, cx.proxy());
        for index in 0..OWNERS {
            let (callback, neighbour) =
                (cx.proxy().callbacks().called(), owners.at(OWNERS - 1 - index));
            let gift = Gift { callback, neighbour, inner: AnyValue::new(owners) };
            owners.at(index).give(AnyValue::new(gift));
        }
        match &*args[1] {
            "save" => cx.checkpoint(&args[2], cx.proxy().callbacks().saved()),
            "move" => {
                owners.hop(5);
                cx.proxy().check();
            }
            how => owners.at(0).spoil(how),
        }
        Main { owners, folder: None }
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) {
        assert!(matches!(outcome, Checkpointed::Written | Checkpointed::Restarted));
        match self.folder.take() {
            Some(folder) => cx.checkpoint(folder, cx.proxy().callbacks().saved()),
            None => cx.proxy().check(),
        }
    }

    #[entry]
    async fn check(cx: &AsyncCx<Self>) {
        let owners = cx.with(|main| main.owners);
        cx.quiescence().await;
        for index in 0..OWNERS {
            owners.at(index).check().await;
            assert_eq!(cx.when().called().await, index);
            owners.at(index).fill(TRUNCATED, vec![7; 5]);
            owners.at(index).fill(IN_FIELD, vec![8; 3]);
        }
        cx.quiescence().await;
        for index in 0..OWNERS {
            owners.at(index).check_filled().await;
            owners.at(index).hop_until_rung();
            assert_eq!(cx.when().called().await, OWNERS + index);
        }
        crate::pass(cx);
    }
}

type Grid = Field<i64, Ix2>;

#[derive(Serialize, Deserialize)]
pub struct Owner {
    main: MainProxy,
    timer: Timer,
    post: Posted<i64>,
    truncating: Option<Buffer<i64>>,
    on_device: Grid,
    blank: Grid,
    lending: Grid,
    shared: Arc<Buffer<i64>>,
    locked: Arc<Mutex<Region<i64>>>,
    gift: Option<AnyValue>,
    filled: Vec<i64>,
    short_timer: Option<Timer>,
    #[serde(serialize_with = "write_unless_spoilt", deserialize_with = "read_unless_spoilt")]
    spoilt: String,
}

fn write_unless_spoilt<S: Serializer>(how: &str, serializer: S) -> Result<S::Ok, S::Error> {
    if how == "unwritable" {
        Err(ser::Error::custom("the mesh is open"))
    } else {
        how.serialize(serializer)
    }
}

fn read_unless_spoilt<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let how = String::deserialize(deserializer)?;
    if how == "unreadable" { Err(de::Error::custom("the mesh is torn")) } else { Ok(how) }
}

/// Other handles to what the owners share, which outlive each move.
static SHARERS: Mutex<Vec<Arc<dyn Send + Sync>>> = Mutex::new(Vec::new());

impl Migratable for Owner {
    fn leaving(&mut self, _cx: &Cx<Self>) {
        SHARERS.lock().unwrap().extend([self.shared.clone() as _, self.locked.clone() as _]);
    }
}

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn elements(field: &mut Grid) -> Outcome<Vec<i64>> {
    Ok(field.get_host_data(ReadOnly)?.iter().copied().collect())
}

impl Owner {
    fn move_on(&self, cx: &Cx<Self>) -> Outcome {
        Ok(cx.migrate_to((cx.pe() + 1) % cx.pe_count())?)
    }
}

impl OwnerEntries for Owner {
    #[entry]
    fn new(cx: &Cx<Self>, main: MainProxy) -> Outcome<Self> {
        let queue = cx.device()?.new_queue()?;
        let mut on_device = Grid::with_options(&queue, (2, 3), FieldOptions::new().pinned())?;
        on_device.get_host_data(WriteOnly)?.fill(4);
        on_device.sync_device(ReadWrite)?;
        // The host's copy is stale from here on.
        on_device.set_host_fresh()?;
        on_device.get_host_data(WriteOnly)?.fill(-1);
        on_device.set_device_fresh()?;

        let mut lending = Grid::with_options(&queue, (3, 3), FieldOptions::new().initial(1))?;
        cx.post_buffer(lending.lend(1..2)?, IN_FIELD);
        Ok(Owner {
            main,
            timer: cx.after(HOUR, cx.proxy().callbacks().never()),
            post: cx.post_buffer(Buffer::from(vec![cx.index() as i64; 2]), CANCELLED),
            truncating: Some(Buffer::zeroed(2).truncating()),
            on_device,
            blank: Grid::with_options(&queue, (1, 2), FieldOptions::new().initial(9).delayed())?,
            lending,
            shared: Arc::new(vec![5; LONG].into()),
            locked: Arc::new(Mutex::new(vec![6; LONG].into())),
            gift: None,
            filled: Vec::new(),
            short_timer: None,
            spoilt: String::new(),
        })
    }

    #[entry]
    fn give(&mut self, _cx: &Cx<Self>, value: AnyValue) {
        self.gift = Some(value);
    }

    #[entry]
    fn hop(&mut self, cx: &Cx<Self>, hops: usize) -> Outcome {
        if hops > 1 {
            cx.proxy().hop(hops - 1);
        }
        self.move_on(cx)
    }

    #[entry]
    fn hop_until_rung(&mut self, cx: &Cx<Self>) -> Outcome {
        if self.short_timer.is_none() {
            self.short_timer =
                Some(cx.after(Duration::from_millis(2), cx.proxy().callbacks().ring()));
        }
        if self.filled.is_empty() {
            return Ok(());
        }
        cx.proxy().hop_until_rung();
        self.move_on(cx)
    }

    #[entry]
    fn ring(&mut self, cx: &Cx<Self>) {
        assert!(!std::mem::take(&mut self.filled).is_empty(), "the timer has fired twice");
        assert!(!cx.cancel_timer(self.short_timer.unwrap()));
        self.main.called(OWNERS + cx.index());
    }

    #[entry]
    fn never(&mut self, cx: &Cx<Self>) {
        cx.abort("a timer has fired early");
    }

    #[entry]
    fn spoil(&mut self, cx: &Cx<Self>, how: String) -> Outcome {
        self.spoilt = how;
        self.move_on(cx)
    }

    #[entry]
    fn check(&mut self, cx: &Cx<Self>) -> Outcome {
        // New handles must not be taken for the old ones.
        let timer = cx.after(HOUR, cx.proxy().callbacks().never());
        let post = cx.post_buffer(Buffer::<i64>::zeroed(1), NEW);
        assert!(
            cx.cancel_timer(self.timer) && !cx.cancel_timer(self.timer) && cx.cancel_timer(timer)
        );
        assert_eq!(*cx.cancel_post(self.post).unwrap(), [cx.index() as i64; 2]);
        assert!(cx.cancel_post(self.post).is_none() && cx.cancel_post(post).is_some());
        cx.post_buffer(self.truncating.take().unwrap(), TRUNCATED);

        assert_eq!((self.blank.status(), self.blank.is_on_host()), (Status::Blank, false));
        assert_eq!(self.on_device.statistics().to_device.transfers, 1);
        assert_eq!(*self.on_device.queue().device(), cx.device()?);
        assert_eq!(
            (elements(&mut self.on_device)?, elements(&mut self.blank)?),
            (vec![4; 6], vec![9; 2])
        );
        assert_eq!(
            (&**self.shared, self.locked.lock().unwrap().as_slice()?),
            (&[5; LONG][..], &[6; LONG][..])
        );

        let Gift { callback, neighbour, inner } = self.gift.take().unwrap().downcast()?;
        assert_eq!(inner.downcast::<OwnerProxy>()?, cx.collection());
        assert_eq!(neighbour, cx.collection().at(OWNERS - 1 - cx.index()));
        neighbour.greet();
        callback.send(cx.index());
        Ok(())
    }

    #[entry]
    fn greet(&mut self, _cx: &Cx<Self>) {}

    #[entry(tag(values = tag))]
    fn fill(&mut self, _cx: &Cx<Self>, tag: usize, values: Buffer<i64>) {
        if tag == TRUNCATED {
            self.filled = values.into();
        }
    }

    #[entry]
    fn check_filled(&mut self, _cx: &Cx<Self>) -> Outcome {
        assert_eq!(self.filled, [7; 2]);
        assert_eq!(elements(&mut self.lending)?, [1, 1, 1, 8, 8, 8, 1, 1, 1]);
        Ok(())
    }
}
