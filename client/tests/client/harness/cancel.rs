//! Dropping a call wherever it can be dropped.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::soon;

/// Runs `scenario` with one [`Cut`] after another, each later than the last, until the call that it
/// gives to [`Cut::run`] finishes first. Returns how many times the call was dropped.
pub(crate) async fn at_every_await_point(mut scenario: impl AsyncFnMut(&Cut)) -> usize {
    for step in 0..1000 {
        let cut = Cut { step, finished: Cell::new(None) };
        scenario(&cut).await;
        if cut.finished.get().expect("the scenario never called `Cut::run`") {
            return step;
        }
    }
    panic!("the call never finishes");
}

/// A place at which to drop a call. The places are: before its first poll, and then twice in each
/// wait, once as it starts and once when it is over but the call has not yet been polled again.
#[derive(Debug)]
pub(crate) struct Cut {
    step: usize,
    finished: Cell<Option<bool>>,
}

impl Cut {
    /// The output of `call`, or `None` if it was dropped.
    pub(crate) async fn run<F: IntoFuture>(&self, call: F) -> Option<F::Output> {
        let mut call = pin!(call.into_future());
        let mut steps_left = self.step;
        let output = soon(poll_fn(|cx| {
            if steps_left == 0 {
                return Poll::Ready(None);
            }
            match call.as_mut().poll(cx) {
                Poll::Ready(output) => Poll::Ready(Some(output)),
                Poll::Pending if steps_left == 1 => Poll::Ready(None),
                Poll::Pending => {
                    steps_left -= 2;
                    Poll::Pending
                }
            }
        }))
        .await;
        self.finished.set(Some(output.is_some()));
        output
    }
}
