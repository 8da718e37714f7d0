//! Shared files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use charmeuse::Job;
use charmeuse::files::{FileError, Format, Input, Output};
use charmeuse::prelude::*;
use charmeuse_tests::run;

use crate::{assert_has, report};

/// With this shape, the file has three stripes, and the tiles at the edges are smaller.
const SHAPE: [usize; 3] = [33, 100, 101];
const TILE: [usize; 3] = [20, 50, 40];

struct Tile {
    start: [usize; 3],
    size: [usize; 3],
}

#[chare(array([usize; 3]))]
impl Tile {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let start = [0, 1, 2].map(|axis| cx.index()[axis] * TILE[axis]);
        Self { start, size: [0, 1, 2].map(|axis| TILE[axis].min(SHAPE[axis] - start[axis])) }
    }

    /// Each element's value is its place in the whole array.
    fn values(&self) -> Vec<u64> {
        let [xs, ys, zs] =
            [0, 1, 2].map(|axis| self.start[axis]..self.start[axis] + self.size[axis]);
        let rows = xs.flat_map(|x| ys.clone().map(move |y| (x * SHAPE[1] + y) * SHAPE[2]));
        rows.flat_map(|row| zs.clone().map(move |z| (row + z) as u64)).collect()
    }

    #[entry]
    fn save(&self, _cx: &Cx<Self>, file: Output<u64, 3>) {
        file.write(self.start, self.size, &self.values());
    }

    #[entry]
    async fn compare(
        cx: &AsyncCx<Self>,
        file: Input<u64, 3>,
        are_equal: Callback<bool>,
    ) -> Result<(), FileError> {
        let block =
            Callback::ask(|block| cx.with(|this| file.read(this.start, this.size, block))).await?;
        cx.contribute(block == cx.with(|this| this.values()), reduce::And, are_equal);
        Ok(())
    }
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

async fn save(path: &Path) -> Result<TileProxy, FileError> {
    let (tiles, file) = (
        TileProxy::create([2, 2, 3]),
        Callback::ask(|it| Output::create(path, Format::Npy, SHAPE, it)).await?,
    );
    tiles.save(file.clone());
    Callback::ask(|done| file.close(done)).await.map(|()| tiles)
}

#[test]
fn tiles_write_one_file_and_read_it_back() {
    let simulated = (0..3).map(|seed| Job::new().pes(5).simulate(seed));
    for job in [Job::new().pes(3), Job::new().pes(4).processes(2)].into_iter().chain(simulated) {
        let folder = tempfile::tempdir().unwrap();
        let (path, copy) = (folder.path().join("a b.npy"), folder.path().join("a b.npy"));
        fs::write(&path, "an earlier file").unwrap();
        let are_equal = job.call::<Tile, _>(async move |_| {
            let tiles = save(&copy).await?;
            let file = Callback::ask(|opened| Input::open(&copy, Format::Npy, opened)).await?;
            assert_eq!(file.shape(), SHAPE);
            Ok::<_, FileError>(Callback::ask(|are_equal| tiles.compare(file, are_equal)).await)
        });
        assert_eq!((are_equal, names_in(&folder)), (Ok(Ok(true)), vec!["a b.npy".into()]));
        let expected = Vec::from_iter(0..SHAPE.iter().product::<usize>() as u64);
        assert!(fs::read(path).unwrap()[128..] == *bytemuck::cast_slice::<_, u8>(&expected));
    }
}

/// Runs `work` on two PEs, with a new file of four bytes. Returns the job's report, once the folder has proved empty.
fn failure(work: impl AsyncFnOnce(&AsyncCx<Caller>, Output<u8>) + Send + 'static) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("four");
    let outcome = Job::new().pes(2).call::<(), _>(async move |cx| {
        work(
            cx,
            Callback::ask(|opened| Output::create(path, Format::Raw, [4], opened)).await.unwrap(),
        )
        .await;
    });
    assert_eq!(names_in(&folder), [""; 0]);
    report(outcome)
}

#[test]
fn a_mistake_in_writing_ends_the_job_and_leaves_no_file() {
    let with_blocks = |blocks: &'static [(usize, usize)]| {
        failure(async move |cx, file| {
            for &(start, size) in blocks {
                file.write([start], [size], &vec![1; size]);
                cx.quiescence().await;
            }
            Callback::ask(|done| file.close(done)).await.unwrap();
        })
    };
    assert_has(&with_blocks(&[(0, 2), (1, 2)]), &["two blocks of ", "four overlap"]);
    assert_has(&with_blocks(&[(0, 4), (3, 1)]), &["two blocks of ", "four overlap"]);
    assert_has(
        &with_blocks(&[(3, 2)]),
        &["a block of size [2] at [3] is not within an array of shape [4]"],
    );
    assert_has(
        &with_blocks(&[(0, 3)]),
        &["stalled", "a file waits for elements that nobody has written", "four"],
    );
    assert_has(
        &failure(async |_, file| file.write([0], [4], &[1; 3])),
        &["a block of size [4] does not have 3 elements"],
    );
    assert_has(
        &failure(async |_, file| file.write([0], [4], &[1; 4])),
        &["has exited while ", "four was being written"],
    );
    let twice = failure(async |cx, file| {
        (0..2).for_each(|_| file.close(Callback::ignore()));
        cx.quiescence().await;
    });
    assert_has(&twice, &["closed twice"]);
}

#[charmeuse::test(pes = 2, uses(Tile))]
async fn a_file_that_does_not_suit_is_an_error_in_the_callback(_: &AsyncCx<Caller>) {
    let folder = tempfile::tempdir().unwrap();
    let [empty, small, missing] =
        ["empty.npy", "small.npy", "no/such.npy"].map(|it| folder.path().join(it));
    assert_eq!(save(&missing).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(save(folder.path()).await.unwrap_err().kind(), ErrorKind::IsADirectory);
    let huge =
        Callback::ask(|it| Output::<u8, 2>::create(&small, Format::Raw, [usize::MAX, 2], it)).await;
    assert_has(&huge.unwrap_err().to_string(), &["too large"]);
    for (path, length) in [(&empty, 0), (&small, 3)] {
        let file =
            Callback::ask(|opened| Output::<f32>::create(path, Format::Npy, [length], opened))
                .await
                .unwrap();
        file.write([0], [length], &vec![0.5; length]);
        Callback::ask(|done| file.close(done)).await.unwrap();
        let file =
            Callback::ask(|opened| Input::<f32>::open(path, Format::Npy, opened)).await.unwrap();
        assert_eq!(
            Callback::ask(|all| file.read([0], file.shape(), all)).await,
            Ok(vec![0.5; length])
        );
    }
    let as_integers = Callback::ask(|it| Input::<i32>::open(&small, Format::Npy, it)).await;
    assert_has(
        &as_integers.unwrap_err().to_string(),
        &["small.npy: its elements are `<f4`, not `<i4`"],
    );
    let as_a_grid = Callback::ask(|it| Input::<f32, 2>::open(&small, Format::Npy, it)).await;
    assert_has(&as_a_grid.unwrap_err().to_string(), &["the shape [3], not 2 dimensions"]);

    let open = || Callback::ask(|it| Input::<f32>::open(&small, Format::Npy, it));
    let file = open().await.unwrap();
    fs::File::options()
        .write(true)
        .open(&small)
        .unwrap()
        .set_len(fs::metadata(&small).unwrap().len() - 1)
        .unwrap();
    assert!(Callback::ask(|all| file.read([0], [3], all)).await.is_err());
    let first = Callback::ask(|first| file.read([0], [1], first)).await;
    assert_has(&first.unwrap_err().to_string(), &["it has changed since it was opened"]);
    assert_has(
        &open().await.unwrap_err().to_string(),
        &["it has 139 bytes, and its array needs 140"],
    );
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Saver;

impl Migratable for Saver {}

#[chare]
impl Saver {
    #[entry]
    fn new(cx: &Cx<Self>, folder: PathBuf) -> Self {
        cx.checkpoint(folder, cx.proxy().callbacks().saved());
        Self
    }

    #[entry]
    fn saved(&self, cx: &Cx<Self>, outcome: Checkpointed) {
        cx.abort(format_args!("{outcome:?}"));
    }
}

#[test]
fn no_checkpoint_is_taken_while_a_file_is_being_written() {
    let folder = tempfile::tempdir().unwrap();
    let [log, saved] = ["log", "saved"].map(|it| folder.path().join(it));
    let outcome = Job::new().pes(2).call::<Saver, _>(async |_| {
        Callback::ask(|it| Output::<u8>::create(log, Format::Raw, [1], it)).await.unwrap();
        SaverProxy::create_on(1, saved);
        Callback::<()>::future().1.await;
    });
    assert_has(&report(outcome), &["Failed", "log is being written"]);
}

#[charmeuse::test(pes = 4, processes = 2, timeout = 180, uses(Tile))]
#[ignore = "the test below gives it a small disk"]
async fn on_a_small_disk(_: &AsyncCx<Caller>) {
    let folder = PathBuf::from(env::var_os("SMALL_DISK").unwrap());
    fs::write(folder.join("grid"), "an earlier file").unwrap();
    assert_eq!(save(&folder.join("grid")).await.unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(
        (names_in(&folder), fs::read_to_string(folder.join("grid")).unwrap()),
        (vec!["grid".into()], "an earlier file".into())
    );
}

#[test]
fn a_full_disk_is_an_error_in_the_callback_and_the_earlier_file_stays() {
    let (folder, mut test) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
    let script =
        r#"mount -t tmpfs -o size=1m tmpfs "$SMALL_DISK" && exec "$0" --ignored on_a_small_disk"#;
    test.args(["--user", "--map-root-user", "--mount", "sh", "-c", script])
        .arg(env::current_exe().unwrap());
    test.env("SMALL_DISK", folder.path());
    assert_has(&run(test).stdout, &["1 passed"]);
}
