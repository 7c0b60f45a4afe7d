"""A flow of 30 stages, with branches, ways back, reminders, undoing, and edges from every stage."""

from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel

from interlock import Edge, tool
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.guards import Arg, Ask, Count


def action(name, description, effect="write", **policy):
    def function() -> dict:
        return {"ok": True}

    function.__name__, function.__doc__ = name, description
    return tool(effect=effect, **({"ask": False} if effect == "write" else {}) | policy)(function)


class Loan(BaseModel):
    """They have said how much they want to borrow."""

    amount: Decimal


class Verdict(BaseModel):
    approved: bool


def days(number):
    return timedelta(days=number)


def mortgage():
    check_id = action("check_id", "Check an identity document.", "read")
    remind = action("remind", "Send a reminder.", repeatable=True)
    approved = Arg("approved").named("the loan is approved")
    steps = {
        "credit_check": ("Ask the credit bureau.", {"effect": "read"}),
        "order_valuation": ("Book a surveyor.", {}),
        "make_offer": ("Send a binding offer.", {"ask": Ask(by="lending")}),
        "instruct_solicitor": ("Hand the file to a solicitor.", {}),
        "reserve_funds": ("Set the money aside.", {}),
        "register_charge": ("Register the mortgage.", {}),
        "pay_out": ("Send the money to the solicitor.", {"ask": Ask(by="treasury")}),
        "remove_charge": ("Take the mortgage off the register.", {}),
        "release_funds": ("Free the money again.", {}),
        "open_account": ("Open the repayment account.", {}),
    }
    stages = [
        Talk("identify", "Ask for a passport or a driving licence.", [check_id]),
        Talk("needs", "Ask how much they want to borrow.", exits={"loan": Loan}),
        Talk("income", "Ask how they earn.", exits={"employed": "They have an employer.", "own": "They run a firm."}),
        Wait("payslips", "Please upload three payslips.", "payslips.uploaded", timeout=days(7)),
        Do("chase", remind),
        Wait("accounts", "Please upload two years of accounts.", "accounts.uploaded", timeout=days(30)),
        Wait("accountant", by="accounting", payload=Verdict),
        Wait("valuation", "A surveyor will visit.", "valuation.received", timeout=days(21)),
        Wait("underwrite", "We are deciding.", by="underwriting", payload=Verdict, timeout=days(10)),
        Wait("committee", by="credit_committee", payload=Verdict),
        Talk(
            "discuss_offer",
            "Explain the offer.",
            exits={"accepts": "They accept it.", "changes": "They want another amount."},
            timeout=days(14),
        ),
        Wait("reflect", "You have a week to think.", timeout=days(7)),
        Wait("sign", "Please sign the deed.", "deed.signed", timeout=days(30)),
        Wait("searches", "The solicitor is checking the title.", "title.cleared", timeout=days(60)),
        Wait("settle", "The money is on its way.", "payment.settled", timeout=days(2)),
        *(Do(name, action(name, text, **policy)) for name, (text, policy) in steps.items()),
        End("completed_loan", "Welcome to your new home."),
        End("declined", "We cannot lend to you.", "blocked"),
        End("lapsed", "Your application has lapsed.", "blocked"),
        End("withdrawn", "Your application is withdrawn."),
    ]
    rows = [
        ("identify", "check_id", "needs"),
        ("identify", "failed", "escalated", (Count(check_id) >= 3).named("that was the third try")),
        ("needs", "loan", "credit_check", Arg("amount") <= 900_000),
        ("needs", "loan", "declined"),
        ("credit_check", "done", "income"),
        ("credit_check", "failed", "declined"),
        ("income", "employed", "payslips"),
        ("income", "own", "accounts"),
        ("payslips", "arrived", "order_valuation"),
        ("payslips", "timeout", "chase", (Count(remind) < 3).named("reminders are left")),
        ("payslips", "timeout", "lapsed"),
        ("chase", "done", "payslips"),
        ("chase", "failed", "payslips"),
        ("accounts", "arrived", "accountant"),
        ("accountant", "arrived", "order_valuation", approved),
        ("accountant", "arrived", "declined"),
        ("order_valuation", "done", "valuation"),
        ("valuation", "arrived", "underwrite"),
        ("underwrite", "arrived", "make_offer", approved),
        ("underwrite", "arrived", "committee"),
        ("committee", "arrived", "make_offer", approved),
        ("committee", "arrived", "declined"),
        ("make_offer", "done", "discuss_offer"),
        ("discuss_offer", "accepts", "reflect"),
        ("discuss_offer", "changes", "needs"),
        ("reflect", "timeout", "sign"),
        ("sign", "arrived", "instruct_solicitor"),
        ("instruct_solicitor", "done", "searches"),
        ("searches", "arrived", "reserve_funds"),
        ("reserve_funds", "done", "register_charge"),
        ("register_charge", "done", "pay_out"),
        ("register_charge", "failed", "release_funds"),
        ("pay_out", "done", "settle"),
        ("pay_out", "failed", "remove_charge"),
        ("remove_charge", "done", "release_funds"),
        ("release_funds", "done", "escalated"),
        ("settle", "arrived", "open_account"),
        ("open_account", "done", "completed_loan"),
        *((name, "timeout", "lapsed") for name in ("accounts", "discuss_offer", "sign")),
        *((name, "timeout", "escalated") for name in ("valuation", "underwrite", "searches", "settle")),
        ("*", "failed", "escalated"),
        ("*", "withdraws", "withdrawn"),
        ("*", "wants_a_person", "escalated"),
    ]
    exits = {"withdraws": "They no longer want a loan.", "wants_a_person": "They ask for a person."}
    search_help = action("search_help", "Search the help pages.", "read")
    return Flow("mortgage", "identify", stages, [Edge(*row) for row in rows], [search_help], exits)
