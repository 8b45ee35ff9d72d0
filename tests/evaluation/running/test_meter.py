"""What a `Meter` guarantees to all its users, with a real `Model`."""

import pytest

from reflexion_gym import Completion, ConfigError, Model, ModelError, Usage
from reflexion_gym.core.budget import Budget, Payment, Spending
from reflexion_gym.core.call_context import CallContext, current_context, in_context
from reflexion_gym.core.metering import Meter, Request, WouldSpend, refuse_to_spend
from reflexion_gym.core.reply_cache import ReplyCache

CALL = Usage(10, 2)


def counting_model(*failing):
    calls = []

    def reply(messages):
        calls.append(messages)
        if len(calls) in failing:
            raise ModelError("Down.")
        return Completion(str(len(calls)), CALL)

    return Model(reply)


def ask(meter, model):
    with in_context(CallContext(meter)):
        return model([{"role": "user", "content": "Count."}]).text


def test_equal_requests_are_two_samples_and_a_failed_try_leaves_no_gap():
    replies, paid, model = {}, [], counting_model(2)
    meter = Meter(cache=ReplyCache(replies, Request.digest), pay=lambda payment, reply: paid.append(payment))
    assert ask(meter, model) == "1"
    with pytest.raises(ModelError):
        ask(meter, model)
    assert ask(meter, model) == "3" and paid == [Payment(CALL)] * 2

    resumed = Meter(cache=ReplyCache(replies, Request.digest), may_spend=refuse_to_spend)
    assert [ask(resumed, model), ask(resumed, model)] == ["1", "3"] and resumed.used == [CALL] * 2
    with pytest.raises(WouldSpend):
        ask(resumed, model)


def test_an_inner_meter_passes_everything_on_once():
    paid, wasted, assumed = [], Usage(1, 0), Usage(5, 1000)
    outer = Meter(pay=lambda payment, reply: paid.append(payment))
    inner = Meter(outer)
    ask(inner, counting_model())
    inner.charge(wasted)
    inner.charge_unanswered(assumed)
    inner.lose_count()
    assert paid == [Payment(CALL), Payment(wasted), Payment(None, assumed)]
    assert inner.spent == outer.spent == [CALL, wasted, assumed, None] and inner.used == outer.used == [CALL, None]
    with pytest.raises(WouldSpend):
        Meter(Meter(may_go_on=refuse_to_spend)).may_go_on()


def test_calls_outside_a_run_do_not_pile_up():
    counting_model()([{"role": "user", "content": "Count."}])
    assert current_context().meter.spent == []


def test_a_budget_counts_an_unanswered_request_and_refuses_a_reply_of_unknown_cost():
    budget, spending, unanswered = Budget(tokens=100), Spending(), Payment(None, Usage(0, 100))
    assert budget.why_spent(spending) is None
    budget.require_countable(unanswered)
    spending.add(unanswered)
    assert "may have cost 100 more" in budget.why_spent(spending) and budget.left_after([spending]).is_used_up
    for limited, payment in ((budget, Payment(None)), (Budget(dollars=1), Payment(CALL))):
        with pytest.raises(ConfigError, match="cannot be kept"):
            limited.require_countable(payment)
