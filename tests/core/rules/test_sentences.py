from datetime import date, timedelta

import pytest

from interlock.guards import Arg, Called, Count, If, Lookup, Now, Result, Total, User

ORDER, AMOUNT = Lookup("get_order", order_id=Arg("order_id")), Arg("amount")
PAYER, PAYEE, STATUS, LINES = Arg("payer"), Arg("payee"), ORDER["status"], ORDER["lines"]

SENTENCES = [
    (STATUS.is_in(["delivered", "lost"]), "the order's status is delivered or lost"),
    (~STATUS.is_in(["open", "lost"]), "the order's status is neither open nor lost"),
    (STATUS != "on hold", 'the order\'s status is not "on hold"'),
    (STATUS.is_in(["a", "b"]) & (AMOUNT > 0), "(the order's status is a or b) and the amount is more than 0"),
    (~((AMOUNT > 5) & ORDER["is_late"]), "the amount is at most 5 or the order is not late"),
    (ORDER["is_paid"], "the order is paid"),
    (~ORDER["can_ship"], "the order cannot ship"),
    (~ORDER["refund"].exists(), "the order's refund is missing"),
    (ORDER["customer_id"] == User()["id"], "the order's customer id is the user's id"),
    (ORDER["owner"] == Result("sign_in")["id"], "the order's owner is the id from sign_in"),
    (Now() - ORDER["placed_at"] <= timedelta(30), "the time since the order was placed is at most 30 days"),
    (Now() - ORDER["shipped"] > timedelta(hours=2), "the time since the order was shipped is more than 2 hours"),
    (ORDER["paid_on"] < date(2025, 1, 1), "the time when the order was paid is before 2025-01-01"),
    (Now().years_since(Arg("birthday")) >= 18, "the number of whole years since the birthday is at least 18"),
    (Arg("amount") <= ORDER["total"] * 0.5, "the amount is at most the order's total times 0.5"),
    ((AMOUNT + 1) * 2 < 9, "(the amount plus 1) times 2 is less than 9"),
    (AMOUNT + Arg("fee") * 2 < 9, "the amount plus (the fee times 2) is less than 9"),
    (
        Arg("amount") <= If(ORDER["is_insured"], 500, 50),
        "the amount is at most (500 if the order is insured, otherwise 50)",
    ),
    (Total("amount") <= 100, "the total amount in this run is at most 100"),
    (Total("amount", "principal", 86400) <= 100, "the total amount for this user in the last day is at most 100"),
    (Total("amount", ORDER["id"]) <= 100, "the total amount for the order's id is at most 100"),
    (Total(1, "tenant") <= 5, "the number of these calls for the whole tenant is at most 5"),
    (Called("sign_in").since("sign_out"), "sign_in has succeeded since the last sign_out"),
    (Count("check_code") < 3, "the number of calls of check_code so far is less than 3"),
    (LINES.all(lambda it: it["price"] > 0), "for every item in the order's lines, the item's price is more than 0"),
    (~LINES.any(lambda it: it["is_used"]), "for no item in the order's lines, the item is used"),
    (Arg("amount") <= LINES.sum("price"), "the amount is at most the sum of the item's price over the order's lines"),
    (Arg("email").is_at("example.com"), "the email is an address at example.com"),
    (~Lookup("is_blocked", who=PAYEE), "is_blocked says no for the payee"),
    (Lookup("trusts", owner=PAYER, other=PAYEE), "trusts says yes for the payee as other and the payer as owner"),
    (Lookup("trusts", owner=PAYEE, other=PAYER), "trusts says yes for the payer as other and the payee as owner"),
    (Lookup("get_user_by_email", email=Arg("email")).exists(), "the user for this email exists"),
    (Lookup("get_user_by_phone", phone=Arg("phone")).exists(), "the user for this phone exists"),
    (Lookup("get_rate", size=AMOUNT + 1) > 2, "the rate for (the amount plus 1) is more than 2"),
    (Lookup("get_rate", size=AMOUNT) + 1 > 2, "the rate for the amount plus 1 is more than 2"),
]


@pytest.mark.parametrize("place", range(len(SENTENCES)))
def test_a_rule_reads_as_english(place):
    rule, words = SENTENCES[place]
    assert str(rule) == words
