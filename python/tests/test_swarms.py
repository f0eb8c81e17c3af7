import numpy as np
import pytest

import gpubridge as gb

SOURCE = """
struct account { long long balance; };
struct payment { unsigned long long to; int amount; };
using self_t = gpubridge::actor<account>;
__device__ void deposit(self_t& self, long long amount) {
  if (amount < 0) self.fail("a deposit is negative");
  self.state.balance += amount;
}
__device__ void pay(self_t& self, payment p) {
  self.state.balance -= p.amount;
  self.send<deposit>(p.to, p.amount);
}
__device__ long long balance(self_t& self) { return self.state.balance; }
__device__ payment statement(self_t& self) { return {self.key, int(self.state.balance)}; }
GPUBRIDGE_SWARM(account, deposit, pay, balance, statement);
"""
PAYMENT = np.dtype([("to", "u8"), ("amount", "i4")], align=True)


@pytest.fixture
def bank(cluster, request):
    swarm = cluster.swarm(request.node.name, SOURCE, partitions=2)
    yield swarm
    swarm.remove().get()


def test_messages_go_one_by_one_or_as_arrays(bank):
    deposit, pay, balance = map(bank.handler, ("deposit", "pay", "balance"))
    deposit.send(np.arange(100), np.arange(100, dtype=np.int32))
    deposit.send(["alice", 2**64 - 1, 3], [7, 8, 1])
    pay.send(17, (42, 5))
    pay.send([1, 2], np.array([(50, 1), (50, 2)], PAYMENT))
    bank.handler("pay", message=PAYMENT).send("alice", {"to": gb.key_of("bob"), "amount": 3})
    bank.flush().get()
    assert balance.ask(17).get() == 12
    assert balance.ask([42, 50, "bob", 2**64 - 1], at_once=True).get().tolist() == [47, 53, 3, 8]
    assert bank.handler("statement", answer=PAYMENT).ask(3).get()["amount"] == 4
    deposit.broadcast(1)
    assert bank.reduce("sum", "x.balance").get() == 4950 + 16 + 103
    assert bank.top(1, "x.balance").get() == [(99, 100)]
    assert bank.histogram("x.balance", 1, 0, 1000).get().tolist() == [103]
    keys, values = map(np.asarray, bank.snapshot("x.balance").get())
    assert dict(zip(keys, values, strict=True))[42] == 48


def test_what_does_not_fit_is_refused_before_it_is_sent(cluster, bank):
    deposit = bank.handler("deposit")
    for wrong in (
        lambda: deposit.send(1, 2.5),
        lambda: deposit.send(-1, 2),
        lambda: deposit.send(np.array([-1]), [2]),
        lambda: deposit.send([1.5], [2]),
        lambda: deposit.send(1),
        lambda: deposit.send([1, 2], [3]),
        lambda: bank.handler("balance").ask(1, 2),
        lambda: bank.handler("pay").send([1], np.zeros(1, "f8,f8")),
        lambda: bank.handler("pay", message="u8,u8"),
    ):
        with pytest.raises(gb.ArgumentMismatchError):
            wrong()
    with pytest.raises(gb.ArgumentMismatchError, match=r"the key for deposit: .* but is -1"):
        deposit.send(-1, 2)
    with pytest.raises(gb.ArgumentMismatchError, match="the messages for deposit: "):
        deposit.send([1], [2.5])
    with pytest.raises(gb.UnknownMethodError, match="deposit, pay"):
        bank.handler("steal")
    bank.flush().get()
    assert bank.info().get().actors == 0


def test_a_failed_message_is_set_aside(cluster, bank, request):
    cluster.swarm(request.node.name).handler("deposit").ask(1, 5).get()
    bank.handler("deposit").send(9, -1)
    with pytest.raises(gb.Error, match="a deposit is negative"):
        bank.flush().get()
    (failed,) = bank.set_aside().get()
    assert (failed.key, failed.handler, failed.message) == (9, "deposit", b"\xff" * 8)
    assert isinstance(failed.cause, gb.Error)
    bank.drop_set_aside().get()
    assert bank.set_aside().get() == []
