// The swarm of most tests.

#ifndef BONUS
#define BONUS 0
#endif

struct account {
  long long balance = 0;
  /// Depends on the order of the `note`s.
  unsigned long long history = 7;
};

struct payment {
  unsigned long long to;
  long long amount;
};

using self_type = gpubridge::actor<account>;

__device__ void deposit(self_type& self, long long amount) {
  self.state.balance += amount + BONUS;
}

__device__ void pay(self_type& self, const payment& paid) {
  self.state.balance -= paid.amount;
  self.send<deposit>(paid.to, paid.amount);
}

__device__ long long balance(self_type& self) {
  return self.state.balance;
}
__device__ long long add(self_type& self, long long amount) {
  return self.state.balance += amount;
}
__device__ void close(self_type& self) {
  self.erase();
}

__device__ void note(self_type& self, unsigned value) {
  self.state.history = self.state.history * 31 + value;
}

__device__ unsigned long long history(self_type& self) {
  return self.state.history;
}

/// Sends the notes from 0 to before `amount`.
__device__ void dictate(self_type& self, payment notes) {
  ++self.state.balance;
  for (unsigned value = 0; value < notes.amount; ++value) {
    self.send<note>(notes.to, value);
  }
}

/// Gives 1 to each of `amount` keys from `to` on.
__device__ void scatter(self_type& self, payment keys) {
  self.state.balance -= keys.amount;
  for (long long index = 0; index < keys.amount; ++index) {
    self.send<deposit>(keys.to + index, 1);
  }
}

__device__ void relay(self_type& self, long long hops) {
  ++self.state.balance;
  if (hops != 0) {
    self.send<relay>(self.key + 1, hops - 1);
  }
}

__device__ void explode(self_type& self) {
#ifndef MENDED
  self.send<explode>(self.key * 2 % 1009);
  self.send<explode>((self.key * 2 + 1) % 1009);
#else
  ++self.state.balance;
#endif
}

__device__ void announce(self_type& self, payment paid) {
  self.state.balance += paid.amount;
  self.publish("payments", paid);
}

/// Each of these first changes the state and pays the key 0, of which nothing may remain.
__device__ void risk(self_type& self, int how) {
  self.state.balance += 1000;
  self.send<deposit>(0, 1000);
#ifndef MENDED
  assert(how != 1);
  if (how == 2) {
    self.fail("no such thing");
  }
  if (how == 3) {
    *reinterpret_cast<volatile long long*>(self.state.history) = 1;
  }
  while (how == 4 && *static_cast<volatile unsigned long long*>(&self.state.history) != 0) {
    __nanosleep(100);
  }
#endif
}

GPUBRIDGE_SWARM(account, deposit, pay, balance, add, close, note, history, dictate, scatter, relay,
                explode, announce, risk);
