//! Borrowing local chares, `[local]`, `[inline]` and `[exclusive]`.

use std::rc::Rc;

use charmeuse::prelude::*;
use charmeuse::{Local, LocalError};

use crate::result;

charmeuse::include_ci!("locals_ci");
use locals_ci::*;

crate::scenarios!(locals_ci: borrowing, reentry, inline, exclusive);

/// Could not travel in a message.
pub struct Ledger(Vec<Rc<str>>);

pub struct Account(i32);

impl AccountEntries for Account {
    #[entry]
    fn new(cx: &Cx<Self>, balance: i32) -> Self {
        let own = cx.local(cx.proxy()).unwrap_err();
        assert_eq!(own, LocalError::Reentered(format!("Account[{}]", cx.index())));
        if let Some(before) = cx.index().checked_sub(1) {
            assert_eq!(cx.local(cx.collection().at(before)).unwrap().0, balance);
        }
        Self(balance)
    }

    /// Has all three others at once.
    #[entry]
    fn gather(&mut self, cx: &Cx<Self>, total: Callback<i32>) -> Result<i32, LocalError> {
        let others = (1..4).map(|index| cx.local(cx.collection().at(index)));
        let mut others = others.collect::<Result<Vec<_>, _>>()?;
        for (index, other) in (1..).zip(&mut others) {
            let (other, its_cx) = Local::split(other);
            assert_eq!(its_cx.index(), index);
            self.0 += other.withdraw(its_cx, 2);
            its_cx.contribute(other.0, reduce::Sum, total);
        }
        drop(others);
        cx.contribute(self.0, reduce::Sum, total);

        let (mut ledger, mut marks) = (Ledger(Vec::new()), [0; 2]);
        cx.collection().at(1).record(&mut ledger, &"paid".to_string(), &mut marks)?;
        assert_eq!((&*ledger.0[0], marks), ("paid", [8; 2]));
        Ok(self.0 + cx.collection().at(2).withdraw(5)?)
    }

    #[entry]
    fn withdraw(&mut self, _cx: &Cx<Self>, amount: i32) -> i32 {
        self.0 -= amount;
        amount
    }

    #[entry]
    fn record(&mut self, _cx: &Cx<Self>, ledger: &mut Ledger, note: &String, marks: &mut [i32]) {
        ledger.0.push(note.as_str().into());
        marks.fill(self.0);
    }

    #[entry]
    fn call_back(&mut self, cx: &Cx<Self>, caller: usize) -> Option<LocalError> {
        cx.collection().at(caller).withdraw(1).err()
    }

    #[entry]
    fn reenter(&mut self, cx: &Cx<Self>) {
        let (other, named) =
            (cx.collection().at(1), |name: &str| LocalError::Reentered(name.into()));
        assert_eq!(other.call_back(0), Ok(Some(named("Account[0]"))));
        let borrowed = cx.local(other);
        assert_eq!(other.withdraw(1), Err(named("Account[1]")));
        drop(borrowed);
        assert_eq!(other.withdraw(1), Ok(1));
    }

    #[entry]
    fn dissolve(&mut self, cx: &Cx<Self>, other: usize) {
        let other = cx.collection().at(other);
        Local::cx(&cx.local(other).unwrap()).destroy();
        assert_eq!(other.withdraw(1), Err(LocalError::NotHere("Account[3]".into())));
    }

    #[entry]
    fn relay(&mut self, cx: &Cx<Self>, left: usize) {
        self.0 += 1;
        if left > 1 {
            cx.collection().at(cx.index() + 1).relay(left - 1);
        }
    }

    /// The balance at the end of the relay, just after it has been started.
    #[entry]
    fn relayed(&mut self, cx: &Cx<Self>, hops: usize) -> i32 {
        // A running chare gets its own call later.
        let before = self.0;
        cx.proxy().relay(0);
        assert_eq!(self.0, before);
        cx.collection().at(1).relay(hops);
        cx.local(cx.collection().at(hops)).unwrap().0
    }
}

pub struct Counter(usize);

impl CounterEntries for Counter {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        Self(cx.index())
    }

    #[entry]
    fn next(&mut self, _cx: &Cx<Self>) -> usize {
        self.0 += 1;
        self.0
    }
}

fn accounts_on_last_pe(cx: &Cx<Main>, count: usize) -> AccountProxy {
    AccountProxy::create(ArrayOptions::new(count).on_pes(cx.pe_count() - 1..cx.pe_count()), 10)
}

async fn borrowing(cx: &AsyncCx<Main>) {
    let (counter, accounts) = (CounterProxy::create(), accounts_on_last_pe(cx, 4));
    let (to, total) = Callback::future();
    assert_eq!((accounts.at(0).gather(to).await, total.await), (21, 40));
    assert_eq!((counter.next(), counter.at(0).next()), (Ok(1), Ok(2)));
    assert_eq!(counter.at(cx.pe_count() - 1).next().is_ok(), cx.pe_count() == 1);
    accounts.at(0).dissolve(3).await;
}

async fn reentry(cx: &AsyncCx<Main>) {
    accounts_on_last_pe(cx, 2).at(0).reenter().await;
}

async fn inline(cx: &AsyncCx<Main>) {
    const LONG: usize = 100_000;
    let accounts = accounts_on_last_pe(cx, LONG + 1);
    assert_eq!(accounts.at(0).relayed(5).await, 11);
    // This would overflow the stack, so part of it is queued.
    assert_eq!(accounts.at(0).relayed(LONG).await, 10);
    accounts.at(LONG).relay(0);
    cx.quiescence().await;
    assert_eq!(accounts.at(0).relayed(LONG).await, 12);
}

/// Two numbers that only a write in progress can tell apart.
pub struct Store(usize, usize);

impl StoreEntries for Store {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self(0, 0)
    }

    #[entry]
    fn write(&mut self, cx: &Cx<Self>) {
        self.0 += 1;
        assert!(matches!(cx.local(cx.collection()), Err(LocalError::Reentered(_))));
        std::thread::yield_now();
        self.1 += 1;
    }

    #[entry]
    fn read(&self, _cx: &Cx<Self>) {
        let first = self.0;
        std::thread::yield_now();
        assert_eq!(first, self.1);
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, to: Callback<usize>) {
        cx.contribute(self.1, reduce::Sum, to);
    }
}

pub struct Hammer(StoreProxy);

impl HammerEntries for Hammer {
    #[entry]
    fn new(_cx: &Cx<Self>, store: StoreProxy) -> Self {
        Self(store)
    }

    #[entry]
    fn strike(&mut self, cx: &Cx<Self>, left: usize) {
        let branch = self.0.at(left % cx.process_count());
        branch.write();
        branch.read();
        let local = cx.local(self.0).unwrap();
        local.read(Local::cx(&local));
        if left > 1 {
            cx.proxy().strike(left - 1);
        }
    }
}

async fn exclusive(cx: &AsyncCx<Main>) {
    let store = StoreProxy::create();
    HammerProxy::create(store).strike(200);
    cx.quiescence().await;
    assert_eq!(result(|to| store.report(to)).await, 200 * cx.pe_count());
}
