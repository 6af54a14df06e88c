//! A total that falls by itself when a request ends, however it ends.

use std::cell::Cell;
use std::rc::Rc;

/// The sum of its live [`Reservation`]s.
#[derive(Default)]
pub(super) struct Gauge(Rc<Cell<usize>>);

/// A part of a [`Gauge`], which is subtracted on drop.
pub(super) struct Reservation {
    total: Rc<Cell<usize>>,
    amount: usize,
}

impl Gauge {
    pub(super) fn get(&self) -> usize {
        self.0.get()
    }

    pub(super) fn reserve(&self, amount: usize) -> Reservation {
        let mut reservation = Reservation { total: self.0.clone(), amount: 0 };
        reservation.resize(amount);
        reservation
    }
}

impl Reservation {
    pub(super) fn grow_to(&mut self, amount: usize) {
        self.resize(amount.max(self.amount));
    }

    fn resize(&mut self, amount: usize) {
        self.total.update(|total| (total - self.amount).saturating_add(amount));
        self.amount = amount;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
