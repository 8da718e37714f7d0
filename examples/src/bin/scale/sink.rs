//! The receiver of the messages that are timed.

use charmeuse::prelude::*;

use crate::scale;

pub struct Sink {
    count: usize,
}

impl Sink {
    pub fn count_one(&mut self) {
        self.count += 1;
    }
}

impl scale::SinkEntries for Sink {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Sink { count: 0 }
    }

    #[entry]
    fn take_count(&mut self, _cx: &Cx<Self>) -> usize {
        std::mem::take(&mut self.count)
    }

    #[entry]
    fn plain(&mut self, _cx: &Cx<Self>) {
        self.count_one();
    }

    #[entry]
    fn batched(&mut self, _cx: &Cx<Self>) {
        self.count_one();
    }

    #[entry]
    fn post(&mut self, cx: &Cx<Self>, first: usize, count: usize) {
        for tag in first..first + count {
            cx.post_buffer(Buffer::<usize>::zeroed(1), tag);
        }
    }

    #[entry(tag(data = tag))]
    fn block(&mut self, _cx: &Cx<Self>, tag: usize, data: Buffer<usize>) {
        assert_eq!(*data, [tag]);
        self.count_one();
    }
}
