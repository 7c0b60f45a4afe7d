"""Complete agents. Each module has tools, a `build` function, a ready `agent` and the `story` that the demo tells.

The first three also have a `flow`.
"""

# By the name that `interlock demo` takes. The module's name has _ for -.
SCENARIOS = {
    "cancellation": "A flow waits three days, is killed, and pays back once",
    "shopper": "A flow buys across four systems, and undoes a failed try",
    "insurance-claim": "A flow with weekly reminders, an assessor and a payout",
    "refund": "A large refund waits for a person, then is paid once",
    "one-bad-retry": "A worker is killed after paying, and nobody is paid twice",
    "win-back": "A mailing to 48,000 people is edited after it was shown",
    "procurement": "Overnight orders from a flaky service, by a reckless model",
    "scraper": "Loops are stopped, and work that only looks like one is not",
    "broken-link": "A fix counts as done only once the link really works",
    "paper-search": "Search, fetch and summarise, with a typed answer",
    "support-desk": "Tickets are resolved, answered or handed to a person",
    "long-run": "Hundreds of large results pass through a small window",
}
